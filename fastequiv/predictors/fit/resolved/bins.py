"""A log of any length as a few hundred averages, whose steps are known well enough for
momentum's swings."""

from dataclasses import dataclass, replace

import numpy as np

from fastequiv.checks import Floats, InputError, Integers
from fastequiv.predictors.fit.smoothing import DEEPEST

_GROWTH = 1.02  # from one bin's first step to the next one's
_MOST_SINGLES = 100


@dataclass(frozen=True)
class Stretches:
    """Groups of steps, each so narrow that two points give its mean loss."""

    step: Floats  # the mean over a group's rows
    spread: Floats  # the standard deviation of their steps
    rows: Floats

    @property
    def stride(self) -> Floats:
        """The steps between a group's rows, were they evenly spaced."""
        return np.maximum(self.spread * np.sqrt(12 / np.maximum(self.rows**2 - 1, 1)), 1)


@dataclass(frozen=True)
class Windows:
    """The steps that a log of means covers, cut into stretches."""

    stretches: Stretches
    starts: Integers  # each bin's first stretch
    end: int  # the last step covered

    def means(self, values: Floats) -> Floats:
        """From a row for each stretch to a row for each bin."""
        rows = self.stretches.rows[:, None]
        return np.add.reduceat(values * rows, self.starts) / np.add.reduceat(rows, self.starts)


@dataclass(frozen=True)
class Bins(Stretches):
    loss: Floats
    scale: Floats  # the highest loss from here on, so that a dip through zero is not magnified
    windows: Windows | None = None  # if the rows are themselves means

    @property
    def every(self) -> int:
        """The usual steps between rows, early in the log."""
        gaps = np.diff(self.step) / (self.rows[1:] + self.rows[:-1]) * 2
        return max(round(np.median(gaps[:20])), 1)

    @property
    def end(self) -> int:
        """The last step that the log covers."""
        return self.windows.end if self.windows else round(self.step[-1])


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
    kept = max(int((scale > DEEPEST * scale[0]).sum()), 2)
    spread = np.sqrt(np.maximum(square - offset**2, 0))
    step, scale = steps[starts] + offset, scale.clip(DEEPEST * scale[0])
    return Bins(step[:kept], spread[:kept], rows[:kept] * 1.0, loss[:kept], scale[:kept])


def with_windows(bins: Bins, first: Integers, last: Integers, singles: int) -> Bins:
    """The same bins, for rows that are each the mean from step `first` to step `last`."""
    ends = np.cumsum(bins.rows).astype(np.int64)
    low, high = first[np.append(0, ends[:-1])], last[ends - 1] + 1
    cuts = np.unique(np.concatenate([low, high, landmarks(int(high[-1]), singles)]))
    owners = np.searchsorted(low, cuts[:-1], "right") - 1
    covered = (owners >= 0) & (cuts[:-1] < high[owners])
    begins, rows = cuts[:-1][covered], np.diff(cuts)[covered] * 1.0
    stretches = Stretches(begins + (rows - 1) / 2, np.sqrt((rows**2 - 1) / 12), rows)
    windows = Windows(stretches, np.searchsorted(begins, low), int(high[-1]) - 1)
    return replace(bins, windows=windows)
