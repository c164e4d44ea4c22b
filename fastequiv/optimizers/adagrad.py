"""Adagrad."""

import numpy as np

from fastequiv.checks import Floats
from fastequiv.optimizers.base import Optimizer, optimizer_class
from fastequiv.optimizers.clock_forms import NO_SLOPE, AsSGD, Numbers, SumOfSteps


@optimizer_class
class Adagrad(Optimizer):
    """`s ← s + g²`, then `x ← x − lr/(1 + (t − 1)·lr_decay) · g/(sqrt(s) + eps)`.

    Args:
        lr: The rate.
        lr_decay: How fast the rate falls with the step number `t`.
        weight_decay: This times `x` is added to the gradient.
        initial_accumulator_value: The first `s`.
        eps: Keeps the divisor from 0.
        schedule: Factors on `lr`; see `Optimizer`.
        ema: The decay of a moving average of the weights; see `Optimizer`.
        clip_norm: The largest norm of a gradient; see `Optimizer`.
    """

    lr: float = 1e-2
    lr_decay: float = 0.0
    weight_decay: float = 0.0
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10

    rule = "adagrad"
    coordinatewise = True

    def startup_form(self, s: Numbers) -> SumOfSteps | None:
        return None if self.weight_decay else SumOfSteps(_step, bounded=self.lr_decay > 0)

    def steady_form(self, s: Numbers) -> AsSGD:
        return NO_SLOPE

    def clock_ceiling(self, sizes: Floats) -> Floats | None:
        # Decay turns the gradient at U = 1/decay. The divisor is at least G, so only a first step
        # overshoots that.
        if not self.weight_decay:
            return None
        return np.maximum(1 / self.weight_decay, self.largest_rate / sizes)


def _step(s: Numbers, size: Floats, t: Floats) -> Floats:
    root = np.sqrt(s.initial_accumulator_value + t * size * size)
    return s.lr / (1 + (t - 1) * s.lr_decay) / (root + s.eps)  # type: ignore[no-any-return]
