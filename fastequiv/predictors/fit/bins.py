"""A loss log of any length as a few hundred averages."""

from dataclasses import dataclass

import numpy as np

from fastequiv.checks import Floats, InputError, Integers

_GROWTH = 1.02  # from one bin's first step to the next one's
_MOST_SINGLES = 800
_DEEPEST = 1e-16  # of the highest loss; below that, a log shows rounding


@dataclass(frozen=True)
class Bins:
    step: Floats  # the mean over a bin's rows
    spread: Floats  # the standard deviation of their steps
    rows: Floats
    loss: Floats
    scale: Floats  # the highest loss from here on, so that a dip through zero is not magnified


def transient(momentum: float) -> int:
    """The steps until momentum's oscillations are lost in any loss above 1e-4."""
    return int(-20 / np.log(momentum)) if momentum else 0


def landmarks(last: int, singles: int) -> Integers:
    """Every step up to `singles`, and then steps at equal ratios up to `last`."""
    singles = min(max(singles, 1), _MOST_SINGLES, last)
    spaced = singles * _GROWTH ** np.arange(np.log(last / singles) / np.log(_GROWTH))
    return np.unique([*range(singles), *spaced.astype(np.int64).clip(max=last).tolist(), last])


def binned(steps: Integers, losses: Floats, singles: int) -> Bins:
    """The first and the last row stay apart, as do those of the first `singles` steps."""
    starts = np.union1d(np.searchsorted(steps, landmarks(int(steps[-1]), singles)), [0, 1])
    rows = np.diff(starts, append=len(steps))
    offsets = (steps - np.repeat(steps[starts], rows)).astype(np.float64)
    offset, square, loss = (
        np.add.reduceat(values, starts) / rows for values in (offsets, offsets**2, losses)
    )
    scale = np.maximum.accumulate(loss[::-1])[::-1]
    if not scale[0] > 1e-100:
        raise InputError("no loss is above the floor: give floor, the least loss possible")
    kept = max(int((scale > _DEEPEST * scale[0]).sum()), 2)
    spread = np.sqrt(np.maximum(square - offset**2, 0))
    columns = steps[starts] + offset, spread, rows * 1.0, loss, scale.clip(_DEEPEST * scale[0])
    return Bins(*(column[:kept] for column in columns))
