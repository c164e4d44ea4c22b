"""Clocks of the form `U(T) = offset + slope·T − lag·(1 − ratio^T)`, compared exactly.

SGD, momentum, Adam and AdamW all have this form. Their settings count as the decimal numbers that
the user typed: in binary, 1/(1 − 0.99) is not 100, and a ceiling comes out one too high.
"""

import decimal
import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache

import numpy as np

from fastequiv.checks import Floats, Integers
from fastequiv.counts import NEVER, Steps
from fastequiv.predictors.clocks.reaching import Gap, first_reaching
from fastequiv.predictors.search import least

_PRECISE = decimal.Context(prec=150, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX, traps=[])


@lru_cache(maxsize=1 << 16)
def typed(value: float) -> Fraction:
    """The shortest decimal that reads back as this float."""
    return Fraction(decimal.Decimal(repr(float(value))))


@dataclass(frozen=True)
class Geometric:
    slope: Fraction
    lag: Fraction = Fraction(0)
    ratio: Fraction = Fraction(0)
    offset: Fraction = Fraction(0)

    slack = 0.0

    def scaled(self, factor: Fraction | int) -> "Geometric":
        if factor == 1:
            return self
        return Geometric(self.slope * factor, self.lag * factor, self.ratio, self.offset * factor)

    @property
    def ceiling(self) -> float:
        if self.slope:
            return math.inf
        return float(self.offset - self.lag if self.lag < 0 else self.offset)

    @cached_property
    def log_ratio(self) -> float:
        above, below = self.ratio.as_integer_ratio()
        if 2 * above > below:
            return math.log1p((above - below) / below)
        return math.log(above / below) if above else -math.inf

    @cached_property
    def _rounded(self) -> tuple[float, float, float]:
        return float(self.offset), float(self.slope), float(self.lag)

    def power(self, steps: int) -> decimal.Decimal:
        """`ratio^steps`, positive however small."""
        if not steps or not self.ratio:
            return decimal.Decimal(steps == 0)
        ratio = _PRECISE.divide(self.ratio.numerator, self.ratio.denominator)
        return _PRECISE.power(ratio, steps) or _PRECISE.next_plus(0)

    def at(self, steps: int) -> float:
        offset, slope, lag = self._rounded
        if not steps:
            return offset
        if slope and lag and steps * self.log_ratio > -0.1:  # the two terms nearly cancel
            return offset + float(self.slope * steps - self.lag * (1 - Fraction(self.power(steps))))
        return offset + (slope * steps + lag * math.expm1(steps * self.log_ratio))

    def gains(self, steps: Integers) -> Floats | float:
        """What the step after each of these adds to U."""
        if not self.lag or not self.ratio:
            return float(self.slope)
        first, logs = float(self.slope - self.lag * (1 - self.ratio)), steps * self.log_ratio
        return first * np.exp(logs) - float(self.slope) * np.expm1(logs)  # type: ignore[no-any-return]

    def first(self, gap: Gap, slack: float) -> Steps:
        return first_reaching(self.at, self.ceiling, gap, slack)


class ExactMatch:
    """Two clocks over a common denominator, for exact questions about when one catches up."""

    def __init__(self, reference: Geometric, other: Geometric) -> None:
        self.reference, self.other = reference, other
        lead = other.offset - reference.offset
        terms = reference.slope, reference.lag, other.slope, other.lag, lead
        common = math.lcm(*(term.denominator for term in terms))
        self.terms = [term.numerator * (common // term.denominator) for term in terms]

    def steps_to_match(self, t0: int, guess: int | None = None) -> Steps:
        """The least t ≥ 1 at which the other clock reaches the reference's at t0 ≥ 1."""
        slope0, lag0, slope, lag, lead = self.terms
        whole = lead - lag - (slope0 * t0 - lag0)
        if slope == 0 and self._sign(whole, 0, t0, 0) <= 0:
            return NEVER
        if slope and lag0 == lag == 0:
            return max(-(whole // slope), 1)
        if guess is None:
            guess = max(-whole // slope, 1) if slope else 1

        def gap(t: int) -> float:
            has_matched = t > 0 and self._sign(slope * t + whole, lag, t0, t) >= 0
            return math.inf if has_matched else -math.inf

        steps = least(gap, guess)
        assert steps is not None
        return steps

    def _sign(self, whole: int, lag: int, t0: int, t: int) -> int:
        """The sign of `whole + lag·ratio^t − lag0·ratio0^t0`."""
        lag0 = self.terms[1]
        if whole == lag0 == 0:
            return (lag > 0) - (lag < 0)
        if max(abs(whole), abs(lag), abs(lag0), t) < 1e300:
            gained = lag * math.exp(t * self.other.log_ratio) if lag else 0.0
            lost = lag0 * math.exp(t0 * self.reference.log_ratio)
            rough = whole + gained - lost
            noise = 1e-11 * (abs(whole) + abs(gained) + abs(lost))
            if abs(rough) > noise + 1e-300 * (abs(lag) + abs(lag0)):
                return 1 if rough > 0 else -1
        with decimal.localcontext(_PRECISE):
            precise = (lag * self.other.power(t) - lag0 * self.reference.power(t0)) + whole
        return (precise > 0) - (precise < 0)
