"""A run's losses, averaged over each span of its pace."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastequiv.checks import Floats
from fastequiv.predictors.fit.pace import Pace, pace_of
from fastequiv.predictors.fit.runs import LoggedRun
from fastequiv.predictors.fit.smoothing import falling

_WINDOW_SAMPLES = (np.arange(8) + 0.5) / 8
_DEEPEST = 1e-16  # of the highest loss; below that, a log shows rounding
_BLOWN_UP = 2.0  # times the first loss


@dataclass(frozen=True)
class Points:
    run: LoggedRun
    pace: Pace
    samples: Floats  # a row of steps for each point, over which its loss is a mean
    loss: Floats  # above the floor that was given
    rows: Floats  # how many the point averages
    width: Floats  # the steps that it stands for
    level: Floats  # the loss without its ups and downs, and above 0

    @cached_property
    def step(self) -> Floats:
        return self.samples.mean(axis=1)  # type: ignore[no-any-return]


def points_of(run: LoggedRun, offset: float, grad: float | None) -> Points:
    """A run that blew up counts until its lowest loss."""
    pace = pace_of(run.optimizer, run.end, grad)
    kept = max(int(run.losses.argmin()) + 1, 2) if blew_up(run, offset) else len(run.losses)
    steps, losses = run.steps[:kept], run.losses[:kept]
    starts = np.unique(np.searchsorted(steps, pace.knots[pace.knots <= steps[-1]]))
    starts = np.union1d(starts, [1])  # so that there are two points at least
    rows = np.diff(starts, append=kept).astype(np.float64)
    step, loss = (np.add.reduceat(one, starts, dtype=float) / rows for one in (steps, losses))
    samples, loss = step[:, None], loss - offset
    if run.log and run.has_means:
        first = run.log.first_steps[starts]
        last = run.log.last_steps[starts + rows.astype(np.int64) - 1]
        samples = first[:, None] + (last - first)[:, None] * _WINDOW_SAMPLES
    level = falling(loss, rows).clip(_DEEPEST * np.abs(loss).max() + 1e-300)
    width = np.diff(steps[starts], append=2.0 * steps[-1] - steps[-2])
    return Points(run, pace, samples, loss, rows, width, level)


def blew_up(run: LoggedRun, offset: float = 0.0) -> bool:
    """Whether its losses end in NaN, or far above where they began."""
    if run.log and run.log.diverged_at is not None:
        return True
    early = run.losses[: len(run.losses) // 20 + 1].max() - offset
    return bool(run.losses[-1] - offset > _BLOWN_UP * abs(early))


def falls(run: LoggedRun) -> bool:
    early = len(run.losses) // 20 + 1
    return bool(run.losses[early:].min() < run.losses[:early].max())
