"""The least integer at which a rising function is no longer negative."""

import math
from collections.abc import Callable

NEVER = math.inf
Steps = int | float  # a count, or NEVER
_BEYOND_ANY_RUN = 10**30


def least_near(guess: int, holds: Callable[[int], bool]) -> int:
    """For a cheap test that holds from some t ≥ 0 on: gallops out from the guess, then bisects."""
    low, high, stride = guess - 1, guess, 1
    if holds(guess):
        while low >= 0 and holds(low):
            low, high, stride = max(low - stride, -1), low, 2 * stride
    else:
        while not holds(high := high + stride):
            stride *= 2
        low = high - stride
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high


def first_root(gap: Callable[[int], float]) -> Steps:
    """For a costly, smooth gap: finds the order of magnitude, then follows secants."""
    low, below = 0, gap(0)
    if below >= 0:
        return 0
    high = 16
    while (above := gap(high)) < 0:
        if high == _BEYOND_ANY_RUN:
            return NEVER
        low, below, high = high, above, min(high * high, _BEYOND_ANY_RUN)
    same_side = 0
    while high - low > 1:
        if high > 4 * low > 0:
            probe = math.isqrt(low * high)
        elif abs(same_side) > 3 or not 0 < above - below < math.inf:
            probe = (low + high) // 2
        else:
            probe = min(max(low + int((high - low) * (below / (below - above))), low + 1), high - 1)
        # Halving the far end's value stops the secant from creeping up on one side (Illinois).
        if (value := gap(probe)) < 0:
            low, below, above = probe, value, above / 2 if same_side < 0 else above
            same_side = min(same_side, 0) - 1
        else:
            high, above, below = probe, value, below / 2 if same_side > 0 else below
            same_side = max(same_side, 0) + 1
    return high
