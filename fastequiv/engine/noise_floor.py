"""Tells from a sampled run when its expected loss has stopped falling, and at what level.

A flat curve proves nothing, since a slow direction looks flat too. But a coordinate whose replicas
have forgotten where each of them was a while ago has also forgotten its start. It has *settled*,
and its part of the loss stays.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastequiv.checks import Floats
from fastequiv.counts import FOREVER
from fastequiv.optimizers import Optimizer

LEAST_REPLICAS = 16  # for a correlation to mean anything
PATIENCE = 1 << 31  # coordinate-steps: about two seconds
_MEMORIES = 5  # the optimizer's own averages take this many of their spans to settle
_GROWTH = 1.25  # from one look to the next; a random walk keeps a correlation of 0.9 over that
_FORGOTTEN = 0.5  # a correlation
_PRECISION = 0.02
_SURE = 4  # standard errors


@dataclass(frozen=True)
class Floor:
    ratio: float
    low: float  # the expected loss stays above this from now on
    high: float  # and comes below this; infinite while some coordinates have not settled


def mean_and_error(replicas: Floats) -> tuple[Any, Any]:
    """The mean along the last axis, and its standard error."""
    count = replicas.shape[-1]
    with np.errstate(over="ignore", invalid="ignore"):
        return replicas.mean(axis=-1), replicas.std(axis=-1, ddof=1) / np.sqrt(count)


def waiting_time(optimizer: Optimizer) -> int:
    """The first step at which the expected loss could have levelled off."""
    schedule = optimizer.rate_schedule
    end = 0 if schedule is None else schedule.end
    if end is None or not optimizer.forgets:
        return FOREVER
    return end + max(int(_MEMORIES * optimizer.memory), 64)


class FloorFinder:
    """`weights` turn the run's squared errors into loss ratios. If the run `is_paired`, replicas
    have different coordinates, and each even row differs from the next in its noise alone."""

    def __init__(self, weights: Floats, optimizer: Optimizer, run: Any, is_paired: bool) -> None:
        self.run, self.next_look = run, waiting_time(optimizer) // 2
        self.scales, self.is_paired = np.sqrt(weights), is_paired
        self.earliest = waiting_time(optimizer)
        self.errors: Floats | None = None  # scaled, at the last look: a row for each coordinate
        self.levels: list[tuple[int, Floats]] = []  # each replica's mean ratio up to each look
        self.sums, self.count = np.zeros(run.replicas), 0
        self.is_flat = False

    def look(self, step: int, ratios: Floats) -> Floor | None:
        """Takes each replica's ratios in the steps up to `step`."""
        if self.errors is not None:
            self.sums += ratios.sum(axis=0)
            self.count += len(ratios)
        if step < self.next_look:
            return None
        self.next_look = int(step * _GROWTH)
        with np.errstate(over="ignore", invalid="ignore"):
            before, self.errors = self.errors, self.scales * self.run.errors()
        if before is None:
            return None
        self.levels.append((step, self.sums / self.count))
        self.sums, self.count = np.zeros_like(self.sums), 0
        if step < self.earliest or not self.run.is_ageless():
            return None
        self.is_flat = self._is_flat(step)
        if self.run.replicas < LEAST_REPLICAS:
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            return self._floor(step, before, self.errors)

    def _is_flat(self, step: int) -> bool:
        earlier = [level for end, level in self.levels if end <= 0.6 * step]
        if not earlier:
            return False
        level, error = mean_and_error(self.levels[-1][1])
        change, change_error = mean_and_error(self.levels[-1][1] - earlier[-1])
        return bool(max(error, abs(change) - 2 * change_error) <= _PRECISION * level)

    def _floor(self, step: int, before: Floats, now: Floats) -> Floor | None:
        noise_before, noise_now = self._noise_in(before), self._noise_in(now)
        settled = _correlation(noise_before, noise_now) < _FORGOTTEN
        share = _loss(now[settled]).mean() / _loss(now).mean()
        if self.is_flat and share >= 1 - _PRECISION:
            level, error = mean_and_error(self.levels[-1][1])
            return Floor(level, share * (level - _SURE * error), level + _SURE * error)
        if step * now.size <= PATIENCE:
            return None
        # Among many coordinates, some seem settled by chance while their mean still falls. The part
        # of their loss that is noise stays all the same.
        for earlier, later in ((before, now), (noise_before, noise_now)):
            losses = _loss(later[settled])
            part, part_error = mean_and_error(losses)
            change, change_error = mean_and_error(losses - _loss(earlier[settled]))
            if change + change_error > -_PRECISION * part:
                return Floor(part, part - _SURE * part_error, np.inf)
        return None

    def _noise_in(self, errors: Floats) -> Floats:
        """What is left of each error without its mean."""
        if not self.is_paired:
            return errors - errors.mean(axis=1, keepdims=True)  # type: ignore[no-any-return]
        return ((errors[::2] - errors[1::2]) / np.sqrt(2)).repeat(2, axis=0)  # type: ignore[no-any-return]


def _loss(errors: Floats) -> Floats:
    """Of each replica."""
    return (errors**2).sum(axis=0)  # type: ignore[no-any-return]


def _correlation(before: Floats, now: Floats) -> Floats:
    """Of each row, about a mean of 0; NaN for a coordinate without noise."""
    sizes = np.sqrt((before**2).sum(axis=1) * (now**2).sum(axis=1))
    return np.abs((before * now).sum(axis=1)) / sizes  # type: ignore[no-any-return]
