"""When a rising clock first reaches a goal, with an allowance for rounding."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastequiv.checks import InputError
from fastequiv.counts import NEVER, Steps
from fastequiv.predictors.search import least

Gap = Callable[[Any], float]  # rises with U, and is negative until U has reached the goal
BEYOND_ANY_RUN = 10**30
_TIE = 1e-3  # the most, in steps, that an allowance for rounding may be worth


class Undecided(InputError):
    """A clock's question has no answer that can be stood by."""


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
    steps = least(gap_at, guess=16, stride=256, limit=BEYOND_ANY_RUN)
    if steps is None:
        raise Undecided(f"the clock needs over {BEYOND_ANY_RUN:.0e} steps")
    return steps
