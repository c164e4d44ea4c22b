"""Adam and AdamW."""

import math
from dataclasses import field
from typing import ClassVar

from fastequiv.checks import Floats
from fastequiv.optimizers.base import Optimizer, optimizer_class
from fastequiv.optimizers.clock_forms import AsSGD, Numbers


@optimizer_class
class AdamLike(Optimizer):
    """The arguments with which Adam and its relatives begin."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0

    coordinatewise = forgets = True

    @property
    def beta1(self) -> float:
        """The first of the `betas`."""
        return self.betas[0]

    @property
    def beta2(self) -> float:
        """The second of the `betas`."""
        return self.betas[1]


class _WithAdamsClock(AdamLike):
    def startup_form(self, s: Numbers) -> AsSGD | None:
        return None if self.decays_in_gradient else _as_sgd(s)

    def steady_form(self, s: Numbers) -> AsSGD:
        return _as_sgd(s)

    def clock_ceiling(self, sizes: Floats) -> Floats | None:
        # Decay in the gradient turns it at U = 1/decay. Cauchy-Schwarz bounds a step, and each one
        # after the turn has at most `fading` of that bound.
        beta1, beta2 = self.betas
        if not self.decays_in_gradient or beta1 >= math.sqrt(beta2):
            return None
        fading = beta1 / math.sqrt(beta2)
        longest_step = max(1, (1 - beta1) / math.sqrt(1 - beta2)) / math.sqrt(1 - fading**2)
        return 1 / self.weight_decay + self.largest_rate * longest_step / (1 - fading) / sizes


def _as_sgd(s: Numbers) -> AsSGD:
    """Under a constant gradient, bias correction leaves that gradient and its square."""
    return AsSGD(s.lr, decay=s.weight_decay, eps=s.eps, adaptive=True)


@optimizer_class
class Adam(_WithAdamsClock):
    """`x ← x − lr·m̂/(sqrt(v̂) + eps)`, for bias-corrected averages `m̂` of `g` and `v̂` of `g²`.

    Args:
        lr: The rate.
        betas: The parts of `m` and of `v` that each step keeps.
        eps: Keeps the divisor from 0.
        weight_decay: This times `x` is added to the gradient.
        amsgrad: Divides by the largest `v` so far.
        decoupled_weight_decay: Makes it `AdamW`.
        schedule: Factors on `lr`; see `Optimizer`.
        ema: The decay of a moving average of the weights; see `Optimizer`.
        clip_norm: The largest norm of a gradient; see `Optimizer`.
    """

    amsgrad: bool = False
    decoupled_weight_decay: bool = field(default=False, kw_only=True)

    rule = "adam"


@optimizer_class
class AdamW(_WithAdamsClock):
    """Adam after `x ← (1 − lr·weight_decay)·x`: the decay stays out of the gradient.

    Args:
        lr: The rate.
        betas: The parts of the averages of `g` and of `g²` that each step keeps.
        eps: Keeps the divisor from 0.
        weight_decay: The part of `x` that a step takes away, per unit of rate.
        amsgrad: Divides by the largest average of `g²` so far.
        schedule: Factors on `lr`; see `Optimizer`.
        ema: The decay of a moving average of the weights; see `Optimizer`.
        clip_norm: The largest norm of a gradient; see `Optimizer`.
    """

    weight_decay: float = 1e-2
    amsgrad: bool = False

    rule = "adam"
    decoupled_weight_decay: ClassVar[bool] = True
