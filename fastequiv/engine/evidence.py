"""What the mean of some replicas shows about one threshold on the expected loss.

The mean wanders, so in a long run it crosses any threshold near it by luck. A crossing counts only
once a band that luck does not escape has crossed too.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from fastequiv.checks import Floats
from fastequiv.engine.noise_floor import mean_and_error

_LUCK = 1e-6  # the chance that one step's sure band misses the expected loss on a given side


@cache
def _reaches(replicas: int) -> tuple[float, float]:
    from scipy.special import stdtrit

    return stdtrit(replicas - 1, 0.975), stdtrit(replicas - 1, 1 - _LUCK)


class Bands:
    """The mean at each step from `begin`, its 95% band, and its sure band. They are taken in the
    logarithm, because a low sample of squares also understates its own error."""

    def __init__(self, begin: int, ratios: Floats) -> None:
        self.steps = np.arange(begin, begin + len(ratios))
        self.mean, error = mean_and_error(ratios)
        with np.errstate(over="ignore", invalid="ignore"):
            relative = error / np.maximum(self.mean, 1e-307)
            likely, sure = (np.exp(reach * relative) for reach in _reaches(ratios.shape[1]))
            self.low, self.high = self.mean / likely, self.mean * likely
            self.sure_low, self.sure_high = self.mean / sure, self.mean * sure

    def holds(self, threshold: float) -> bool:
        """Whether the 95% band has the threshold inside it at some step."""
        return bool(((self.low <= threshold) & (threshold < self.high)).any())


@dataclass
class Descent:
    """The way down to the threshold after the last step that was surely above it. A step that has
    not occurred is -1."""

    threshold: float
    surely_above: int = 0
    low: int = -1  # the 95% band's lower edge first gets there
    mean: int = -1
    high: int = 1  # its upper edge gets there for the last time before `sure`
    sure: int = -1

    def add(self, bands: Bands, length: int) -> None:
        """Takes the first `length` steps of the bands."""
        steps, threshold = bands.steps[:length], self.threshold
        above = _last(steps, bands.sure_low[:length] > threshold)
        if above > 0:
            self.surely_above, self.low, self.mean, self.sure = above, -1, -1, -1
        later = steps > self.surely_above
        for name, curve in (("low", bands.low), ("mean", bands.mean), ("sure", bands.sure_high)):
            if getattr(self, name) < 0:
                setattr(self, name, _first(steps, later & (curve[:length] <= threshold)))
        self.high = max(self.high, 1 + _last(steps, ~(bands.high[:length] <= threshold)))

    def is_pending(self) -> bool:
        return self.mean >= 0 > self.sure

    def deadline(self) -> int:
        """A crossing that is not confirmed by this step is too vague."""
        return self.mean + self.mean // 2 + 8


class Evidence:
    """`first` ends with the first sure crossing, and `last` follows the run to its horizon."""

    def __init__(self, threshold: float, horizon: int, sustained: bool) -> None:
        self.threshold, self.horizon, self.sustained = threshold, horizon, sustained
        self.first, self.last = Descent(threshold), Descent(threshold)
        self.earliest_low = self.earliest_dip = -1  # whatever came of them
        self.last_above = self.step = 0

    def add(self, bands: Bands) -> None:
        self.step, count = int(bands.steps[-1]), len(bands.steps)
        if self.first.sure < 0:
            sure = _first(np.arange(count), bands.sure_high <= self.threshold)
            length = count if sure < 0 else sure + 1
            self.first.add(bands, length)
            steps = bands.steps[:length]
            if self.earliest_low < 0:
                self.earliest_low = _first(steps, bands.low[:length] <= self.threshold)
            if self.earliest_dip < 0:
                self.earliest_dip = _first(steps, bands.mean[:length] <= self.threshold)
        if self.sustained and self.step <= self.horizon:
            self.last.add(bands, count)
            self.last_above = max(self.last_above, _last(bands.steps, bands.mean > self.threshold))

    def confirm(self) -> None:
        """For when something else shows that the expected loss has got there by now."""
        for descent in (self.first, self.last):
            if descent.is_pending():
                descent.sure = self.step

    @property
    def has_crossed(self) -> bool:
        return self.first.sure >= 0 and 0 <= self.first.mean <= self.horizon

    @property
    def awaits_confirmation(self) -> bool:
        first = self.first
        return first.is_pending() and first.mean <= self.horizon and self.step < first.deadline()

    @property
    def is_first_unclear(self) -> bool:
        was_refuted = 0 <= self.earliest_dip < min(self.first.surely_above, self.horizon)
        sure = self.step if self.first.sure < 0 else self.first.sure
        return was_refuted or (
            0 <= self.first.mean <= self.horizon and sure >= self.first.deadline()
        )

    @property
    def is_sustained_unclear(self) -> bool:
        last = self.last
        if last.is_pending():
            return min(self.step, self.horizon) >= last.deadline()
        return 0 <= last.sure < self.last_above

    def intervals(self) -> tuple[int, int, int, int]:
        """The ends of the 95% intervals of `first` and of `sustained`, -1 past the horizon."""
        first_high = self.first.high if self.has_crossed else -1
        last_high = max(self.last.high, first_high) if first_high >= 0 else -1
        ends = self.earliest_low, first_high, self.last.low, last_high
        return tuple(end if end <= self.horizon else -1 for end in ends)  # type: ignore[return-value]


def _first(steps: Any, where: Any) -> int:
    return int(steps[where.argmax()]) if where.any() else -1


def _last(steps: Any, where: Any) -> int:
    return _first(steps[::-1], where[::-1])
