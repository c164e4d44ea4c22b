"""What both sets of runs are scored by."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression

from fastequiv.checks import Floats, Integers


class Truth:
    """A log as a falling curve, up to its lowest loss."""

    def __init__(self, steps: Integers, losses: Floats) -> None:
        kept = int(np.nanargmin(losses)) + 1
        self.end, self.steps = int(steps[-1]), steps[:kept]
        self.losses = isotonic_regression(losses[:kept], increasing=False).x

    def loss_at(self, step: float) -> float:
        return float(np.interp(step, self.steps, self.losses))

    def steps_to(self, loss: float) -> float:
        """Infinite if the log does not get there."""
        if loss < self.losses[-1]:
            return math.inf
        row = int(np.argmax(self.losses <= loss))
        rows = [row, max(row - 1, 0)]
        return float(np.interp(loss, self.losses[rows], self.steps[rows]))


@dataclass(frozen=True)
class Answer:
    """A refusal is NaN, and counts as a miss."""

    true: float
    end: int  # of the run that gave the truth
    steps: float
    low: float = math.nan
    high: float = math.nan

    @property
    def is_testable(self) -> bool:
        """A run that ended too soon cannot judge a count that lies near or past its end."""
        return self.true < math.inf or not self.steps > self.end / 2

    def is_within(self, part: float) -> bool:
        return self.true < math.inf and abs(self.steps - self.true) <= max(part * self.true, 1)

    @property
    def is_held(self) -> bool:
        if self.true == math.inf:
            return self.high > self.end
        return self.low <= math.ceil(self.true) and math.floor(self.true) <= self.high


def share(flags: Sequence[bool]) -> str:
    return f"{np.mean(flags):.0%}" if len(flags) else "-"


def median_width(answers: Sequence[Answer]) -> str:
    """The upper end over the lower; a refusal has no upper end."""
    widths = [one.high / max(one.low, 1) if one.high < math.inf else math.inf for one in answers]
    middle = float(np.quantile(widths, 0.5, method="higher")) if widths else math.nan
    return f"{middle:.2f}" if middle < math.inf else "open"


def print_row(*cells: object) -> None:
    print("", *cells, "", sep=" | ", flush=True)


def as_number(count: float | None) -> float:
    return math.nan if count is None else float(count)
