"""RMSprop."""

from fastequiv.optimizers.base import Optimizer, optimizer_class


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
    """

    lr: float = 1e-2
    alpha: float = 0.99
    eps: float = 1e-8
    weight_decay: float = 0.0
    momentum: float = 0.0
    centered: bool = False

    rule = "rmsprop"
    coordinatewise = forgets = True
