"""Each optimizer's equilibrium on the sphere, and the assumptions behind it.

SGD follows Wan, Zhu, Zhang and Sun, "Spherical Motion Dynamics"; Adam and AdamW follow Kosson,
Messmer and Jaggi, "Rotational Equilibrium".
"""

import math
from dataclasses import dataclass

from fastequiv import checks
from fastequiv.checks import InputError, Interval
from fastequiv.optimizers import SGD, Adam, AdamW, Optimizer, check_optimizer

SCALE = Interval(1e-30, 1e30)  # norms and gradients whose fourth powers fit a double
MAX_DIMENSION = 10**12
_MOST_SHRINK = 0.02  # of the norm in a step: what "much less than 1" is taken to mean
_MOST_RELAXATION = 1e15
_BETA2 = Interval(0.9, 0.999999)
_MOST_EPS = 0.02  # of a coordinate's gradient


class OutsideTheory(InputError):
    """Settings for which the formulas give no number. The message says why."""


@dataclass(frozen=True)
class Law:
    angle: float
    norm: float | None  # None without the unit gradient (SGD) or the dimension (AdamW)
    shrink: float  # what decay takes off the norm in a step, before momentum multiplies it
    relaxation: float  # steps in which a small departure of the norm falls by e
    power: int  # the power of the norm that is proportional to the rate
    steepness: float  # off equilibrium, the angle goes as norm^(−power·steepness)
    momentum: float
    overlap: float  # the correlation of one step with the next
    delay: float = 0.0  # the steps that Adam's second moment averages over

    def relaxation_at(self, factor: float) -> float:
        return float(self.relaxation / factor ** (2 - 2 * self.steepness))


def norm_power(optimizer: Optimizer) -> int:
    """The power of the equilibrium norm that is proportional to the rate."""
    check_optimizer("optimizer", optimizer)
    if not isinstance(optimizer, SGD | Adam | AdamW):
        raise OutsideTheory(f"the formulas cover SGD, Adam and AdamW, not {optimizer.name}")
    if optimizer.clip_norm:
        raise OutsideTheory(f"the formulas do not cover clip_norm, got {optimizer}")
    if optimizer.weight_decay == 0:
        raise OutsideTheory(
            "with weight_decay=0 there is no equilibrium: the norm only grows, "
            "and the angle falls towards zero"
        )
    if isinstance(optimizer, SGD):
        if optimizer.preconditioner:
            raise OutsideTheory("a preconditioner needs a curvature, which the sphere lacks")
        if optimizer.momentum and optimizer.dampening == 1:
            raise OutsideTheory("with dampening=1 only the first gradient is ever used")
        return 4
    if optimizer.amsgrad:
        raise OutsideTheory(
            "amsgrad never forgets its largest gradient, so the angle depends on the run's history"
        )
    return 2 if optimizer.decoupled_weight_decay else 3


def law_of(
    optimizer: Optimizer, unit_gradient: float | None = None, dimension: int | None = None
) -> Law:
    """The law at `lr`, whatever the schedule, if its assumptions hold."""
    law = unchecked_law(optimizer, unit_gradient, dimension)
    check_shrink(optimizer, law)
    if law.relaxation > _MOST_RELAXATION:
        raise OutsideTheory(f"no run reaches an equilibrium {law.relaxation:.3g} steps away")
    if isinstance(optimizer, Adam | AdamW):
        if optimizer.beta2 not in _BETA2:
            raise OutsideTheory(
                "the formulas need a second moment that averages many gradients and then forgets "
                f"them, with beta2 in {_BETA2}, got {optimizer.beta2}"
            )
        if unit_gradient and dimension and law.norm:
            gradient = unit_gradient / (law.norm * math.sqrt(dimension))
            if optimizer.eps > _MOST_EPS * gradient:
                raise OutsideTheory(
                    f"the formulas need eps far below a coordinate's gradient, {gradient:.3g}, "
                    f"got eps={optimizer.eps:g}"
                )
    return law


def check_shrink(optimizer: Optimizer, law: Law, factor: float = 1.0) -> None:
    """Refuses a rate, `factor` times `lr`, at which the norm moves as fast as the momentum."""
    mu = law.momentum
    limit = min(_MOST_SHRINK, (1 - math.sqrt(mu)) ** 2 if law.power == 4 else (1 - mu) / 10)
    shrink = law.shrink * law.relaxation / law.relaxation_at(factor)
    if shrink >= limit:
        raise OutsideTheory(
            f"the formulas need decay to take less than {limit:.3g} of the norm a step at momentum "
            f"{mu:g}, but at lr={optimizer.arguments['lr'] * factor:g} it takes {shrink:.3g}: "
            "lower lr or weight_decay, or simulate"
        )


def unchecked_law(optimizer: Optimizer, unit_gradient: float | None, dimension: int | None) -> Law:
    """The formulas, however large the step."""
    power = norm_power(optimizer)
    if unit_gradient is not None:
        unit_gradient = checks.number("unit_gradient", unit_gradient, SCALE)
    if dimension is not None:
        dimension = checks.integer("dimension", dimension, 2, MAX_DIMENSION)
    assert isinstance(optimizer, SGD | Adam | AdamW)
    checks.number("weight_decay", optimizer.weight_decay, Interval(1e-100, 1e50))
    if isinstance(optimizer, SGD):
        return _sgd_law(optimizer, unit_gradient)
    lr, decay, beta = optimizer.lr, optimizer.weight_decay, optimizer.beta1
    if power == 2:
        shrink = lr * decay
        # Decay also acts while the momentum pays a gradient out. Under 1%, the usual form stands.
        overtaken = shrink * beta / (1 - beta)
        squared = lr / (2 * decay * (1 + overtaken if overtaken > 0.01 else 1))
        norm = math.sqrt(squared * dimension) if dimension else None
    elif unit_gradient and dimension:
        norm = math.cbrt(lr * unit_gradient * math.sqrt(dimension) / (2 * decay))
        shrink = (lr / norm) ** 2 * dimension / 2
    else:
        raise OutsideTheory(
            "Adam with L2 divides its decay by the gradient, so its angle is not set by the "
            "hyperparameters alone: give unit_gradient and dimension, or use AdamW"
        )
    angle = math.sqrt(2 * shrink * (1 - beta) / (1 + beta))
    delay = 1 / (1 - optimizer.beta2)
    return Law(angle, norm, shrink, 1 / (power * shrink), power, 1 / power, beta, beta, delay)


def _sgd_law(sgd: SGD, unit_gradient: float | None) -> Law:
    mu, decay = sgd.momentum, sgd.weight_decay
    lr = sgd.lr * (1 - sgd.dampening) if mu else sgd.lr
    shrink, variance, overlap = lr * decay, 1.0, mu
    if sgd.nesterov:  # the same gradients in all, but more of each comes at once
        variance = 1 + 2 * mu - 2 * mu**3
        overlap = mu**2 * (1 + mu - mu**2) / variance
    norm = None
    if unit_gradient and (balance := 2 - shrink / (1 + mu)) > 0:
        norm = math.sqrt(unit_gradient) * (lr / (decay * (1 - mu) * balance)) ** 0.25
    angle = math.sqrt(2 * shrink * variance / (1 + mu))
    return Law(angle, norm, shrink, (1 - mu) / (4 * shrink), 4, 0.5, mu, overlap)
