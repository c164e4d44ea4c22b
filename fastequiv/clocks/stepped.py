"""Clocks with no closed form, from the definition: step under a constant gradient."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastequiv.checks import Floats, InputError
from fastequiv.clocks.search import NEVER, Steps
from fastequiv.engine import stepping, threads
from fastequiv.optimizers import Adagrad, Optimizer

_MOST_STEPS = 3 * 10**7
_MOST_WORK = 4 * 10**9
_SETTLING_STEPS = 1 << 12


class TooLong(InputError):
    """A clock that would have to be stepped for too long."""


class Stepped:
    slack = 1e-11  # rounding adds up from step to step

    def __init__(self, optimizer: Optimizer, gradients: Floats) -> None:
        self.optimizer, self.gradients = optimizer, gradients
        self.limit = min(_MOST_STEPS, _MOST_WORK // len(gradients))
        self._reading: tuple[Iterator[tuple[int, Floats]], int, Floats] | None = None

    def _stretches(self) -> Iterator[tuple[int, Floats]]:
        """A step count, and U after each of the steps that follow it."""
        run = stepping.start_drift(self.optimizer, self.gradients)
        schedule, step = self.optimizer.rate_schedule, 0
        while step < self.limit:
            length = min(max(step, 64), max((1 << 19) // len(self.gradients), 4))
            factors = schedule.factors(step, step + length) if schedule else None
            with np.errstate(over="ignore", invalid="ignore"):
                times = run.advance(factors, length) / -self.gradients
            yield step, np.fmax(times, -np.inf)  # a NaN never crosses
            step += length
            threads.checkpoint(step, None)
        raise self._too_long()

    def _too_long(self) -> TooLong:
        return TooLong(
            f"the clock of {self.optimizer} has no closed form, and can be stepped for at most "
            f"{self.limit:,} steps"
        )

    def at(self, steps: int) -> Floats:
        """Rising step counts carry on from the last."""
        if steps > self.limit:
            raise self._too_long()
        if self._reading is None or steps <= self._reading[1]:
            self._reading = self._stretches(), -1, np.zeros((1, len(self.gradients)))
        stretches, before, times = self._reading
        while steps > before + len(times):
            before, times = next(stretches)
        self._reading = stretches, before, times
        return times[steps - before - 1]  # type: ignore[no-any-return]

    def first(self, gap: Callable[[Any], float]) -> Steps:
        """U may fall again, so every step counts. NEVER means that it has stopped rising."""
        schedule = self.optimizer.rate_schedule
        # A function may pause at zero, so it gets longer to show that it has not ended.
        steady_from = 0 if schedule is None else 1 << 17 if schedule.end is None else schedule.end
        peak = earlier_peak = last = np.zeros(len(self.gradients))
        next_look = max(_SETTLING_STEPS, steady_from)
        if gap(peak) >= 0:
            return 0
        if (ceiling := self._ceiling()) is not None and gap(ceiling) < 0:
            return NEVER
        for before, times in self._stretches():
            row = _first_row(times, gap)
            if row is not None and _equal(times[row - 1] if row else last, times[row]):
                # The allowance for ties must not let U reach a limit that it only creeps up to.
                row = _first_row(times * (1 - 2 * self.slack), gap)
            if row is not None:
                return before + row + 1
            last = times[-1]
            peak = np.maximum(peak, times.max(axis=0))
            if before >= next_look:
                stalled = (peak <= earlier_peak * (1 + 1e-12)).all()
                if stalled or ((peak <= earlier_peak * 1.001).all() and gap(peak * 1.05) < 0):
                    return NEVER
                earlier_peak, next_look = peak, 2 * before
        raise AssertionError("_stretches raises at its end")

    def _ceiling(self) -> Floats | None:
        """Under decay, Adagrad creeps too slowly to be seen to stall. But it cannot pass its point
        of rest by more than one step."""
        one = self.optimizer
        if isinstance(one, Adagrad) and one.weight_decay and one.schedule is None:
            return 1 / one.weight_decay + one.lr / self.gradients
        return None

    def _slopes(self, start: int) -> tuple[Floats, Floats]:
        """U's slope over the `start` steps after step `start`, and over as many after those."""
        early, middle, late = (self.at(k * start) for k in (1, 2, 3))
        with np.errstate(invalid="ignore"):
            return (middle - early) / start, (late - middle) / start

    def late_slope(self) -> Floats | None:
        """lim U/T, if U comes to rise at a constant rate. A few gradients find out when."""
        few = Stepped(self.optimizer, self.gradients[:: len(self.gradients) // 16 + 1].copy())
        earlier, last = few._slopes(longest := 1 << 15)
        if not _equal(earlier, last) and (last > earlier).all():  # a very high momentum
            earlier, last = few._slopes(longest := 1 << 20)
        if not _equal(earlier, last):
            return None
        starts = (
            start for start in (1 << 6, 1 << 9, 1 << 12) if _equal(few._slopes(start)[0], last)
        )
        earlier, last = self._slopes(next(starts, longest))
        return last if _equal(earlier, last) else None


def _equal(earlier: Floats, later: Floats) -> bool:
    return bool((later > 0).all()) and np.allclose(earlier, later, rtol=1e-9, atol=0)


def _first_row(times: Floats, gap: Callable[[Any], float]) -> int | None:
    """The gap rises with every U, so the columns' maxima can rule out a whole stretch."""
    if not gap(times.max(axis=0)) >= 0:
        return None
    if len(times) == 1:
        return 0
    half = len(times) // 2
    if (row := _first_row(times[:half], gap)) is not None:
        return row
    row = _first_row(times[half:], gap)
    return None if row is None else half + row
