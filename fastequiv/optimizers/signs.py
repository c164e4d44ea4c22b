"""Two optimizers that step by the gradient's sign, written as any user's rule is."""

import inspect
from dataclasses import replace
from typing import Any

import numpy as np

from fastequiv.checks import Floats
from fastequiv.optimizers.base import Optimizer
from fastequiv.optimizers.user_rule import Rule, rule


def _clock_ceiling(optimizer: Optimizer, sizes: Floats) -> Floats | None:
    """A step of fixed length cannot take x past `1/decay`, unless the decay itself overshoots."""
    decay = optimizer.settings["weight_decay"]
    return 1 / (decay * sizes) if decay > 0 and optimizer.largest_rate * decay <= 1 else None


def _completed(definition: Rule) -> Rule:
    """Saved sweeps know a rule by its code, docstring included, so later arguments go here."""
    function, added = definition.function, "clip_norm: The largest norm of a gradient."
    function.__doc__ = f"{inspect.getdoc(function)}\n    {added}"
    return replace(definition, clock_ceiling=_clock_ceiling)


@_completed
@rule
def SignDescent(x: float, g: float, *, lr: float = 1e-3, weight_decay: float = 0.0) -> Any:
    """A step of fixed length against the gradient, with decoupled weight decay.

    Args:
        lr: The length of a step.
        weight_decay: The part of `x` that a step takes away, per unit of rate.
        schedule: Factors on `lr`; see `Optimizer`.
        ema: The decay of a moving average of the weights; see `Optimizer`.
    """
    return -lr * (np.sign(g) + weight_decay * x)


@_completed
@rule
def Lion(
    x: float,
    g: float,
    m: float,
    *,
    lr: float = 1e-4,
    beta1: float = 0.9,
    beta2: float = 0.99,
    weight_decay: float = 0.0,
) -> Any:
    """The sign of an interpolated momentum (Chen et al., 2023), with decoupled weight decay.

    Args:
        lr: The length of a step.
        beta1: The weight of the momentum against the gradient, in the step's sign.
        beta2: The part of the momentum that each step keeps.
        weight_decay: The part of `x` that a step takes away, per unit of rate.
        schedule: Factors on `lr`; see `Optimizer`.
        ema: The decay of a moving average of the weights; see `Optimizer`.
    """
    direction = np.sign(beta1 * m + (1 - beta1) * g)
    return -lr * (direction + weight_decay * x), beta2 * m + (1 - beta2) * g


SHIPPED = {"Lion": Lion, "SignDescent": SignDescent}
