"""The clock of a user's rule, whose state is watched for a straight line or a cycle."""

import numpy as np

from fastequiv.checks import Floats
from fastequiv.optimizers.user_rule import RuleOptimizer
from fastequiv.predictors.clocks.linear import STILL, ending
from fastequiv.predictors.clocks.stepped import Stepped, Tail
from fastequiv.predictors.clocks.summed import Straight

_FAR_AHEAD = 2.0 ** np.arange(62, -1, -1)  # steps on, at which a line is checked
_COUNTING_WORK = 1 << 20  # what a rule that counts its steps is given to act on that count
_START_UP = 1 << 16  # steps after which a clock that will be straight should look it
_ALMOST_DOUBLE = 1.5
_FEW = 16
_NUDGE = 1e-6


class RuleClock(Stepped):
    optimizer: RuleOptimizer

    def __init__(self, optimizer: RuleOptimizer, gradients: Floats) -> None:
        super().__init__(optimizer, gradients)
        self._ending = ending(optimizer)
        self._takes_step_number = "t" in optimizer.definition.keywords

    def _restart(self) -> None:
        super()._restart()
        self.ceiling = None  # it holds only from the cycle on
        self._kept_step, self._kept_state = 0, np.full((1, len(self.gradients)), np.nan)
        self._peak = np.zeros(len(self.gradients))  # since the kept state
        self._cycle_peak = np.full(len(self.gradients), np.inf)

    def _check_reach(self, steps: int) -> None:
        if self._step < self.limit < steps:
            self._seek_tail()
        super()._check_reach(steps)

    def _advance(self) -> None:
        super()._advance()
        if self.tail or self._ending is None or self._step < self._ending[0]:
            return
        factor, (_, _, x, slots) = float(self._ending[1]), self._run.state
        state = np.vstack([x, slots])
        self._peak = np.maximum(self._peak, self._times.max(axis=0))
        if not self._takes_step_number:
            self._note_cycles(state, factor)
        if self._step >= 2 * self._kept_step:
            stood_still = (x == self._kept_state[0]).all()
            if factor == 0 and stood_still:
                self.tail = Tail(self._step, STILL)
            elif (slope := self._line(state, factor)) is not None:
                self.tail = Tail(self._step, Straight(slope))
            self._kept_step, self._kept_state, self._peak = self._step, state, self._latest

    def _motion(self, state: Floats, factor: float, ahead: float = 0) -> Floats:
        """What the next step would add to the state, if it came `ahead` steps later."""
        from fastequiv.engine.jit.rule_kernels import kernels_for

        motion = state.copy()
        probe = kernels_for(self.optimizer.definition).probe
        probe(self.optimizer.values, self._step + 1.0 + ahead, factor, self.gradients, motion)
        return motion

    def _note_cycles(self, state: Floats, factor: float) -> None:
        """A state that has come back will only repeat itself."""
        repeats = (state == self._kept_state).all(axis=0)
        if not repeats.any():
            return
        # Rounding can hold x where exact steps would go on, or swing away. A true rest pulls back.
        nudged = state.copy()
        nudged[0] *= 1 + _NUDGE
        back, shift = -self._motion(nudged, factor)[0], nudged[0] - state[0]
        pulls_back = (back * shift >= 0) & (np.abs(back) <= 2 * np.abs(shift))
        repeats &= pulls_back | (self._times != self._latest).any(axis=0)
        self._cycle_peak[repeats] = (self._peak + _NUDGE * np.abs(self._peak))[repeats]
        if np.isfinite(self._cycle_peak).all():
            self.ceiling = self._cycle_peak

    def _line(self, state: Floats, factor: float) -> Floats | None:
        """U's slope, if the rule moves its state as it does now all along the line ahead."""
        motion = self._motion(state, factor)
        counts = self._takes_step_number or motion[1:].any()
        if not (motion[0] < 0).all() or (counts and self._step * len(state[0]) < _COUNTING_WORK):
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            for ahead in _FAR_AHEAD:
                later = state + ahead * motion
                error = np.abs(self._motion(later, factor, ahead) - motion)
                size = np.abs(np.vstack([motion[0], later[1:]]))
                if not (error <= 4 * np.spacing(size)).all():
                    return None
        return motion[0] / -self.gradients  # type: ignore[no-any-return]

    def _seek_tail(self) -> None:
        """A few gradients show cheaply whether there is one."""
        if self.tail is None:
            few = self.gradients[:: len(self.gradients) // _FEW + 1].copy()
            if RuleClock(self.optimizer, few)._comes_to_a_tail():
                while self.tail is None:
                    self._advance()

    def _comes_to_a_tail(self) -> bool:
        """Steps on for as long as U grows about as fast as a line would."""
        if self._ending is None or (end := self._ending[0]) > self.limit:
            return False
        origin, steps = self.at(end), max(2 * end, _START_UP)
        while self.tail is None and end + 2 * steps <= self.limit:
            half, whole = self.at(end + steps) - origin, self.at(end + 2 * steps) - origin
            if not (whole > _ALMOST_DOUBLE * half).all():
                break
            steps *= 2
        return self.tail is not None

    def late_slope(self) -> Floats | None:
        """lim U/T, if U becomes straight."""
        self._seek_tail()
        return self.tail.gain.slope if self.tail and isinstance(self.tail.gain, Straight) else None
