"""Each optimizer's equilibrium on the sphere, and how the norm moves towards it.

SGD follows Wan, Zhu, Zhang and Sun, "Spherical Motion Dynamics"; Adam and AdamW follow Kosson,
Messmer and Jaggi, "Rotational Equilibrium".
"""

import math
from dataclasses import dataclass
from typing import Any

from fastequiv import checks
from fastequiv.checks import InputError, Interval
from fastequiv.optimizers import SGD, Adam, AdamW, Optimizer, check_optimizer

SCALE = Interval(1e-30, 1e30)  # norms and gradients whose fourth powers fit a double
MAX_DIMENSION = 10**12
_MOST_SHRINK = 0.02  # of the norm in a step: what "much less than 1" is taken to mean
_LEAST_BETA2 = 0.9
_MOST_EPS = 0.02  # of a coordinate's gradient


class OutsideTheory(InputError):
    """Settings for which the formulas give no number. The message says why."""


@dataclass(frozen=True)
class Law:
    """An optimizer at equilibrium, and away from it.

    Away from it the state is the *level* `(|w|/norm)^power`. At `f` times the rate, the level
    settles at `f`, and the angle is `angle·f/level^steepness`.
    """

    angle: float
    norm: float | None  # None without the unit gradient (SGD) or the dimension (AdamW)
    shrink: float  # what decay takes off the norm in a step, before momentum multiplies it
    relaxation: float  # steps in which a small gap in the level falls by e
    power: int
    steepness: float
    momentum: float
    overlap: float  # the correlation of one step with the next

    def angle_at(self, factor: Any, level: Any) -> Any:
        return self.angle * factor / level**self.steepness

    def target_at(self, factor: Any) -> Any:
        return self.angle * factor ** (1 - self.steepness)

    def relaxation_at(self, factor: float) -> float:
        return float(self.relaxation / factor ** (2 - 2 * self.steepness))

    def relaxed(self, level: float, factor: float, steps: float) -> float:
        """The level after `steps` steps at `factor` times the rate."""
        start, time = level / factor, steps / self.relaxation_at(factor)
        if self.power != 3:
            return factor * (start * math.exp(-time) - math.expm1(-time))
        from scipy.optimize import brentq

        settled = math.copysign(1e-12, start - 1)  # logarithms, like what brentq looks for
        if abs(start - 1) < 1e-11 or self._time(start, math.exp(settled)) <= time:
            return factor
        first = self._clock(start)
        ends = math.log(start), settled
        if self._clock(math.exp(ends[0])) - first >= time:  # less time than rounding
            return level
        return factor * math.exp(brentq(lambda x: self._clock(math.exp(x)) - first - time, *ends))

    def steps_to_settle(self, level: float, factor: float, within: float) -> int:
        """The steps at `factor` times the rate that bring the angle `within` of its target."""
        start = level / factor
        if abs(start**-self.steepness - 1) <= within:
            return 0
        goal = (1 - math.copysign(within, start - 1)) ** (-1 / self.steepness)
        return max(1, round(self.relaxation_at(factor) * self._time(start, goal)))

    def _time(self, start: float, end: float) -> float:
        return self._clock(end) - self._clock(start)

    def _clock(self, level: float) -> float:
        """Time, in relaxations and up to a constant, on the way to level 1. The level obeys
        `y′ = 1 − y`, or for Adam with L2, whose decay is divided by the gradient, `(1 − y)·∛y`."""
        linear = -math.log(abs(1 - level))
        if self.power != 3:
            return linear
        u, root3 = math.cbrt(level), math.sqrt(3)
        return linear + 1.5 * math.log(u * u + u + 1) - root3 * math.atan((2 * u + 1) / root3)


def norm_power(optimizer: Optimizer) -> int:
    """The power of the equilibrium norm that is proportional to the rate."""
    check_optimizer("optimizer", optimizer)
    if not isinstance(optimizer, SGD | Adam | AdamW):
        raise OutsideTheory(f"the formulas cover SGD, Adam and AdamW, not {optimizer.name}")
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
    if isinstance(optimizer, Adam | AdamW):
        if optimizer.beta2 < _LEAST_BETA2:
            raise OutsideTheory(
                f"the formulas need a second moment that averages many gradients, with "
                f"beta2 >= {_LEAST_BETA2}, got {optimizer.beta2:g}"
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
        norm = math.sqrt(lr * dimension / (2 * decay)) if dimension else None
    elif unit_gradient and dimension:
        norm = math.cbrt(lr * unit_gradient * math.sqrt(dimension) / (2 * decay))
        shrink = (lr / norm) ** 2 * dimension / 2
    else:
        raise OutsideTheory(
            "Adam with L2 divides its decay by the gradient, so its angle is not set by the "
            "hyperparameters alone: give unit_gradient and dimension, or use AdamW"
        )
    angle = math.sqrt(2 * shrink * (1 - beta) / (1 + beta))
    return Law(angle, norm, shrink, 1 / (power * shrink), power, 1 / power, beta, beta)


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
