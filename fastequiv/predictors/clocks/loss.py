"""The loss that clocks predict: `Σ share·exp(−2·curvature·U)`."""

from typing import Any, NamedTuple

import numpy as np

from fastequiv.checks import Floats, Integers


class PredictedLoss(NamedTuple):
    """The last axis is the coordinate's. There may be one before it, for the cell."""

    rates: Floats  # −2·curvature
    shares: Floats
    log_shares: Floats

    @classmethod
    def of(cls, curvature: Floats, shares: Floats) -> "PredictedLoss":
        with np.errstate(divide="ignore"):
            return cls(-2 * curvature, shares, np.log(shares))

    def taken(self, cells: Integers) -> "PredictedLoss":
        return PredictedLoss(*(array[cells] for array in self))

    @np.errstate(all="ignore")
    def progress(self, time: Floats) -> Any:
        """Minus the loss's logarithm, which keeps its digits both early and late."""
        exponents = self.rates * time
        logs = exponents + self.log_shares
        top = logs.max(axis=-1)
        logs -= top[..., None]
        # Terms this far down add nothing, and underflow is slow. An infinite top leaves NaN.
        late = -top - np.log(np.exp(np.fmax(logs, -700, out=logs), out=logs).sum(axis=-1))
        is_early = abs(late) <= 0.01
        if not np.count_nonzero(is_early):
            return late
        early = -np.log1p((self.shares * np.expm1(exponents)).sum(axis=-1))
        return np.where(is_early, early, late)
