"""Runs under a constant gradient, which define a clock, with their state laid open."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastequiv.checks import Floats
from fastequiv.engine.stepping import start_drift
from fastequiv.optimizers import Optimizer


class Drift:
    """Coordinates that start at 0. A state has x as its first row, and then the slots."""

    def __init__(self, optimizer: Optimizer, gradient: Floats) -> None:
        self.optimizer, self.gradient, self.step = optimizer, gradient, 0
        self._run: Any = start_drift(optimizer, gradient)

    def advance(self, factors: Floats | None, steps: int) -> Floats:
        """Takes `steps` steps, at these factors on the rate, and returns x after each."""
        self.step += steps
        return self._run.advance(factors, steps)  # type: ignore[no-any-return]

    @property
    def state(self) -> Floats:
        _, _, x, slots = self._run.state
        return np.vstack([x, slots])

    def motion(self, state: Floats, factor: float, ahead: float = 0) -> Floats:
        """What the next step would add to this state, if it came `ahead` steps later."""
        optimizer: Any = self.optimizer
        if optimizer.rule:
            shared = self._shared.copy()
            shared[0] += ahead
            return self._one_step(state, shared, factor)[0] - state
        from fastequiv.engine.jit.rule_kernels import kernels_for  # which loads Numba

        motion = state.copy()
        probe = kernels_for(optimizer.definition).probe
        probe(optimizer.values, self.step + 1.0 + ahead, factor, self.gradient, motion)
        return motion

    def later_motions(self, state: Floats, factor: float) -> Iterator[Floats]:
        """For a built-in rule, `motion` far ahead, where each value that the coordinates share has
        come to its limit: 0 if it is still shrinking. There is none while one of them grows."""
        now = self._shared
        following = self._one_step(state, now, factor)[1]
        if (np.abs(following[1:]) <= np.abs(now[1:])).all():
            limits = np.where(following == now, now, 0.0)
            for step in (16.0 * now[0], 2.0**40, 2.0**52):
                limits[0] = step
                yield self._one_step(state, limits, factor)[0] - state

    @property
    def _shared(self) -> Floats:
        """The number of steps taken, and then a built-in rule's other values for each step."""
        return self._run.state[1]  # type: ignore[no-any-return]

    def _one_step(self, state: Floats, shared: Floats, factor: float) -> tuple[Floats, Floats]:
        trial = Drift(self.optimizer, self.gradient)
        _, own, x, slots = trial._run.state
        own[:], x[:], slots[:] = shared, state[0], state[1:]
        trial.advance(np.array([factor]), 1)
        return trial.state, own
