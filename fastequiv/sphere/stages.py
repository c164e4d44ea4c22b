"""Any schedule as a few stages: stretches in which the rate is held, rises or falls."""

from functools import partial
from itertools import pairwise

import numpy as np

from fastequiv import checks
from fastequiv.checks import Floats, Integers
from fastequiv.optimizers import Optimizer
from fastequiv.schedules import Schedule, ScheduleLike, as_schedule

_MOST_STAGES = 40
_EQUAL_PARTS = 10


def per_epoch(schedule: ScheduleLike, steps_per_epoch: int) -> Schedule:
    """A schedule that counts epochs, like a torch scheduler that is stepped once an epoch.

    Args:
        schedule: The factors by epoch: one of `fastequiv.schedules`, an array, or a function.
        steps_per_epoch: The updates in an epoch.

    Returns:
        The same schedule by update, for an optimizer's `schedule=`.

    >>> per_epoch([1, 0.1], 2).factors(0, 5)
    array([1. , 1. , 0.1, 0.1, 0.1])
    """
    epochs = as_schedule(schedule)
    length = checks.integer("steps_per_epoch", steps_per_epoch, 1, 10**9)
    end = None if epochs.end is None else epochs.end * length
    label = f"per_epoch({epochs}, {length})"
    return Schedule(label, partial(_stretched, epochs, length), end, epochs)


def _stretched(epochs: Schedule, length: int, updates: Floats) -> Floats:
    epoch = updates.astype(np.int64) // length
    return epochs.factors(int(epoch[0]), int(epoch[-1]) + 1)[epoch - epoch[0]]  # type: ignore[no-any-return]


def factors_of(optimizer: Optimizer, begin: int, end: int) -> Floats:
    schedule = optimizer.rate_schedule
    return np.ones(end - begin) if schedule is None else schedule.factors(begin, end)


def stage_edges(factors: Floats) -> Integers:
    """The first step of each stage, then the number of steps."""
    steps = len(factors)
    starts = np.flatnonzero(np.r_[True, factors[1:] != factors[:-1]])  # of runs at one rate
    if len(starts) <= _MOST_STAGES // 2:
        return np.r_[starts, steps]  # type: ignore[no-any-return]
    held = np.diff(starts, append=steps) >= max(3, steps // _MOST_STAGES)
    rises = np.diff(factors[starts]) > 0
    turns = np.r_[False, False, rises[1:] != rises[:-1]]
    begins = held | np.r_[True, held[:-1]]
    begins[1:] |= turns[1:] & ~turns[:-1] & ~begins[:-1]  # a restart turns twice, and counts once
    if begins.sum() > _MOST_STAGES:
        return np.unique(np.linspace(0, steps, _EQUAL_PARTS + 1).astype(np.int64))
    edges = [0]
    for begin, end in pairwise([*starts[begins], steps]):
        # The end of a long slope says little about its middle.
        is_long_slope = factors[begin] != factors[end - 1] and 4 * (end - begin) > steps
        edges.extend(np.linspace(begin, end, 5 if is_long_slope else 2)[1:])
    return np.unique(np.array(edges, dtype=np.int64))
