"""RAdam."""

from fastequiv.optimizers.adam import AdamLike
from fastequiv.optimizers.base import optimizer_class


@optimizer_class
class RAdam(AdamLike):
    """Adam at a rate that is held back while the average of `g²` spans few steps. Until it spans
    more than five, a step is `x ← x − lr·m̂`, with no divisor.

    Args:
        lr: The rate.
        betas: The parts of the averages of `g` and of `g²` that each step keeps.
        eps: Keeps the divisor from 0. It is added before the bias correction.
        weight_decay: This times `x` is added to the gradient.
        decoupled_weight_decay: Shrinks `x` as `AdamW` does, in place of adding to the gradient.
        schedule: Factors on `lr`; see `Optimizer`.
        ema: The decay of a moving average of the weights; see `Optimizer`.
        clip_norm: The largest norm of a gradient; see `Optimizer`.
    """

    decoupled_weight_decay: bool = False

    rule = "radam"
