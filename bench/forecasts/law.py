"""The peer: the multi-power law of Luo and others (2025), refitted.

`L0 + A·S^−α − B·Σ_k (η_{k−1} − η_k)·G(η_k^−γ·S_k)`, where `S` is the summed rate, `S_k` the sum
from step `k`, and `G(x) = 1 − (1 + Cx)^−β`. The rises of a warm-up are left out of the sum.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from fastequiv.checks import Floats, Integers

_BLOCK = 40  # steps whose falls in the rate are taken together
_ROOM = np.array([2, 5, 2, 5, 5, 2, 1])  # above the start, in each parameter's logarithm


@dataclass(frozen=True)
class Schedule:
    """A run's rates, as the law needs them at the steps of its log."""

    summed: Floats
    falls: Floats  # in each block in which the rate falls
    rates: Floats  # after them
    since: Floats  # the rate summed since each, a row a step

    @classmethod
    def of(cls, rates: Floats, steps: Integers) -> "Schedule":
        summed = np.append(0.0, np.cumsum(rates))
        falls = np.maximum(-np.diff(rates, prepend=rates[0]), 0)
        blocks = np.arange(len(rates)) // _BLOCK
        sizes = np.bincount(blocks, falls)
        used = sizes > 0
        at = (np.bincount(blocks, falls * np.arange(len(rates)))[used] / sizes[used]).astype(int)
        since = np.maximum(summed[steps, None] - summed[at], 0)
        return cls(summed[steps], sizes[used], rates[at].clip(1e-12), since)

    def losses(self, logarithms: Floats) -> Floats:
        floor, a, alpha, b, c, beta, gamma = np.exp(logarithms)
        relaxed = 1 - (1 + c * self.rates**-gamma * self.since) ** -beta
        return floor + a * self.summed**-alpha - b * relaxed @ self.falls


def fitted(schedules: Sequence[Schedule], losses: Sequence[Floats], peak: float) -> Floats:
    """The best of a few starts, by Huber's loss on the logarithm as in the paper."""
    observed = np.log(np.concatenate(losses))

    def errors(logarithms: Floats) -> Floats:
        curves = np.concatenate([one.losses(logarithms) for one in schedules])
        return np.log(curves.clip(1e-3)) - observed

    floor = 0.85 * np.exp(observed.min())
    size = 0.15 * np.exp(observed.min()) * np.sqrt(max(one.summed.max() for one in schedules))
    starts = [np.log([floor, size, 0.5, 0.13 / peak, c, 0.6, 0.6]) for c in (0.5, 2.0)]
    limits = {"loss": "huber", "f_scale": 1e-3, "max_nfev": 60}
    fits = [least_squares(errors, x, bounds=(x - 5, x + _ROOM), **limits) for x in starts]
    return min(fits, key=lambda fit: fit.cost).x
