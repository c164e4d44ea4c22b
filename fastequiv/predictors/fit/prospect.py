"""One optimizer, at one batch size, on the quadratic that explains some logs."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastequiv.checks import Floats
from fastequiv.optimizers import SGD, Optimizer
from fastequiv.predictors.fit.explanation import Explanation
from fastequiv.predictors.fit.margins import SAFE_RISE, Margins, Settings, boldness, margins
from fastequiv.predictors.fit.pace import is_normalised, pace_of, peak_rate
from fastequiv.predictors.fit.power_law.evidence import ONE_RATE
from fastequiv.predictors.fit.power_law.outlook import Outlook
from fastequiv.predictors.fit.resolved.directions import Directions
from fastequiv.predictors.fit.runs import LoggedRun

TURNS_UPWARD = "No upper end: a logged loss turns upward, as when a network overfits."


@dataclass(frozen=True)
class Prospect:
    logs: Explanation
    optimizer: Optimizer
    batch_size: float | None

    @cached_property
    def directions(self) -> Directions | None:
        """Those of the logs, if they serve this question. They know nothing of noise."""
        logs, optimizer = self.logs, self.optimizer
        if not optimizer.linear_rule:
            return None
        changes_noise = not optimizer.linear or self.batch_size != logs.first.batch_size
        return None if logs.noisy and changes_noise else logs.directions

    @cached_property
    def refusal(self) -> str | None:
        """Why the logs cannot bear on this optimizer."""
        logs, optimizer = self.logs, self.optimizer
        if not logs.fitted:
            return "the loss does not fall; log a run at a lower rate, or a longer one"
        if self.directions:
            return None
        clips = {run.optimizer.clip_norm for run in logs.fitted}
        if isinstance(optimizer, SGD) and optimizer.clip_norm not in clips:
            return "a log does not show what clipping does to SGD; add a run with this clip_norm"
        if optimizer.preconditioning:
            return "a preconditioner needs the curvatures, which only SGD on a quadratic shows"
        names = {run.optimizer.name for run in logs.fitted}
        has_vectors = optimizer.takes_vectors or logs.first.optimizer.takes_vectors
        if has_vectors and optimizer.name not in names:
            return (
                f"a vector rule's rate converts to no other's; log a short run of {optimizer.name}"
            )
        kinds = {is_normalised(run.optimizer, logs.grad) for run in logs.fitted}
        if logs.grad is None and is_normalised(optimizer, None) not in kinds:
            return (
                f"{optimizer.name}'s rate does not convert to {logs.first.optimizer.name}'s "
                "without the gradient's size; give the logged run's grad_norm and parameters, or "
                f"add a short run of {optimizer.name}"
            )
        return None

    def outlook(self, horizon: int) -> Outlook:
        pace = pace_of(self.optimizer, horizon, self.logs.grad)
        return Outlook(self.logs.trend, self.logs.trend.course(pace, self.batch_size), self.margins)

    def curve(self, steps: Floats) -> Floats:
        return self._curve(self.outlook(int(steps.max())), steps)

    def curves(self, steps: Floats) -> tuple[Floats, Floats, Floats]:
        """The loss, and the lower and upper edges of its band."""
        outlook = self.outlook(int(steps.max()))
        losses = self._curve(outlook, steps)
        exactness = losses / (outlook.curve(steps) + 1e-300)
        high = np.full(len(steps), np.inf) if self.danger else outlook.high(steps) * exactness
        if self.logs.turned:
            high[(outlook.course.clock_at(steps) > 1) | (steps > self.logs.turned.end)] = np.inf
        return losses, np.minimum(outlook.low(steps) * exactness, losses), np.maximum(high, losses)

    def _curve(self, outlook: Outlook, steps: Floats) -> Floats:
        losses = outlook.curve(steps)
        if self.directions:
            assert isinstance(self.optimizer, SGD)
            exact = self.directions.curve(self.optimizer, steps)
            # Past the logs the directions show only whether it diverges.
            stands = (outlook.course.clock_at(steps) <= 1) | (exact > self.logs.lowest * 2)
            losses = np.where(stands, exact, losses)
        return losses

    @cached_property
    def margins(self) -> Margins:
        """From the nearest log."""
        logs = self.logs
        each = (
            margins(self._logged(run), self.settings, run.end, logs.noisy) for run in logs.fitted
        )
        return min(each, key=lambda one: one.fewer + one.more).widened(self._lost_to_growth)

    @property
    def _lost_to_growth(self) -> float:
        """What another rate loses on the angular clock. Logs at one rate cannot show whether the
        weights' size matters, as it does in a large network."""
        if isinstance(self.optimizer, SGD):
            return 0.0
        logged = [self._logged(run) for run in self.logs.fitted]
        rates, rules = [one.rate for one in logged], {one.rule for one in logged}
        if max(rates) > ONE_RATE * min(rates) or rules != {self.settings.rule}:
            return 0.0
        trend = self.logs.trend
        rise = self.settings.rate / rates[0]
        return trend.shape.lost_to_growth(trend.evidence.logs[0].pace, rise)

    @cached_property
    def danger(self) -> str | None:
        """Why nothing bounds its loss from above, or None."""
        if failed := self.milder_failures:
            return f"No upper end: {failed[0].optimizer} is no bolder, and its run failed."
        if self.logs.stable:
            rise = min(map(self._boldness, self.logs.stable))
        else:  # half the rate of a run that failed is the most to hope for
            rise = min(map(self._boldness, self.logs.failed)) * SAFE_RISE**2
        if rise <= SAFE_RISE:
            return None
        return "No upper end: the logs do not show that it is stable. A short run of it would."

    @cached_property
    def milder_failures(self) -> list[LoggedRun]:
        """The runs that failed, though they were no bolder."""
        return [run for run in self.logs.failed if 1 <= self._boldness(run) < math.inf]

    def _boldness(self, run: LoggedRun) -> float:
        return boldness(self._logged(run), self.settings, self.logs.noisy)

    def _logged(self, run: LoggedRun) -> Settings:
        return Settings(run.optimizer, run.peak_rate, run.batch_size or 1.0)

    @cached_property
    def settings(self) -> Settings:
        peak = peak_rate(self.optimizer, self.logs.first.end)
        return Settings(self.optimizer, peak, self.batch_size or 1.0)
