"""The least integer at which a rising function is no longer negative: for one, and for many.

Both searches halve a wide bracket in the logarithm, and follow secants in a narrow one. Halving the
far end's value stops the secants from creeping up on one side (the Illinois method).
"""

import math
from collections.abc import Callable

import numpy as np

from fastequiv.checks import Floats, Integers

_WIDE = 4  # the ratio of a bracket's ends
_PATIENCE = 3  # probes in a row on one side, after which the bracket is halved


def least(
    gap: Callable[[int], float], guess: int, stride: int = 1, limit: float = math.inf
) -> int | None:
    """The least t ≥ 0, or None if it is above `limit`. The search gallops out from the guess. A
    gap of ±infinity gives only its sign."""
    low = high = guess
    below = above = gap(guess)
    while below >= 0:
        if low == 0:
            return 0
        high, above, low = low, below, max(guess - stride, 0)
        below, stride = gap(low), stride * max(stride, 2)
    while above < 0:
        if high >= limit:
            return None
        low, below, high = high, above, int(min(guess + stride, limit))
        above, stride = gap(high), stride * max(stride, 2)
    same_side = 0
    while high - low > 1:
        if high > _WIDE * low > 0:
            probe = math.isqrt(low * high)
        elif abs(same_side) > _PATIENCE or not 0 < above - below < math.inf:
            probe = (low + high) // 2
        else:
            probe = min(max(low + int((high - low) * (below / (below - above))), low + 1), high - 1)
        if (value := gap(probe)) < 0:
            low, below, above = probe, value, above / 2 if same_side < 0 else above
            same_side = min(same_side, 0) - 1
        else:
            high, above, below = probe, value, below / 2 if same_side > 0 else below
            same_side = max(same_side, 0) + 1
    return high


def least_in_brackets(
    gap: Callable[[Integers, Floats], Floats],
    low: Floats,
    high: Floats,
    below: Floats | float = np.nan,
    above: Floats | float = np.nan,
    resolution: Floats | None = None,
) -> Floats:
    """For each cell, the least t in (low, high], which are whole numbers below 2⁵³. `gap` is given
    some cells and a t for each. `below` and `above` are its values at the ends, where known.
    With a `resolution`, a secant that moves less than that from the last probe is the answer."""
    found, cells = high.copy(), np.arange(len(low))
    below, above, same_side = np.broadcast_arrays(below, above, np.zeros(len(low), np.int8))
    while (left := np.flatnonzero(high - low > 1)).size:
        if len(left) < len(cells):
            found[cells] = high
            cells, low, high = cells[left], low[left], high[left]
            below, above, same_side = below[left], above[left], same_side[left]
        with np.errstate(all="ignore"):
            part = below / (below - above)
        part[~(part > 0) | (np.abs(same_side) > _PATIENCE)] = 0.5
        probe = low + (high - low) * part
        if (wide := high > _WIDE * (low + 1)).any():
            probe = np.where(wide, np.sqrt((low + 1) * high), probe)
        probe = np.minimum(np.maximum(np.floor(probe), low + 1), high - 1)
        if resolution is not None:
            moved = np.where(same_side > 0, high - probe, probe - low)
            if (is_near := (moved <= resolution[cells]) & (same_side != 0)).any():
                low, high = np.where(is_near, probe, low), np.where(is_near, probe, high)
                continue
        value = gap(cells, probe)
        reached = value >= 0
        low, high = np.where(reached, low, probe), np.where(reached, probe, high)
        below = np.where(reached, below / (1 + (same_side > 0)), value)
        above = np.where(reached, value, above / (1 + (same_side < 0)))
        same_side = np.where(reached, np.maximum(same_side, 0) + 1, np.minimum(same_side, 0) - 1)
    found[cells] = high
    return found
