"""NAdam."""

from fastequiv.optimizers.adam import AdamLike
from fastequiv.optimizers.base import optimizer_class


@optimizer_class
class NAdam(AdamLike):
    """Adam with Nesterov's look ahead, under a momentum that rises with the step number `t`:
    `beta1·(1 − 0.96^(t·momentum_decay)/2)`.

    Args:
        lr: The rate.
        betas: The parts of the averages of `g` and of `g²` that each step keeps.
        eps: Keeps the divisor from 0.
        weight_decay: This times `x` is added to the gradient.
        momentum_decay: How fast the momentum rises from `beta1/2` to `beta1`.
        decoupled_weight_decay: Shrinks `x` as `AdamW` does, in place of adding to the gradient.
        schedule: Factors on `lr`; see `Optimizer`.
        ema: The decay of a moving average of the weights; see `Optimizer`.
        clip_norm: The largest norm of a gradient; see `Optimizer`.
    """

    lr: float = 2e-3
    momentum_decay: float = 4e-3
    decoupled_weight_decay: bool = False

    rule = "nadam"
