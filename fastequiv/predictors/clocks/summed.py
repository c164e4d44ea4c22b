"""Clocks that are sums of a smooth term over steps, at a cost logarithmic in the step count."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from fastequiv.checks import Floats
from fastequiv.counts import Steps
from fastequiv.predictors.clocks.reaching import BEYOND_ANY_RUN, Gap, first_reaching

ROUGH_ERROR = 2e-6
_TERM_BY_TERM = 32
_NODES = 16  # in a panel
# A sum exceeds the integral between its half steps by these multiples of the change, from one end
# to the other, in the central differences of order 1, 3, 5 and so on (Euler and Maclaurin).
_CORRECTIONS = (
    -1 / 24,
    17 / 5760,
    -367 / 967680,
    27859 / 464486400,
    -1295803 / 122624409600,
    5329242827 / 2678117105664000,
)


@lru_cache
def _end_correction(orders: int) -> tuple[Floats, Floats]:
    """Offsets from a sum's last step, and their weights."""
    weights = np.zeros(2 * orders)
    for order, correction in enumerate(_CORRECTIONS[:orders]):
        weights[orders - order - 1 : orders + order + 1] += (
            correction * np.diff(np.eye(2 * order + 2), 2 * order + 1).ravel()
        )
    return np.arange(1.0 - orders, orders + 1), weights


@lru_cache
def _legendre() -> tuple[Floats, Floats]:
    """Gauss's rule on [0, 1], from the polynomials' recurrence."""
    k = np.arange(1.0, _NODES)
    points, vectors = np.linalg.eigh(np.diag(k / np.sqrt(4 * k**2 - 1), -1))
    return (points + 1) / 2, vectors[0] ** 2


def summation_rule(steps: Floats, rough: bool = False) -> tuple[Floats, Floats]:
    """For each count, a row of nodes and one of weights for `Σ f(t)` over t = 1..count, where f has
    no singularity at Re t > 1. After the first terms, the sum is a corrected integral over log t.
    It is good to about 15 digits, or if `rough`, to ROUGH_ERROR."""
    orders, panel_width = (2, 5.0) if rough else (len(_CORRECTIONS), 2.0)
    (offsets, corrections), (points, sizes) = _end_correction(orders), _legendre()
    count, begin = steps[:, None], _TERM_BY_TERM + 0.5
    last, goes_on = np.maximum(count, _TERM_BY_TERM), count > _TERM_BY_TERM
    ratio = (last + 0.5) / begin
    panels = max(math.ceil(math.log(ratio.max()) / panel_width), 1)
    edges = (begin * ratio ** (np.arange(panels + 1) / panels))[..., None]
    spans = np.log(edges[:, 1:] / edges[:, :-1])
    inner = edges[:, :-1] * np.exp(spans * points)
    parts = sizes * inner
    parts *= np.diff(edges, axis=1) / parts.sum(axis=2, keepdims=True)  # exact for equal terms
    head = np.arange(1.0, _TERM_BY_TERM + orders + 1) + 0 * count
    head_weights = 1.0 * (head <= np.minimum(count, _TERM_BY_TERM))
    head_weights[:, -2 * orders :] -= goes_on * corrections
    nodes = head, inner.reshape(len(steps), -1), last + offsets
    weights = head_weights, parts.reshape(len(steps), -1), goes_on * corrections
    return np.concatenate(nodes, axis=1), np.concatenate(weights, axis=1)


@lru_cache(maxsize=512)
def _rule_for(steps: int) -> tuple[Floats, Floats]:
    if steps <= 2 * _TERM_BY_TERM:
        return np.arange(1.0, steps + 1), np.ones(steps)
    nodes, weights = summation_rule(np.array([float(steps)]))
    return nodes[0], weights[0]


class Summed:
    """`term` goes from steps to what each adds, in a row for each gradient. It is `bounded` if the
    terms come to fall as t^−1.5."""

    slack = 0.0

    def __init__(self, term: Callable[[Floats], Floats], bounded: bool = False) -> None:
        self.term, self.bounded = term, bounded

    @property
    def ceiling(self) -> Floats | float:
        if not self.bounded:
            return np.inf
        # By then, the terms that are left add up to twice their first, times its step number.
        last, later = self.term(np.array([1.0, 4.0]) * BEYOND_ANY_RUN).T
        left = np.where(later < last / 7, 3.0 * BEYOND_ANY_RUN * last, np.inf)
        return self.at(BEYOND_ANY_RUN) + left

    def at(self, steps: int) -> Floats:
        nodes, weights = _rule_for(steps)
        return (self.term(nodes) * weights).sum(axis=-1)  # type: ignore[no-any-return]

    def first(self, gap: Gap, slack: float) -> Steps:
        return first_reaching(self.at, self.ceiling, gap, slack)


class Straight:
    """A sum whose terms are all the same: a slope for each gradient."""

    ceiling = np.inf

    def __init__(self, slope: Floats) -> None:
        self.slope = slope

    def at(self, steps: int) -> Floats:
        return self.slope * float(steps)


class Approach:
    """A sum whose terms fall by one ratio, toward a ceiling for each gradient."""

    def __init__(self, ceiling: Floats, log_ratio: float) -> None:
        self.ceiling, self.log_ratio = ceiling, log_ratio

    def at(self, steps: int) -> Floats:
        return self.ceiling * -math.expm1(steps * self.log_ratio)
