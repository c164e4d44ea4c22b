"""What went wrong in a run: spikes, a blow-up, a loss that never falls or one that turns upward."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from fastequiv.checks import Floats
from fastequiv.predictors.fit.pace import sampled
from fastequiv.predictors.fit.runs import LoggedRun

_BLOWN_UP = 2.0  # times the first loss
_MOST_BLOCKS = 2000  # of rows, among which spikes are looked for
_NEIGHBOURS = 10  # blocks on each side, which show the usual change from one to the next
_SPIKE = 10.0  # times that change
_LEAST_CHANGE = 0.005  # of the loss, for a spike or a turn
_LONGEST_SPIKE, _LONGEST_LAST_SPIKE = 0.1, 0.02  # of the log
_TURN_BLOCKS = 12
_SURE = 5.0  # standard errors


def blew_up(run: LoggedRun, offset: float = 0.0) -> bool:
    """Whether its losses end in NaN, or far above where they began."""
    if run.log and run.log.diverged_at is not None:
        return True
    early = run.losses[: len(run.losses) // 20 + 1].max() - offset
    return bool(run.losses[-1] - offset > _BLOWN_UP * abs(early))


def falls(run: LoggedRun) -> bool:
    early = len(run.losses) // 20 + 1
    return bool(run.losses[early:].min() < run.losses[:early].max())


def spikes(run: LoggedRun) -> NDArray[np.bool_]:
    """The rows from each sudden rise until the loss is back, and any lone row far too low. A rise
    that lasts is no spike, and nor is one that a rise of the rate explains."""
    losses, rows = _in_blocks(run.losses, _MOST_BLOCKS)
    found = np.zeros(len(losses), bool)
    if len(losses) <= 2 * _NEIGHBOURS:
        return np.repeat(found, rows)
    changes = np.pad(np.abs(np.diff(losses)), _NEIGHBOURS, "reflect")
    usual = np.median(sliding_window_view(changes, 2 * _NEIGHBOURS), axis=1)
    before = np.median(sliding_window_view(np.pad(losses[:-1], (5, 0), "edge"), 5), axis=1)
    least = np.maximum(_SPIKE * usual, _LEAST_CHANGE * np.abs(before))
    found[1:-1] = losses[1:-1] < np.minimum(losses[:-2], losses[2:]) - least[1:-1]
    starts = np.flatnonzero(losses > before + least)
    rates = _rate_factors(run, np.cumsum(rows) - 1) if starts.size else losses
    for start in starts:
        is_back = losses[start:] <= before[start] + usual[start]
        length = int(np.append(is_back, True).argmax())
        longest = (_LONGEST_SPIKE if is_back.any() else _LONGEST_LAST_SPIKE) * len(losses)
        is_restart = rates[start] > 2 * rates[max(start - 5, 0) : start].min()
        if length <= max(longest, 1) and not is_restart:
            found[start : start + length] = True
    return np.repeat(found, rows)


def turns_upward(run: LoggedRun) -> bool:
    """Whether its loss climbs through the last third of its rows, though its rate does not."""
    rows = np.flatnonzero(~spikes(run))
    late = rows[-max(len(rows) // 3, 5) :]
    if len(late) > len(rows) - 2:
        return False
    losses, _ = _in_blocks(run.losses[late], _TURN_BLOCKS)
    places = np.linspace(-0.5, 0.5, len(losses))
    rise = losses @ places / (places @ places)
    left = losses - losses.mean() - rise * places
    error = np.sqrt(left @ left / (len(losses) - 2) / (places @ places))
    if rise <= max(_SURE * error, _LEAST_CHANGE * abs(losses.mean())):
        return False
    first, last = _rate_factors(run, late[[0, -1]])
    return bool(last <= first)


def _in_blocks(losses: Floats, most: int) -> tuple[Floats, NDArray[np.int64]]:
    """The means of blocks of nearly one size, and the rows in each."""
    edges = np.linspace(0, len(losses), min(len(losses), most) + 1).round().astype(np.int64)
    return np.add.reduceat(losses, edges[:-1]) / np.diff(edges), np.diff(edges)


def _rate_factors(run: LoggedRun, rows: NDArray[np.int64]) -> Floats:
    """Those of the update before each row."""
    if run.optimizer.rate_schedule is None:
        return np.ones(len(rows))
    factors, stride = sampled(run.optimizer.rate_schedule, run.end)
    return np.take(factors, (run.steps[rows] - 1) // stride, mode="clip")
