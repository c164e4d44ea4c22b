"""From pairs of timings to a ratio, its interval and a verdict."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from scipy.special import bdtr

LEAST_PAIRS = 8  # the fewest that have a 99% interval
_CONFIDENCE = 0.99


@dataclass(frozen=True)
class Ratio:
    """New time over old: the median of the pairs, with the sign test's interval. The two timings of
    a pair are adjacent, so a swing in the machine's speed cancels, and a stall spoils only one."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, pairs: Sequence[tuple[float, float]]) -> Self:
        ratios, count = sorted(new / old for old, new in pairs), len(pairs)
        outside = int((bdtr(range(count), count, 0.5) <= (1 - _CONFIDENCE) / 2).sum())
        ends = (ratios[outside - 1], ratios[-outside]) if outside else (0.0, math.inf)
        return cls(statistics.median(ratios), *ends)

    def verdict(self, threshold: float) -> str:
        """A change is real if it passes the threshold and its interval leaves out 1."""
        limit = 1 + threshold
        if self.median > limit and self.low > 1:
            return "SLOWER"
        if self.median < 1 / limit and self.high < 1:
            return "faster"
        return "same" if self.high <= limit else "unclear"
