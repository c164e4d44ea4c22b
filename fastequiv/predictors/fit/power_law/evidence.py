"""The points that a trend is fitted to, and what they show before it is."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastequiv.checks import Floats
from fastequiv.predictors.fit.power_law.points import Points
from fastequiv.predictors.fit.smoothing import scatter

_LONG_RUN = 16_000  # steps
_FLAT = 0.15  # a steepness
_FEWEST_POINTS = 6  # more than the parameters: the floor, the mean part's three and the noise
ONE_RATE = 1.3  # the ratio up to which rates count as the same


@dataclass(frozen=True)
class Evidence:
    logs: tuple[Points, ...]
    noisy: bool

    @cached_property
    def loss(self) -> Floats:
        return np.concatenate([log.loss for log in self.logs])

    @cached_property
    def level(self) -> Floats:
        return np.concatenate([log.level for log in self.logs])

    def batch(self, batch_size: float | None) -> float:
        first = self.logs[0].run.batch_size
        return batch_size / first if batch_size and first else 1.0

    @cached_property
    def length(self) -> float:
        return max(1.0, *(float(log.step[-1]) for log in self.logs))

    @cached_property
    def weights(self) -> Floats:
        """They sum to 1. Late steps count most, since a power law only holds late."""
        weights: Floats = np.concatenate([log.width * (log.step + 1) ** 2 for log in self.logs])
        return weights / float(weights.sum())

    @cached_property
    def steepness(self) -> float:
        """How fast the loss still falls at the end, on logarithmic axes."""
        log = max(self.logs, key=lambda one: one.step[-1] - one.step[0])
        before, after = np.interp(log.step[-1] * np.array([0.5, 0.95]), log.step, log.level)
        return float(np.log(before / after) / np.log(0.95 / 0.5))

    @cached_property
    def scatter(self) -> float:
        return max(scatter(log.run.losses) for log in self.logs)

    @property
    def of_minibatches(self) -> bool:
        return any(log.run.of_minibatches for log in self.logs)

    @property
    def maturity(self) -> float:
        """From 0 to 1. A long run whose loss has flattened is mostly a large network at a tuned
        rate, where noise rules."""
        return float(min(self.length / _LONG_RUN, 1.0) * _FLAT / max(self.steepness, _FLAT)) ** 2

    @cached_property
    def shows_noise(self) -> bool:
        """Noise shows only in how the loss answers to another rate or batch size."""
        if len(self.loss) < _FEWEST_POINTS or (len(self.logs) == 1 and not self.noisy):
            return False
        rates = []
        for log in self.logs:
            late = log.step[log.step >= log.step[-1] / 5]
            rate = np.interp(late, log.pace.knots[1:], log.pace.moves / log.pace.lengths)
            rates.append(rate / self.batch(log.run.batch_size))
        joined = np.concatenate(rates)
        return bool(joined.max() > ONE_RATE * joined.min())
