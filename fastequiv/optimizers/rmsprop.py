"""RMSprop."""

import math

import numpy as np

from fastequiv.checks import Floats
from fastequiv.optimizers.base import Optimizer, optimizer_class
from fastequiv.optimizers.clock_forms import NO_SLOPE, AsSGD, Fading, Numbers, SumOfSteps


@optimizer_class
class RMSprop(Optimizer):
    """`v ← alpha·v + (1 − alpha)·g²`, then `x ← x − lr·g/(sqrt(v) + eps)`.

    Args:
        lr: The rate.
        alpha: The part of `v` that each step keeps.
        eps: Keeps the divisor from 0.
        weight_decay: This times `x` is added to the gradient.
        momentum: Momentum on the divided gradient.
        centered: Divides by the gradient's standard deviation.
        schedule: Factors on `lr`; see `Optimizer`.
        ema: The decay of a moving average of the weights; see `Optimizer`.
        clip_norm: The largest norm of a gradient; see `Optimizer`.
    """

    lr: float = 1e-2
    alpha: float = 0.99
    eps: float = 1e-8
    weight_decay: float = 0.0
    momentum: float = 0.0
    centered: bool = False

    rule = "rmsprop"
    coordinatewise = forgets = True

    def startup_form(self, s: Numbers) -> SumOfSteps | Fading | None:
        if self.weight_decay or self.centered:
            return None
        return Fading(np.maximum(s.alpha, s.momentum)) if self.momentum else SumOfSteps(_step)

    def steady_form(self, s: Numbers) -> AsSGD:
        # Centred, it divides by eps alone: the variance of a constant gradient is zero.
        if self.centered and not self.eps:
            return NO_SLOPE
        return AsSGD(s.lr, s.momentum, decay=s.weight_decay, eps=s.eps, adaptive=not self.centered)

    def clock_ceiling(self, sizes: Floats) -> Floats | None:
        # Decay turns the gradient at U = 1/decay, and momentum coasts on from there.
        if not self.weight_decay or self.centered:
            return None
        coasting = 1 / math.sqrt(1 - self.alpha) / (1 - self.momentum) ** 2
        return 1 / self.weight_decay + self.largest_rate * coasting / sizes


def _step(s: Numbers, size: Floats, t: Floats) -> Floats:
    log_alpha = np.log(np.maximum(s.alpha, 1e-300))
    return s.lr / (size * np.sqrt(-np.expm1(t * log_alpha)) + s.eps)  # type: ignore[no-any-return]
