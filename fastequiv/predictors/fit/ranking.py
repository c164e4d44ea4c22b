"""Which schedule ends lowest, for a budget of steps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastequiv import checks, schedules
from fastequiv.display import Table, Tabular, loss_span
from fastequiv.optimizers import Optimizer
from fastequiv.predictors.fit.pace import LONGEST_SCHEDULE, sampled
from fastequiv.predictors.fit.prospect import TURNS_UPWARD, Prospect
from fastequiv.schedules import Schedule

_COOLDOWNS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)  # of what the warm-up leaves
_PEAK = 0.99  # of the highest factor, at which a logged warm-up counts as over


@dataclass(frozen=True)
class RankedSchedule:
    """One schedule's forecast.

    Attributes:
        schedule: The schedule, for an optimizer's `schedule=`.
        loss: The predicted loss at the end of the budget.
        low: The lowest to expect.
        high: The highest; infinite if the logs do not show that the rate is stable.
    """

    schedule: Schedule
    loss: float
    low: float
    high: float


@dataclass(frozen=True, repr=False)
class ScheduleRanking(Tabular):
    """What `Fit.rank_schedules` found.

    Attributes:
        optimizer: The optimizer at its peak rate, without a schedule.
        steps: The budget of updates.
        ranked: Each schedule's forecast, the lowest loss first.
        notes: What else bears on the order, a sentence each.
    """

    optimizer: Optimizer
    steps: int
    ranked: tuple[RankedSchedule, ...]
    notes: tuple[str, ...]

    @property
    def best(self) -> Optimizer:
        """The optimizer under the first schedule."""
        return self.optimizer.replace(schedule=self.ranked[0].schedule)

    def to_dict(self) -> dict[str, Any]:
        """The result as a dict.

        Returns:
            Every field by name, with the optimizer and the schedules as text.
        """
        ranked = [{**vars(one), "schedule": repr(one.schedule)} for one in self.ranked]
        return {**vars(self), "optimizer": repr(self.optimizer), "ranked": ranked}

    def table(self) -> Table:
        best = self.ranked[0].loss
        digits = int(np.clip(4 - np.floor(np.log10(abs(best) + 1e-12)), 0, 12))
        rows = []
        for one in self.ranked:
            losses = (f"{loss:.{digits}f}" for loss in (one.loss, one.loss - best))
            rows.append((repr(one.schedule), *losses, loss_span(one.low, one.high)))
        title = f"Schedules for {self.steps:,} steps of {self.optimizer}"
        return Table(title, ("schedule", "final loss", "behind", "range"), rows, self.notes)


def ranking(prospect: Prospect, steps: int, warmup: int | None) -> ScheduleRanking:
    logs, steps = prospect.logs, checks.integer("steps", steps, 2, LONGEST_SCHEDULE)
    if warmup is None:
        schedule = prospect.optimizer.rate_schedule or logs.first.optimizer.rate_schedule
        warmup = min(_warm_up(schedule, steps), steps // 2)
    warmup = checks.integer("warmup", warmup, 0, steps - 1)
    plain = prospect.optimizer.replace(lr=prospect.settings.peak, schedule=None)
    end, ranked = np.array([float(steps)]), []
    for schedule in _candidates(steps, warmup):
        one = Prospect(logs, plain.replace(schedule=schedule), prospect.batch_size)
        losses = (float(curve[0]) + logs.offset for curve in one.curves(end))
        ranked.append(RankedSchedule(schedule, *losses))
    ranked.sort(key=lambda one: one.loss)
    notes = [prospect.danger] if prospect.danger else []
    if logs.turned:
        notes.append(TURNS_UPWARD)
    if logs.noisy and not logs.trend.evidence.shows_noise:
        notes.append(
            "The logs do not show what a change of rate does, so what a cooldown gains is a guess. "
            "A run with one would settle it."
        )
    return ScheduleRanking(plain, steps, tuple(ranked), tuple(notes))


def _warm_up(schedule: Schedule | None, horizon: int) -> int:
    if schedule is None:
        return 0
    factors, stride = sampled(schedule, horizon)
    risen = int(np.argmax(factors >= _PEAK * factors.max()))
    rising = np.diff(factors[risen:], append=0) > 0
    top = (risen + int(np.argmin(rising))) * stride
    return top + 1 if top else 0


def _candidates(steps: int, warmup: int) -> list[Schedule]:
    found = [schedules.cosine(steps, final, warmup) for final in (0.0, 0.1)]
    found.append(schedules.warmup(max(warmup, 1)))
    for decay in sorted({max(round(part * (steps - warmup)), 1) for part in _COOLDOWNS}):
        for shape in ("linear", "sqrt"):
            found.append(schedules.warmup_stable_decay(steps, warmup, decay, shape=shape))
    return found
