"""A log of SGD resolved into directions: how much loss each curvature holds, exactly."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastequiv.checks import Floats
from fastequiv.endpoints import Endpoint
from fastequiv.optimizers import SGD
from fastequiv.predictors.fit.resolved.bands import losses_by_direction
from fastequiv.predictors.fit.resolved.bins import Bins, binned, transient, with_windows
from fastequiv.predictors.fit.resolved.goal import SpectrumGoal
from fastequiv.predictors.fit.resolved.spectrum import SpectrumFit, fit_spectrum
from fastequiv.predictors.fit.runs import LoggedRun
from fastequiv.predictors.fit.smoothing import scatter
from fastequiv.problems import Quadratic

_EXACT, _MOST_MISFIT = 2e-4, 0.01  # beyond the noise, as a part of the loss
_MOST_STEPPED = 3 * 10**5  # steps under a schedule, which each round of a fit goes through
_LAST_BIN = 0.02
_PLAIN_MISFIT = 0.15  # more than a usual log's noise


@dataclass(frozen=True)
class Directions:
    """Its losses are above the offset."""

    reference: SGD
    bins: Bins
    spectrum: SpectrumFit
    fits_floor: bool  # whether q is measured above the level at which the log flattens out

    @property
    def floor(self) -> float:
        return float(self.spectrum.weights[0]) if self.fits_floor else 0.0

    @property
    def residual(self) -> float:
        return self._relative(self.bins.loss - self.spectrum.curve)

    @property
    def scatter(self) -> float:
        return self._relative(self.spectrum.noise)

    def _relative(self, errors: Floats) -> float:
        return float(np.sqrt(np.mean((errors / self.bins.scale) ** 2)))

    @cached_property
    def _errors(self) -> tuple[Floats, Floats, Floats]:
        """Steps, the relative error around each, and the most of it that noise explains. Averaging
        over neighbours shrinks the noise and leaves a misfit as it is."""
        curve, bins = self.spectrum.curve, self.bins
        width = int(np.clip(len(curve) // 8, 1, 16))
        parts = bins.step, (bins.loss - curve) / bins.scale, (self.spectrum.noise / bins.scale) ** 2
        steps, errors, noise = (np.convolve(one, np.ones(width) / width, "valid") for one in parts)
        return steps, np.abs(errors), 4 * np.sqrt(noise / width)

    @property
    def _excess(self) -> Floats:
        _, errors, explained = self._errors
        return np.maximum(errors - explained, 0)

    @property
    def is_exact(self) -> bool:
        """Whether a quadratic gives the log to within its noise, which may be correlated."""
        excess = np.sqrt(np.mean(self._excess**2))
        return not self.misfit and bool(excess <= max(_EXACT, 2 * self.scatter))

    @cached_property
    def misfit(self) -> str | None:
        """Why the curve is far from that of any quadratic, or None."""
        curve, bins = self.spectrum.curve, self.bins
        if curve[1:].min() >= curve[0] * (1 - 1e-9) or bins.loss[1:].min() >= bins.scale[0]:
            return "the loss does not fall"
        if np.sqrt(np.mean(self._excess**2)) <= _MOST_MISFIT:
            return None
        step, error, explained = (one[self._excess.argmax()] for one in self._errors)
        return (
            f"the curve is not that of {self.reference} on a quadratic: around step {step:,.0f} "
            f"the best fit is off by {error:.1%}, where noise explains at most {explained:.1%}"
        )

    @cached_property
    def problem(self) -> Quadratic:
        """A floor that q counts is a direction too flat to move."""
        curvature, weights = self.spectrum.curvature.copy(), self.spectrum.weights.copy()
        curvature[0] = 1e-9 * curvature[1]
        weights[0] -= self.floor
        start = np.sqrt(2 * weights / curvature)
        # The floor starts at the origin, where weight decay leaves it alone.
        optimum = np.where(np.arange(len(start)) == 0, -start, 0.0)
        used = weights > 0
        problem = Quadratic(curvature[used], (start + optimum)[used], optimum[used], basis="fitted")
        lowest = (self.spectrum.curve.min() - self.floor) / problem.initial_loss
        # The last bin's middle is short of the log's end, and noise hides some more.
        allowance = 1 + _LAST_BIN + 2 * self.scatter
        return problem.known_down_to(min(max(lowest / allowance, 0), 1))

    def curve(self, optimizer: SGD, steps: Floats) -> Floats:
        weights, used = self.spectrum.weights, self.spectrum.weights > 0
        blocks = np.array_split(steps, len(steps) // 4096 + 1)
        curvature = self.spectrum.curvature[used]
        return np.concatenate(
            [losses_by_direction(optimizer, curvature, block) @ weights[used] for block in blocks]
        )

    def goal(self, q: float | None, level: float | None, endpoint: Endpoint) -> SpectrumGoal:
        """A fraction of the first loss, or a loss, or else the loss at which the log ends."""
        end = np.array([float(self.bins.end)])
        [last] = losses_by_direction(self.reference, self.spectrum.curvature, end)
        if level is not None:
            return SpectrumGoal(self.spectrum, 0 * last, level, endpoint)
        if q is None:
            return SpectrumGoal(self.spectrum, last, 0.0, endpoint)
        of_floor = np.zeros_like(last)
        of_floor[0] = 1 - q if self.fits_floor else 0
        return SpectrumGoal(self.spectrum, of_floor, q * float(self.bins.loss[0]), endpoint)

    def reaching(self, goal: SpectrumGoal) -> tuple[Floats, float] | None:
        """Weights on which the log reaches the goal, and the step; None if it ends too soon."""
        weights, last = self.spectrum.weights, self.bins.end
        t0 = goal.steps(self.reference, weights, horizon=last)
        if t0 <= last or self.spectrum.curve[-1] <= goal.level(weights):
            return weights, t0
        # Noise can hide that the run got there just as the log ended.
        passing = goal.passing(self.reference, last, 1 - 1e-5)
        return None if passing is None else (passing, last)


def resolvable(run: LoggedRun) -> bool:
    return run.optimizer.linear or (run.optimizer.linear_rule and run.end <= _MOST_STEPPED)


def resolved(run: LoggedRun, offset: float, fits_floor: bool) -> Directions:
    reference, log = run.optimizer, run.log
    assert isinstance(reference, SGD)
    singles = transient(reference.momentum)
    bins = binned(run.steps, run.losses - offset if offset else run.losses, singles)
    if log and run.has_means:
        bins = with_windows(bins, log.first_steps, log.last_steps, singles)
    found = Directions(reference, bins, fit_spectrum(bins, reference, fits_floor), fits_floor)
    # Steep directions would also soak up noise, and predict that a plainer optimizer diverges.
    may_swing = reference.momentum and reference.linear and not reference.nesterov
    if may_swing and found.residual > max(1e-3, 1.5 * _late_scatter(run, bins, singles)):
        steep = replace(found, spectrum=fit_spectrum(bins, reference, fits_floor, steep=True))
        sparing = 3 * steep.spectrum.directions < len(bins.loss)
        if steep.residual < found.residual / 2 and (sparing or found.residual > _PLAIN_MISFIT):
            return steep
    return found


def _late_scatter(run: LoggedRun, bins: Bins, swinging: int) -> float:
    """The residual that no spectrum can explain, if the log goes on long after any swings."""
    if run.end < 10 * swinging:
        return 0.0
    return scatter(run.losses) * float(np.sqrt(np.mean(1 / bins.rows)))
