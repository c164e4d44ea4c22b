"""A run's losses, averaged over each span of its pace."""

from dataclasses import dataclass

import numpy as np

from fastequiv.checks import Floats, Integers
from fastequiv.predictors.fit.mishaps import blew_up, spikes
from fastequiv.predictors.fit.pace import Pace, pace_of
from fastequiv.predictors.fit.runs import LoggedRun
from fastequiv.predictors.fit.smoothing import DEEPEST, falling

_WINDOW_SAMPLES = (np.arange(8) + 0.5) / 8


@dataclass(frozen=True)
class Points:
    run: LoggedRun
    pace: Pace
    samples: Floats  # a row of steps for each point, over which its loss is a mean
    step: Floats  # their middle
    loss: Floats  # above the offset
    rows: Floats  # how many the point averages
    width: Floats  # the steps that it stands for
    level: Floats  # the loss without its ups and downs, and above 0
    spiked: Integers  # the steps that were left out


def points_of(run: LoggedRun, offset: float, grad: float | None) -> Points:
    """Spikes are left out, and a run that blew up counts until its lowest loss."""
    pace = pace_of(run.optimizer, run.end, grad)
    is_spike = spikes(run)
    kept = ~is_spike
    if blew_up(run, offset):
        kept[max(int(run.losses.argmin()) + 1, 2) :] = False
    kept[:2] = True  # a fit needs two points
    steps, losses = run.steps[kept], run.losses[kept]
    starts = np.unique(np.searchsorted(steps, pace.knots[pace.knots <= steps[-1]]))
    starts = np.union1d(starts, [1])  # so that there are two points at least
    rows = np.diff(starts, append=len(steps)).astype(np.float64)
    step, loss = (np.add.reduceat(one, starts, dtype=float) / rows for one in (steps, losses))
    samples, loss = step[:, None], loss - offset
    if run.log and run.has_means:
        first = run.log.first_steps[kept][starts]
        last = run.log.last_steps[kept][starts + rows.astype(np.int64) - 1]
        samples = first[:, None] + (last - first)[:, None] * _WINDOW_SAMPLES
    level = falling(loss, rows).clip(DEEPEST * np.abs(loss).max() + 1e-300)
    width = np.diff(steps[starts], append=2.0 * steps[-1] - steps[-2])
    middle = samples.mean(axis=1)
    return Points(run, pace, samples, middle, loss, rows, width, level, run.steps[is_spike])
