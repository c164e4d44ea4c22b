"""What the laws answer. Angles are root-mean-square, in radians.

`unit_gradient` is the root mean square of `|g|·|w|`, which does not depend on the norm.
"""

import math
from dataclasses import dataclass

import numpy as np

from fastequiv import checks
from fastequiv.checks import Interval
from fastequiv.display import Table, Tabular
from fastequiv.optimizers import Optimizer, check_optimizer
from fastequiv.sphere.laws import check_shrink, law_of, norm_power, unchecked_law
from fastequiv.sphere.relaxation import Position, steps_to_settle

DROP = Interval(1e-12, 1e12)
WITHIN = Interval(1e-6, 1, "[)")
VARIED = ("lr", "weight_decay")


@dataclass(frozen=True, repr=False)
class Equilibrium(Tabular):
    """Where gradient steps and weight decay balance.

    Attributes:
        optimizer: The optimizer that was asked about. Its schedule plays no part.
        angle: The root-mean-square angle that a step turns, in radians.
        norm: The weights' norm. None without `unit_gradient` for SGD, or `dimension` for AdamW.
        relaxation_steps: The norm's time constant, apart from Adam's second moment.
    """

    optimizer: Optimizer
    angle: float
    norm: float | None
    relaxation_steps: float

    def table(self) -> Table:
        rows = [
            ("angle a step, radians", f"{self.angle:.4g}"),
            ("norm", "-" if self.norm is None else f"{self.norm:.4g}"),
            ("relaxation, steps", f"{self.relaxation_steps:,.0f}"),
        ]
        missing = "unit gradient" if norm_power(self.optimizer) == 4 else "dimension"
        notes = [f"The norm needs the {missing}."] if self.norm is None else []
        if self.optimizer.schedule:
            notes.append("This is at the full rate, before the schedule.")
        return Table(f"Equilibrium of {self.optimizer}", ("quantity", "value"), rows, notes)


def equilibrium(
    optimizer: Optimizer, *, unit_gradient: float | None = None, dimension: int | None = None
) -> Equilibrium:
    """Where gradient steps and weight decay balance.

    Args:
        optimizer: SGD, AdamW or Adam, with weight decay.
        unit_gradient: The root mean square of `|g|·|w|`. SGD needs it for its norm, and Adam with
            L2 decay for its angle too.
        dimension: The number of weights. AdamW needs it for its norm, and Adam with L2 decay for
            its angle too.

    Returns:
        The angle of a step, the norm, and how fast the norm settles.

    Raises:
        OutsideTheory: If no law covers the optimizer and its settings.

    >>> from fastequiv import SGD
    >>> round(equilibrium(SGD(lr=0.1, momentum=0.9, weight_decay=1e-4)).angle, 6)
    0.003244
    """
    law = law_of(optimizer, unit_gradient, dimension)
    return Equilibrium(optimizer, law.angle, law.norm, law.relaxation)


def recovery_steps(
    optimizer: Optimizer,
    drop: float = 10,
    within: float = 0.05,
    *,
    unit_gradient: float | None = None,
    dimension: int | None = None,
) -> int:
    """The steps until the angle is near its new target, after a change of rate.

    Args:
        optimizer: The optimizer, at the new rate.
        drop: The old rate over the new one. Below 1 it is a rise.
        within: How near, as a fraction of the target.
        unit_gradient: The root mean square of `|g|·|w|`. Only Adam with L2 decay needs it here.
        dimension: The number of weights. Only Adam with L2 decay needs it here.

    Returns:
        The steps from the change, for a run that was at its old equilibrium.

    Raises:
        OutsideTheory: If no law covers the optimizer and its settings.

    >>> from fastequiv import SGD
    >>> recovery_steps(SGD(lr=1e-3, momentum=0.9, weight_decay=1e-4), drop=10, within=0.05)
    1105635
    """
    drop, within = checks.number("drop", drop, DROP), checks.number("within", within, WITHIN)
    law = law_of(optimizer, unit_gradient, dimension)
    return steps_to_settle(law, Position(drop), 1.0, within)


@dataclass(frozen=True)
class Rescaling:
    """Factors on the weights and on the optimizer's state.

    Attributes:
        weights: The factor on the weights.
        momentum: The factor on SGD's buffer or Adam's first moment, which scale like the gradient.
        second_moment: The factor on Adam's second moment.
    """

    weights: float
    momentum: float
    second_moment: float


def rescaling(optimizer: Optimizer, drop: float) -> Rescaling:
    """What lands on the new equilibrium at once when the rate changes.

    Args:
        optimizer: SGD, AdamW or Adam, with weight decay.
        drop: The old rate over the new one. Below 1 it is a rise.

    Returns:
        The factors to apply to the weights and to the optimizer's state.

    Raises:
        OutsideTheory: If no law covers the optimizer and its settings.

    >>> from fastequiv import AdamW
    >>> rescaling(AdamW(), drop=4)
    Rescaling(weights=0.5, momentum=2.0, second_moment=4.0)
    """
    growth = checks.number("drop", drop, DROP) ** (1 / norm_power(optimizer))
    return Rescaling(1 / growth, growth, growth**2)


@dataclass(frozen=True)
class LinearScaling:
    """`k` small steps against one large step. Angles are in radians.

    Attributes:
        small_steps: The angle between the ends of `k` steps.
        large_step: The angle of one step at `k` times the batch and the rate.
        ratio: `small_steps / large_step`, which is 1 where the linear scaling rule holds.
    """

    small_steps: float
    large_step: float
    ratio: float


def linear_scaling(
    optimizer: Optimizer,
    k: int,
    *,
    unit_gradient: float | None = None,
    dimension: int | None = None,
) -> LinearScaling:
    """`k` steps of `optimizer` against the one step that the linear scaling rule puts in their
    place. Momentum lines the small steps up, so they turn further.

    Args:
        optimizer: The optimizer at the small batch.
        k: The whole factor on the batch size and the rate.
        unit_gradient: The root mean square of `|g|·|w|` at the small batch. Only Adam with L2 decay
            needs it here.
        dimension: The number of weights. Only Adam with L2 decay needs it here.

    Returns:
        Both angles and their ratio.

    Raises:
        OutsideTheory: If no law covers the optimizer and its settings.

    >>> from fastequiv import SGD
    >>> round(linear_scaling(SGD(lr=0.1, momentum=0.9, weight_decay=1e-4), 4).ratio, 3)
    1.877
    """
    k = checks.integer("k", k, 1, 10**6)
    small = law_of(optimizer, unit_gradient, dimension)
    check_shrink(optimizer, small, k)
    quieter = None if unit_gradient is None else unit_gradient / math.sqrt(k)
    large = law_of(optimizer.replace(lr=k * optimizer.arguments["lr"]), quieter, dimension)
    lags = np.arange(1, k)
    overlaps = small.overlap * float((k - lags) @ small.momentum ** (lags - 1))
    turned = small.angle * math.sqrt(k + 2 * overlaps)
    return LinearScaling(turned, large.angle, turned / large.angle)


def match_angle(
    reference: Optimizer,
    optimizer: Optimizer,
    vary: str = "weight_decay",
    *,
    unit_gradient: float | None = None,
    dimension: int | None = None,
) -> Optimizer:
    """Gives one optimizer the equilibrium angle of another.

    Args:
        reference: The optimizer whose angle is wanted.
        optimizer: The optimizer to change.
        vary: The setting to change: "weight_decay" or "lr".
        unit_gradient: The root mean square of `|g|·|w|`. Only Adam with L2 decay needs it here.
        dimension: The number of weights. Only Adam with L2 decay needs it here.

    Returns:
        A copy of `optimizer` with the new value.

    Raises:
        OutsideTheory: If no law covers one of the two, or the result.

    >>> from fastequiv import SGD, AdamW
    >>> match_angle(SGD(lr=0.1, momentum=0.9, weight_decay=1e-4), AdamW(lr=1e-3))
    AdamW(lr=0.001, weight_decay=0.1)
    """
    check_optimizer("reference", reference)
    check_optimizer("optimizer", optimizer)
    checks.choice("vary", vary, VARIED)
    wanted = law_of(reference, unit_gradient, dimension).angle
    if vary not in optimizer.arguments:
        norm_power(optimizer)
    trial = unchecked_law(optimizer.replace(**{vary: 1.0}), unit_gradient, dimension)
    exponent = 1 - trial.steepness if vary == "lr" else trial.steepness
    value = (wanted / trial.angle) ** (1 / exponent)
    matched = optimizer.replace(**{vary: float(f"{value:.13g}")})  # 0.1, not 0.09999999999999998
    law_of(matched, unit_gradient, dimension)
    return matched
