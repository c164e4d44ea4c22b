"""Gradient descent, with or without momentum."""

from dataclasses import field

from fastequiv.checks import InputError
from fastequiv.optimizers.base import Optimizer, optimizer_class
from fastequiv.optimizers.clock_forms import AsSGD, Numbers, buffer_gain


@optimizer_class
class SGD(Optimizer):
    """`v ← momentum·v + (1 − dampening)·g`, then `x ← x − lr·v`. The first `v` is `g` itself.

    Args:
        lr: The rate.
        momentum: The part of the buffer `v` that each step keeps.
        dampening: The part of each later gradient that stays out of the buffer.
        weight_decay: This times `x` is added to the gradient.
        nesterov: Steps along `g + momentum·v`.
        preconditioner: Multiplies the loss's gradient by `curvature^−preconditioner` first.
        schedule: Factors on `lr`; see `Optimizer`.
        ema: The decay of a moving average of the weights; see `Optimizer`.
        clip_norm: The largest norm of a gradient; see `Optimizer`.

    >>> SGD(lr=0.1, momentum=0.9)
    SGD(lr=0.1, momentum=0.9)
    """

    lr: float = 1e-3
    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False
    preconditioner: float = field(default=0.0, kw_only=True)

    rule = "sgd"
    linear_rule = coordinatewise = ignores_basis = forgets = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nesterov and (self.momentum == 0 or self.dampening != 0):
            raise InputError(
                "nesterov needs momentum > 0 and dampening = 0, "
                f"got momentum={self.momentum} and dampening={self.dampening}"
            )

    def startup_form(self, s: Numbers) -> AsSGD:
        return AsSGD(s.lr, s.momentum, s.dampening, s.nesterov, s.weight_decay, s.preconditioner)

    steady_form = startup_form

    @property
    def preconditioning(self) -> float:
        return self.preconditioner

    @property
    def gain(self) -> float:
        """The part of a gradient that enters the momentum buffer, after the first step."""
        return float(buffer_gain(self))

    @property
    def edge(self) -> float:
        """The rate times the curvature, decay included, above which a direction diverges."""
        pull = 1 + 2 * self.momentum if self.nesterov else self.gain
        return 2 * (1 + self.momentum) / max(pull, 1e-100)
