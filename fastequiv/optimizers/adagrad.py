"""Adagrad."""

from fastequiv.optimizers.base import Optimizer, optimizer_class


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
    """

    lr: float = 1e-2
    lr_decay: float = 0.0
    weight_decay: float = 0.0
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10

    rule = "adagrad"
    coordinatewise = True
