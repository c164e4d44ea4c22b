"""Predicts a layer's angle at any rate, by following its norm from the first sample on."""

import dataclasses
import math
from typing import NamedTuple

from fastequiv import checks
from fastequiv.optimizers import Optimizer
from fastequiv.sphere.laws import SCALE, law_of
from fastequiv.sphere.relaxation import Position, angle_at, relaxed


class Prediction(NamedTuple):
    """The theory at one sample.

    Attributes:
        predicted: The angle, at `predicted_norm`.
        predicted_norm: Where the steps since the first sample should have taken the norm.
        equilibrium: The angle that these settings lead to if they are held.
        decay_rate: What decay takes off `log |w|` in a step.
    """

    predicted: float = math.nan
    predicted_norm: float = math.nan
    equilibrium: float = math.nan
    decay_rate: float = math.nan


class Forecast:
    """One layer's norm by the theory. Only its start is measured."""

    def __init__(self, dimension: int) -> None:
        self._dimension = dimension
        self._norm: float | None = None
        self._excess = 1.0
        self._clear_sums()

    def add_step(self, lr: float, weight_decay: float) -> None:
        """Decay acts by the product of the two, and the gradients by the rate's square."""
        self._steps += 1
        self._shrinks += lr * weight_decay
        self._squares += lr * lr

    def predict(
        self, settings: Optimizer, norm: float, unit_gradient: float, updates: float
    ) -> Prediction:
        """The theory for the step after those added.

        Args:
            settings: Those of that step.
            norm: The measured norm, from which a forecast starts.
            unit_gradient: As measured at that step.
            updates: How many gradients Adam's second moment has seen.

        Raises:
            InputError: Outside the theory. The next forecast then starts anew.
        """
        start, self._norm = self._norm, None
        steps, shrinks, squares = self._steps, self._shrinks, self._squares
        self._clear_sums()
        law = law_of(settings, unit_gradient or None, self._dimension)
        settled = law.norm
        if settled is None:  # SGD, without a gradient to balance the decay
            return Prediction()
        if start is None:
            position = Position((checks.number("norm", norm, SCALE) / settled) ** law.power)
        else:
            if law.delay:  # bias correction shortens the second moment's memory at first
                memory = law.delay * (1 - (1 - 1 / law.delay) ** max(updates - steps / 2, 1))
                law = dataclasses.replace(law, delay=memory)
            lr, decay = settings.arguments["lr"], settings.arguments["weight_decay"]
            mean, square = shrinks / (steps * lr * decay), squares / (steps * lr * lr)
            before = Position((start / settled) ** law.power, self._excess)
            position = relaxed(law, before, mean, square, steps)
        self._norm = settled * float(position.level) ** (1 / law.power)
        self._excess = float(position.excess)
        decay_rate = law.shrink / (1 - law.momentum) if law.power == 4 else law.shrink
        return Prediction(float(angle_at(law, 1, position)), self._norm, law.angle, decay_rate)

    def _clear_sums(self) -> None:
        self._steps, self._shrinks, self._squares = 0, 0.0, 0.0
