"""The clock of a user's rule, whose state is watched for a straight line or a cycle."""

import numpy as np

from fastequiv.checks import Floats
from fastequiv.predictors.clocks.linear import STILL
from fastequiv.predictors.clocks.stepped import Tail
from fastequiv.predictors.clocks.summed import Straight
from fastequiv.predictors.clocks.watched import Watched

_FAR_AHEAD = 2.0 ** np.arange(62, -1, -1)  # steps on, at which a line is checked
_COUNTING_WORK = 1 << 20  # what a rule that counts its steps is given to act on that count
_START_UP = 1 << 16  # steps after which a clock that will be straight should look it
_ALMOST_DOUBLE = 1.5
_NUDGE = 1e-6
_STRAIGHT = 1e-6  # the part by which a slope changes while the steps double


class RuleClock(Watched):
    def _restart(self) -> None:
        super()._restart()
        self.ceiling = None  # it holds only from the cycle on
        self._kept_step, self._kept_state = 0, np.full((1, len(self.gradients)), np.nan)
        self._peak = np.zeros(len(self.gradients))  # since the kept state
        self._cycle_peak = np.full(len(self.gradients), np.inf)
        self._kept_slopes, self._is_hopeless = self._kept_state, False

    def _look(self, factor: float) -> None:
        state = self._drift.state
        self._peak = np.maximum(self._peak, self._times.max(axis=0))
        if not self.optimizer.counts_steps:
            self._note_cycles(state, factor)
        if self._step >= 2 * self._kept_step:
            stood_still = (state[0] == self._kept_state[0]).all()
            if factor == 0 and stood_still:
                self.tail = Tail(self._step, STILL)
            elif (slope := self._line(state, factor)) is not None:
                self.tail = Tail(self._step, Straight(slope))
            else:
                self._note_slopes(state)
            self._kept_step, self._kept_state, self._peak = self._step, state, self._latest

    def _note_slopes(self, state: Floats) -> None:
        """Where the state travels with x, as an average of it does, rounding keeps `_line` from
        confirming a line. Once all of it runs straight, more steps will not help."""
        with np.errstate(over="ignore", invalid="ignore"):
            slopes = (state - self._kept_state) / (self._step - self._kept_step)
            is_straight = (np.abs(slopes - self._kept_slopes) <= _STRAIGHT * np.abs(slopes)).all()
        has_counted = self._step * len(state[0]) >= _COUNTING_WORK
        self._is_hopeless = bool(is_straight and slopes[1:].any() and has_counted)
        self._kept_slopes = slopes

    def _note_cycles(self, state: Floats, factor: float) -> None:
        """A state that has come back will only repeat itself."""
        repeats = (state == self._kept_state).all(axis=0)
        if not repeats.any():
            return
        # Rounding can hold x where exact steps would go on, or swing away. A true rest pulls back.
        nudged = state.copy()
        nudged[0] *= 1 + _NUDGE
        back, shift = -self._drift.motion(nudged, factor)[0], nudged[0] - state[0]
        pulls_back = (back * shift >= 0) & (np.abs(back) <= 2 * np.abs(shift))
        repeats &= pulls_back | (self._times != self._latest).any(axis=0)
        self._cycle_peak[repeats] = (self._peak + _NUDGE * np.abs(self._peak))[repeats]
        if np.isfinite(self._cycle_peak).all():
            self.ceiling = self._cycle_peak

    def _line(self, state: Floats, factor: float) -> Floats | None:
        """U's slope, if the rule moves its state as it does now all along the line ahead."""
        motion = self._drift.motion(state, factor)
        counts = self.optimizer.counts_steps or motion[1:].any()
        if not (motion[0] < 0).all() or (counts and self._step * len(state[0]) < _COUNTING_WORK):
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            for ahead in _FAR_AHEAD:
                later = state + ahead * motion
                error = np.abs(self._drift.motion(later, factor, ahead) - motion)
                size = np.abs(np.vstack([motion[0], later[1:]]))
                if not (error <= 4 * np.spacing(size)).all():
                    return None
        return motion[0] / -self.gradients  # type: ignore[no-any-return]

    def _comes_to_a_tail(self) -> bool:
        """Steps on for as long as U grows about as fast as a line would."""
        assert self._ending
        end = self._ending[0]
        origin, steps = self.at(end), max(2 * end, _START_UP)
        while self.tail is None and not self._is_hopeless and end + 2 * steps <= self.limit:
            half, whole = self.at(end + steps) - origin, self.at(end + 2 * steps) - origin
            if not (whole > _ALMOST_DOUBLE * half).all():
                break
            steps *= 2
        return self.tail is not None
