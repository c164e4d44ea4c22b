"""Clocks that are sums of a smooth term over steps, at a cost logarithmic in the step count."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from fastequiv.checks import Floats
from fastequiv.counts import Steps
from fastequiv.predictors.clocks.search import BEYOND_ANY_RUN, Gap, first_reaching

_NODES = 12
_TERM_BY_TERM = 32


@lru_cache(maxsize=512)
def _gauss_rule(count: int) -> tuple[Floats, Floats]:
    """Gauss's rule for a sum over 0, 1, ..., count − 1, from the Gram polynomials' recurrence."""
    if count <= _NODES:
        return np.arange(float(count)), np.ones(count)
    k, length = np.arange(1.0, _NODES), float(count)
    beside = k * np.sqrt((1 - (k / length) ** 2) / (16 * k**2 - 4))
    nodes, vectors = np.linalg.eigh(np.diag(beside, -1))
    return length * nodes + (length - 1) / 2, length * vectors[0] ** 2


def summation_rule(steps: int) -> tuple[Floats, Floats]:
    """Nodes and weights for `Σ f(t)` over t = 1..steps, where f has no singularity at Re t > 1.
    Each panel is as long as its distance from 0, which gives about 17 digits."""
    head = np.arange(1.0, min(steps, _TERM_BY_TERM - 1) + 1)
    nodes, weights, begin = [head], [np.ones(len(head))], _TERM_BY_TERM
    while begin <= steps:
        offsets, sizes = _gauss_rule(min(begin, steps + 1 - begin))
        nodes.append(float(begin) + offsets)
        weights.append(sizes)
        begin *= 2
    return np.concatenate(nodes), np.concatenate(weights)


def _rmsprop_term(s: Any, size: Floats, t: Floats) -> Floats:
    log_alpha = np.log(np.maximum(s["alpha"], 1e-300))
    return s["lr"] / (size * np.sqrt(-np.expm1(t * log_alpha)) + s["eps"])  # type: ignore[no-any-return]


def _adagrad_term(s: Any, size: Floats, t: Floats) -> Floats:
    root = np.sqrt(s["initial_accumulator_value"] + t * size * size)
    return s["lr"] / (1 + (t - 1) * s["lr_decay"]) / (root + s["eps"])  # type: ignore[no-any-return]


# What step t adds to U, from the settings and the gradient's size, without momentum or centring.
TERMS = {"rmsprop": _rmsprop_term, "adagrad": _adagrad_term}


@dataclass(frozen=True)
class Summed:
    term: Callable[[Floats], Floats]  # from steps to what each adds, a row for each gradient
    bounded: bool = False  # whether the terms come to fall as t^−1.5

    slack = 0.0

    @property
    def ceiling(self) -> Floats | float:
        if not self.bounded:
            return np.inf
        # By then, the terms that are left add up to twice their first, times its step number.
        last, later = self.term(np.array([1.0, 4.0]) * BEYOND_ANY_RUN).T
        left = np.where(later < last / 7, 3.0 * BEYOND_ANY_RUN * last, np.inf)
        return self.at(BEYOND_ANY_RUN) + left

    def at(self, steps: int) -> Floats:
        nodes, weights = summation_rule(steps)
        return (self.term(nodes) * weights).sum(axis=-1)  # type: ignore[no-any-return]

    def first(self, gap: Gap, slack: float) -> Steps:
        return first_reaching(self.at, self.ceiling, gap, slack)


@dataclass(frozen=True)
class Straight:
    """A sum whose terms are all the same."""

    slope: Floats  # one for each gradient

    ceiling = np.inf

    def at(self, steps: int) -> Floats:
        return self.slope * float(steps)
