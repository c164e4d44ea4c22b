"""One value for each step, from rows that restarts and micro-batches have repeated."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastequiv.checks import Floats, InputError, Integers

_SHUFFLED = 0.05  # of the rows; restarts go back less often than this
_NEAR_THE_START = 0.05  # of the steps so far
_LEVEL = 5  # rows whose median is the level of a noisy loss


@dataclass(frozen=True)
class History:
    steps: Integers  # rising
    values: Floats  # NaN where no row of the step is finite
    notes: tuple[str, ...] = ()


def loss_history(steps: Integers, losses: Floats, place: Callable[[int], str]) -> History:
    """`place` describes where the row with some index is."""
    if (steps[1:] > steps[:-1]).all():
        return History(steps, losses)
    notes = []
    restarts = _restarts(steps, losses)
    _check_restarts(steps, losses, restarts, place)
    kept = _standing(steps, restarts)
    if replaced := len(steps) - len(kept):
        back = int(restarts[0] if len(restarts) else np.argmax(steps[1:] < steps[:-1]) + 1)
        notes.append(
            f"Left out rows that later ones replace: {replaced:,}; "
            f"the first goes back to step {steps[back]:,} at {place(back)}."
        )
    steps, losses = steps[kept], losses[kept]
    if not (is_first := np.append(True, steps[1:] != steps[:-1])).all():
        starts = np.flatnonzero(is_first)
        notes.append(f"Averaged {len(steps):,} rows into {len(starts):,} steps.")
        finite = np.isfinite(losses)
        counts = np.add.reduceat(finite, starts, dtype=np.int64)
        with np.errstate(invalid="ignore", over="ignore"):
            losses = np.add.reduceat(np.where(finite, losses, 0), starts) / counts
        steps = steps[starts]
    return History(steps, losses, tuple(notes))


def rate_history(steps: Integers, rates: Floats) -> History:
    """Of several rates at one step, the last stands."""
    if (steps[1:] > steps[:-1]).all():
        return History(steps, rates)
    kept = _standing(steps, _restarts(steps, rates))
    steps, rates = steps[kept], rates[kept]
    if not (is_last := np.append(steps[1:] != steps[:-1], True)).all():
        steps, rates = steps[is_last], rates[is_last]
    return History(steps, rates)


def _restarts(steps: Integers, values: Floats) -> Integers:
    """The rows at which the run went back. Rows that are merely out of order have none."""
    back = np.flatnonzero(steps[1:] < steps[:-1]) + 1
    if not len(back) or not (steps[1:] > steps[:-1]).any():
        return back[:0]
    if len(back) > max(_SHUFFLED * len(steps), 1):
        order = np.argsort(steps, kind="stable")
        again = np.flatnonzero(np.diff(steps[order]) == 0)
        if np.array_equal(values[order[again]], values[order[again + 1]], equal_nan=True):
            return back[:0]
    # Nothing is repeated by one late row, nor by an earlier part that was pasted below.
    following = steps[np.minimum(back + 1, len(steps) - 1)]
    is_lone = (back == len(steps) - 1) | (following > steps[back - 1])
    lowest = np.minimum.accumulate(np.minimum.reduceat(steps, np.append(0, back)))
    tops = np.maximum.reduceat(steps, back)
    is_earlier = tops < lowest[:-1]
    return np.compress(~is_lone & ~is_earlier, back)


def _standing(steps: Integers, restarts: Integers) -> Integers:
    """The rows that no later one replaces, in the order of their steps."""
    kept = np.ones(len(steps), bool)
    if len(restarts):
        limits = np.minimum.accumulate(steps[restarts][::-1])[::-1]
        before = restarts[-1]
        kept[:before] = steps[:before] < np.repeat(limits, np.diff(restarts, prepend=0))
    rows = np.flatnonzero(kept)
    left = steps[rows]
    if (left[1:] >= left[:-1]).all():
        return rows
    late = left < np.maximum.accumulate(left)
    rows = rows[late | ~np.isin(left, left[late])]
    return rows[np.argsort(steps[rows], kind="stable")]


def _check_restarts(
    steps: Integers, losses: Floats, restarts: Integers, place: Callable[[int], str]
) -> None:
    """A run that goes back to its first steps also goes back to its first losses."""
    begin = 0
    for back in restarts.tolist():
        second = steps[min(begin + 1, back - 1)]
        if steps[back] > max(second, steps[begin] + _NEAR_THE_START * steps[back - 1]):
            continue
        earlier = losses[begin:back][steps[begin:back] >= steps[back]]
        earlier, later = earlier[np.isfinite(earlier)], losses[back : back + _LEVEL]
        later = later[np.isfinite(later)]
        begin = back
        if not len(earlier) or not len(later):
            continue
        rows = int(np.clip(len(earlier) // 3, 1, len(later)))
        then, before, after = map(np.median, (earlier[:rows], earlier[-rows:], later[:rows]))
        if abs(after - before) < abs(after - then):
            raise InputError(
                f"{place(back)}: the count restarts, from step {steps[back - 1]:,} to "
                f"{steps[back]:,}, while the loss goes on; add the earlier steps to the later "
                "ones, or choose a column that keeps counting with step_column (--step-column)"
            )
