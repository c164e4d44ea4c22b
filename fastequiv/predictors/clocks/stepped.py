"""Clocks from the definition: stepped under a constant gradient, until a closed form takes over."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fastequiv.checks import Floats
from fastequiv.counts import FOREVER, NEVER, Steps
from fastequiv.engine import Drift, rounds
from fastequiv.optimizers import Optimizer
from fastequiv.predictors.clocks.geometric import Geometric
from fastequiv.predictors.clocks.reaching import Gap, Undecided, first_reaching, with_allowance
from fastequiv.predictors.clocks.summed import Approach, Straight, Summed

MOST_STEPS = 3 * 10**7
_MOST_WORK = 4 * 10**9  # steps times gradient sizes
_STRETCH_VALUES = 1 << 17  # few enough to stay in the cache
_ROUNDING = 1e-13  # a step that adds less than this part of U cannot be told from its neighbours
_APART = 1e-6  # the part of U by which two clocks that began alike differ once they are chaotic
_PATIENCE = 1 / 8  # the part of its steps that a clock may spend without getting anywhere
_HEADWAY = 0.01  # the part of the gap that it must then close while the steps double


class Tail(NamedTuple):
    """`U(start + k) = U(start) + (1 − decay·U(start))·gain.at(k)`."""

    start: int
    gain: Geometric | Summed | Straight | Approach
    decay: Fraction | Floats = Fraction(0)


class Stepped:
    """U may fall again, so every step counts up to the `tail`. It never passes the `ceiling`."""

    slack = 1e-11  # rounding adds up from step to step

    def __init__(
        self,
        optimizer: Optimizer,
        gradients: Floats,
        tail: Tail | None = None,
        ceiling: Floats | None = None,
        scale: float = 1.0,
    ) -> None:
        self.optimizer, self.gradients, self.scale = optimizer, gradients, scale
        self.tail, self.ceiling = tail, ceiling
        self.limit = min(MOST_STEPS, _MOST_WORK // len(gradients))
        self._restart()

    def _restart(self) -> None:
        self._started: Drift | None = None
        self._step, width = 0, len(self.gradients)
        self._rounds = rounds(
            self.optimizer.rate_schedule,
            width,
            horizon=self.tail.start if self.tail else FOREVER,
            may_stop=True,
            longest=max(_STRETCH_VALUES // width, 4),
        )
        # U before the latest stretch of steps, and after each of them.
        self._before = np.zeros(len(self.gradients))
        self._times = np.zeros((0, len(self.gradients)))

    @property
    def _drift(self) -> Drift:
        self._started = self._started or Drift(self.optimizer, self.gradients)
        return self._started

    @property
    def _latest(self) -> Floats:
        return self._times[-1] if self._step else self._before

    @property
    def _in_tail(self) -> bool:
        return self.tail is not None and self._step >= self.tail.start

    def _stretch(self, factors: Floats | None, steps: int) -> Floats:
        times = self._drift.advance(factors, steps)
        with np.errstate(all="ignore"):
            times /= -self.gradients / self.scale
        return times

    def _advance(self) -> None:
        self._check_reach(self._step + 1)
        step, factors, length = next(self._rounds)
        times = self._stretch(factors, length)
        self._before, self._times, self._step = self._latest, times, step + length

    def _check_reach(self, steps: int) -> None:
        if min(steps, self.tail.start if self.tail else steps) > self.limit:
            raise Undecided(
                f"the clock of {self.optimizer} has no closed form, and can be stepped for at most "
                f"{self.limit:,} steps"
            )

    def at(self, steps: int) -> Floats:
        """Rising step counts carry on from the last."""
        if steps == 0:
            return np.zeros(len(self.gradients))
        self._check_reach(steps)
        if steps < self._step - len(self._times):
            self._restart()
        while self._step < steps and not self._in_tail:
            self._advance()
        if self.tail and steps > self._step:
            return self._after(self.tail.gain.at(steps - self._step))
        row = steps - (self._step - len(self._times)) - 1
        return self._times[row] if row >= 0 else self._before

    def parting_steps(self, twin: "Stepped", horizon: int) -> Floats:
        """For each gradient, the first step at which U differs from the twin's, else infinity.
        They may meet again, but only between bursts whose times rounding decides."""
        self._check_reach(horizon)
        self._restart()
        twin._restart()
        parted = np.full(len(self.gradients), np.inf)
        while self._step < horizon and not (self._in_tail or twin._in_tail):
            steps = self._step + 1
            self._advance()
            twin._advance()
            size = np.maximum.accumulate(np.abs(self._times)) + np.abs(self._before)
            with np.errstate(invalid="ignore"):
                apart = np.abs(self._times - twin._times) > _APART * size
            parted = np.minimum(parted, np.where(apart.any(0), steps + apart.argmax(0), np.inf))
        return parted

    def _after(self, gain: Floats | float) -> Floats:
        assert self.tail
        decay: Floats = np.asarray(self.tail.decay, float)
        return self._latest + (1 - decay * self._latest) * gain

    def exact_tail(self, allowance: Fraction) -> tuple[int, Geometric]:
        """The start of a geometric tail, and U from there on, with a relative `allowance` on what
        was stepped."""
        assert self.tail and isinstance(self.tail.gain, Geometric)  # noqa: PT018
        assert isinstance(self.tail.decay, Fraction)
        offset = Fraction(self.at(self.tail.start)[0]) * (1 + allowance)
        gain = self.tail.gain.scaled(1 - self.tail.decay * offset)
        return self.tail.start, replace(gain, offset=offset)

    def first(self, gap: Gap, slack: float) -> Steps:
        found = self.first_before_tail(gap, slack)
        if found is not None:
            return found
        assert self.tail
        start, gain = self.tail.start, self.tail.gain
        ceiling = np.maximum(self._latest, self._after(gain.ceiling))
        return start + first_reaching(lambda steps: self.at(start + steps), ceiling, gap, slack)

    def first_before_tail(self, gap: Gap, slack: float) -> Steps | None:
        """None leaves the question to the tail. A U within `slack` of the goal is a tie."""

        def reached(time: Floats) -> bool:
            return gap(time * (1 + slack)) >= 0

        self._restart()
        if reached(self._latest):
            return 0
        peak, earlier_gap, next_look = self._latest, -np.inf, _PATIENCE * self.limit / 2
        while not self._in_tail:
            if self.ceiling is not None and gap(self.ceiling * (1 + slack)) < 0:
                return NEVER
            self._advance()
            if (row := _first_row(self._times, reached)) is not None:
                step = self._step - len(self._times) + row + 1
                return self._confirmed(step, gap, slack)
            if self.tail is None:
                peak = np.fmax(peak, np.fmax.reduce(self._times))
                if self._step >= next_look:
                    if gap(peak) < earlier_gap * (1 - _HEADWAY):
                        raise Undecided(f"the clock of {self.optimizer} has stalled, for now")
                    earlier_gap, next_look = gap(peak), 2 * self._step
        return None

    def _confirmed(self, step: int, gap: Gap, slack: float) -> Steps:
        """Where U creeps, the allowance for ties is worth whole steps, and so may rounding be."""
        before, after = self.at(step - 1), self.at(step)
        if gap(after * (1 - min(self.slack, _ROUNDING))) < gap(before):
            raise Undecided(f"rounding decides when {self.optimizer} creeps up to the goal")
        if gap(with_allowance(before, after, slack)) >= 0:
            return step
        later = self.first_before_tail(gap, 0.0)
        if later is None or later == NEVER:
            raise Undecided(f"rounding decides whether {self.optimizer} reaches the goal")
        return later


def _first_row(times: Floats, reached: Callable[[Floats], bool]) -> int | None:
    """The gap rises with every U, so the columns' maxima can rule out a whole stretch."""
    if not reached(np.fmax.reduce(times)):
        return None
    if len(times) == 1:
        return 0
    half = len(times) // 2
    if (row := _first_row(times[:half], reached)) is not None:
        return row
    row = _first_row(times[half:], reached)
    return None if row is None else half + row
