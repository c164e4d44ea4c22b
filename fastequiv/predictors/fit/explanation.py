"""The quadratic that explains some logs.

Its spectrum is a power law, the `trend`, which serves any optimizer and reaches beyond the logs.
Where SGD's logs show the `directions` one by one, those give SGD's count to the step.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastequiv.optimizers import SGD
from fastequiv.predictors.fit.mishaps import blew_up, falls, turns_upward
from fastequiv.predictors.fit.power_law.evidence import Evidence
from fastequiv.predictors.fit.power_law.points import points_of
from fastequiv.predictors.fit.power_law.trend import Trend, fit_trend
from fastequiv.predictors.fit.resolved.directions import Directions, resolvable, resolved
from fastequiv.predictors.fit.runs import LoggedRun
from fastequiv.predictors.fit.smoothing import ROUNDING, is_restless, scatter

_FEW = 12  # rows
_AGREEMENT = 2e-3  # of the directions from one log with another log


@dataclass(frozen=True)
class Explanation:
    runs: tuple[LoggedRun, ...]
    given_floor: float
    fits_floor: bool  # whether the floor is to be fitted

    @cached_property
    def offset(self) -> float:
        """What every loss here leaves out: the given floor. Under a loss that goes negative,
        it leaves room for as much of a fall again."""
        if self.given_floor or not any(map(_ends_negative, self.runs)):
            return self.given_floor
        lowest = min(float(run.losses.min()) for run in self.runs)
        return lowest - (max(float(run.losses[0]) for run in self.runs) - lowest or 1.0)

    @property
    def lacks_floor(self) -> bool:
        """Whether nothing says what q would be measured from."""
        return self.offset != self.given_floor and not self.fits_floor

    @cached_property
    def failed(self) -> tuple[LoggedRun, ...]:
        """The runs that blew up, or never got anywhere."""
        return tuple(run for run in self.runs if blew_up(run, self.offset) or not falls(run))

    @cached_property
    def stable(self) -> tuple[LoggedRun, ...]:
        return tuple(run for run in self.runs if run not in self.failed)

    @cached_property
    def fitted(self) -> tuple[LoggedRun, ...]:
        """The runs to fit; none if no loss falls."""
        return self.stable or tuple(run for run in self.runs if falls(run))

    @property
    def first(self) -> LoggedRun:
        return (self.fitted or self.runs)[0]

    @cached_property
    def noisy(self) -> bool:
        return not all(_is_free_of_noise(run) for run in self.fitted)

    @cached_property
    def turned(self) -> LoggedRun | None:
        """A run whose loss turns upward, which only the swings of momentum can explain."""
        return None if self.directions else next(filter(turns_upward, self.stable), None)

    @cached_property
    def grad(self) -> float | None:
        return next((run.grad for run in self.runs if run.grad), None)

    @cached_property
    def best_directions(self) -> Directions | None:
        """The directions of the log of SGD that gets furthest, however well they fit."""
        logs = [run for run in self.fitted if resolvable(run)]
        if not logs or (self.noisy and len(self.fitted) > 1):  # then the logs show their noise
            return None
        return resolved(min(logs, key=lambda run: run.losses[-1]), self.offset, self.fits_floor)

    @cached_property
    def directions(self) -> Directions | None:
        """Those that explain every log, if any do."""
        found = self.best_directions
        if found is None or not found.is_exact:
            return None
        if self.noisy and not self.first.of_minibatches and is_restless(self.first.losses):
            return None  # the weights' own noise counts for more than the curve's detail
        others = (run for run in self.fitted if run.optimizer is not found.reference)
        return found if all(self._explains(found, run) for run in others) else None

    def _explains(self, found: Directions, run: LoggedRun) -> bool:
        if not isinstance(run.optimizer, SGD) or not resolvable(run):
            return False
        some = slice(None, None, len(run.steps) // 1000 + 1)
        losses = run.losses[some] - self.offset
        errors = found.curve(run.optimizer, run.steps[some].astype(float)) - losses
        scale = np.maximum.accumulate(np.abs(losses)[::-1])[::-1]
        return bool(np.median(np.abs(errors) - _AGREEMENT * scale) <= 0)

    @property
    def uses_trend(self) -> bool:
        """Whether the trend is the best account of the logs."""
        return bool(self.fitted) and not self.directions

    @cached_property
    def trend(self) -> Trend:
        logs = tuple(points_of(run, self.offset, self.grad) for run in self.fitted)
        return fit_trend(Evidence(logs, self.noisy), self.grad)

    @cached_property
    def floor(self) -> float:
        """The level at which the logs flatten out, if q is measured above it; else 0."""
        if not self.fits_floor or not self.fitted:
            return 0.0
        if self.directions:
            return self.directions.floor
        log = self.trend.evidence.logs[0]
        noise = self.trend.noise_part(self.trend.logged_courses[0], log.step[-1:])
        return float(self.trend.loss(np.array([1e30]), noise)[0])

    @cached_property
    def first_final_loss(self) -> float:
        """The fitted loss at which the first log ends."""
        end = np.array([float(self.first.end)])
        if self.directions and isinstance(self.first.optimizer, SGD):
            return float(self.directions.curve(self.first.optimizer, end)[0])
        course = self.trend.logged_courses[0]
        end = np.minimum(end, self.trend.evidence.logs[0].samples.max())
        return float(self.trend.loss(course.clock_at(end), self.trend.noise_part(course, end))[0])

    @cached_property
    def lowest(self) -> float:
        """The lowest fitted loss in any log, but for the dips of momentum."""
        if self.directions:
            return float(self.directions.spectrum.curve[-1])
        return float(self.trend.loss(self.trend.clock, self.trend.noise).min())


def _ends_negative(run: LoggedRun) -> bool:
    """By more than the scatter of a loss that has come down to 0."""
    late = run.losses[-(len(run.losses) // 10 + 1) :]
    return bool(late.mean() < -3 * late.std() / np.sqrt(len(late)))


def _is_free_of_noise(run: LoggedRun) -> bool:
    """Only SGD on the full batch can be, since an adaptive optimizer jitters even there. A few
    rows cannot show it."""
    if not isinstance(run.optimizer, SGD) or run.batch_size is not None:
        return False
    return len(run.losses) >= _FEW and scatter(run.losses) <= ROUNDING
