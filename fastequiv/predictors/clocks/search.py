"""The least integer at which a rising function is no longer negative."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastequiv.checks import InputError
from fastequiv.counts import NEVER, Steps

Gap = Callable[[Any], float]  # rises with U, and is negative until U has reached the goal
BEYOND_ANY_RUN = 10**30
_TIE = 1e-3  # the most, in steps, that an allowance for rounding may be worth


class Undecided(InputError):
    """A clock's question has no answer that can be stood by."""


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


def with_allowance(before: Any, after: Any, slack: float) -> Any:
    """U after a step, raised by the relative `slack`, so that rounding does not break a tie."""
    return after + np.minimum(slack * np.abs(after), _TIE * np.abs(after - before))


def first_reaching(at: Callable[[int], Any], ceiling: Any, gap: Gap, slack: float) -> Steps:
    """For a clock `at` that rises toward `ceiling`. A U within `slack` of the goal is a tie."""

    def gap_at(steps: int) -> float:
        time = at(steps)
        return gap(with_allowance(at(steps - 1), time, slack) if slack and steps else time)

    if np.isfinite(ceiling).all() and gap(ceiling) < 0:
        return NEVER
    return _first_root(gap_at)


def _first_root(gap: Callable[[int], float]) -> int:
    """For a costly, smooth gap: finds the order of magnitude, then follows secants."""
    low, below = 0, gap(0)
    if below >= 0:
        return 0
    high = 16
    while (above := gap(high)) < 0:
        if high == BEYOND_ANY_RUN:
            raise Undecided(f"the clock needs over {BEYOND_ANY_RUN:.0e} steps")
        low, below, high = high, above, min(high * high, BEYOND_ANY_RUN)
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
