"""Clocks from the definition whose run is watched, for a closed form to go on with."""

import numpy as np

from fastequiv.checks import Floats
from fastequiv.optimizers import Optimizer
from fastequiv.predictors.clocks.linear import STILL, ending
from fastequiv.predictors.clocks.stepped import Stepped, Tail
from fastequiv.predictors.clocks.summed import Approach, Straight

_FEW = 16  # gradients, which show cheaply whether there is a tail
_SAME = 2e-14  # the part by which rounding alone lets two steps differ
_NUDGE = 1e-12
_MAGNIFIED = 1e-9  # a step that a nudge changes by this part hangs on rounding


class Watched(Stepped):
    """Finds its `tail` on the way, once the rate has become constant."""

    def __init__(self, optimizer: Optimizer, gradients: Floats) -> None:
        super().__init__(optimizer, gradients)
        self._ending = ending(optimizer)

    def _look(self, factor: float) -> None:
        """Sets the `tail` or the `ceiling`, if the run now shows one."""
        raise NotImplementedError

    def _comes_to_a_tail(self) -> bool:
        """Steps on for as long as one may come."""
        raise NotImplementedError

    def _advance(self) -> None:
        super()._advance()
        if not self.tail and self._ending and self._step >= self._ending[0]:
            self._look(float(self._ending[1]))

    def _check_reach(self, steps: int) -> None:
        if self._step < self.limit < steps:
            self._seek_tail()
        super()._check_reach(steps)

    def _seek_tail(self) -> None:
        if self.tail or self._ending is None or self._ending[0] > self.limit:
            return
        few = self.gradients[:: len(self.gradients) // _FEW + 1].copy()
        scout = self if len(few) == len(self.gradients) else type(self)(self.optimizer, few)
        if scout._comes_to_a_tail():
            while self.tail is None:
                self._advance()

    def late_slope(self) -> Floats | None:
        """lim U/T, if U becomes straight."""
        self._seek_tail()
        return self.tail.gain.slope if self.tail and isinstance(self.tail.gain, Straight) else None


class Settling(Watched):
    """For a built-in rule with no decay in its gradient, whose slots therefore never see x. Once
    they and the values that all coordinates share have settled, every step is the same but for
    decoupled decay: U goes on in a line, or approaches a limit geometrically."""

    def _restart(self) -> None:
        super()._restart()
        self._next_look = 0
        self._is_hopeless = not self.optimizer.forgets  # only rounding would stop its slots

    def _comes_to_a_tail(self) -> bool:
        while self.tail is None and self._step < self.limit and not self._is_hopeless:
            self._advance()
        return self.tail is not None

    def _look(self, factor: float) -> None:
        if factor == 0:
            self.tail = Tail(self._step, STILL)
        elif self._step >= self._next_look and not self._is_hopeless:
            self._next_look = self._step + self._step // 2
            if (slope := self._settled_slope(factor)) is not None:
                self.tail = self._tail_with(slope, factor)

    def _settled_slope(self, factor: float) -> Floats | None:
        """What a step from x = 0 adds to U, if every later one would add the same."""
        state = self._drift.state
        state[0] = 0
        if not np.isfinite(state).all():
            self._is_hopeless = True
            return None
        motion = self._drift.motion(state, factor)
        if motion[1:].any() or not (motion[0] < 0).all():
            return None
        later = list(self._drift.later_motions(state, factor))
        if not later or not all(_are_close(one, motion, _SAME) for one in later):
            return None
        for row in range(1, len(state)):
            nudged = state.copy()
            nudged[row] *= 1 + _NUDGE
            if not _are_close(self._drift.motion(nudged, factor)[0], motion[0], _MAGNIFIED):
                self._is_hopeless = True
                return None
        return motion[0] / -self.gradients  # type: ignore[no-any-return]

    def _tail_with(self, slope: Floats, factor: float) -> Tail | None:
        settings = self.optimizer.settings
        pull = settings["lr"] * factor * settings.get("weight_decay", 0)
        if pull == 0:
            return Tail(self._step, Straight(slope))
        rest = slope / pull
        if pull < 1:
            return Tail(self._step, Approach(rest, float(np.log1p(-pull))), 1 / rest)
        # U swings around its limit, or away from it.
        self._is_hopeless = pull >= 2
        has_arrived = pull < 2 and _are_close(self._latest, rest, self.slack)
        return Tail(self._step, STILL) if has_arrived else None


def _are_close(found: Floats, expected: Floats, part: float) -> bool:
    return bool((np.abs(found - expected) <= part * np.abs(expected)).all())
