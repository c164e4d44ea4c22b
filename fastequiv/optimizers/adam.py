"""Adam and AdamW."""

from dataclasses import field
from typing import ClassVar

from fastequiv.optimizers.base import Optimizer, optimizer_class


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
        return self.betas[0]

    @property
    def beta2(self) -> float:
        return self.betas[1]


@optimizer_class
class Adam(AdamLike):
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
    """

    amsgrad: bool = False
    decoupled_weight_decay: bool = field(default=False, kw_only=True)

    rule = "adam"


@optimizer_class
class AdamW(AdamLike):
    """Adam after `x ← (1 − lr·weight_decay)·x`: the decay stays out of the gradient.

    Args:
        lr: The rate.
        betas: The parts of the averages of `g` and of `g²` that each step keeps.
        eps: Keeps the divisor from 0.
        weight_decay: The part of `x` that a step takes away, per unit of rate.
        amsgrad: Divides by the largest average of `g²` so far.
        schedule: Factors on `lr`; see `Optimizer`.
        ema: The decay of a moving average of the weights; see `Optimizer`.
    """

    weight_decay: float = 1e-2
    amsgrad: bool = False

    rule = "adam"
    decoupled_weight_decay: ClassVar[bool] = True
