"""Which clock each optimizer has."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from fastequiv.checks import Floats, InputError
from fastequiv.clocks.geometric import Geometric, momentum_terms, typed
from fastequiv.clocks.gradients import GradientGrid, RoughGrid
from fastequiv.clocks.stepped import Stepped
from fastequiv.clocks.summed import TERMS, Summed
from fastequiv.engine.stepping import is_built_in
from fastequiv.optimizers import SGD, Adagrad, Adam, AdamW, Optimizer


@dataclass(frozen=True)
class Coordinates:
    """What a clock may depend on, in order of gradient size; None where the user gave nothing."""

    gradient: Floats | None = None
    curvature: Floats | None = None
    rough: bool = False  # whether an estimate will do, where the exact clock is costly

    def sizes(self, optimizer: Optimizer) -> Floats:
        """The gradient sizes, or the one size if they are all equal."""
        if self.gradient is None:
            raise InputError(
                f"the clock of {optimizer.name} depends on the size of the gradient: "
                "give grad, or a problem"
            )
        if self.gradient[-1] > self.gradient[0] * (1 + 1e-14):
            return self.gradient
        # Fifteen digits recover the decimal behind a product such as 0.001 * 3.
        return np.array([float(f"{self.gradient[0]:.15g}")])


@dataclass(frozen=True)
class Clock:
    """`spread(core.at(T))` is U after T steps: one value, or one for each coordinate."""

    core: Geometric | Summed | Stepped
    spread: Callable[[Any], Any] = np.atleast_1d
    factor: object = None  # names a `spread` that only multiplies, so that two can cancel
    rough: bool = False

    def at(self, steps: int) -> Floats:
        return self.spread(self.core.at(steps))  # type: ignore[no-any-return]


def startup_clock(optimizer: Optimizer, where: Coordinates) -> Clock:
    constant = optimizer.schedule is None
    if isinstance(optimizer, SGD):
        return _preconditioned(_sgd_core(optimizer), optimizer, where)
    decay = optimizer.arguments.get("weight_decay", 0)
    coupled = decay > 0 and not getattr(optimizer, "decoupled_weight_decay", False)
    sizes = where.sizes(optimizer)
    closed = constant and not coupled
    if closed and isinstance(optimizer, Adam | AdamW) and (core := _decaying(optimizer.lr, decay)):
        return _over_gradient(core, optimizer.eps, sizes)
    smooth = is_built_in(optimizer) and not coupled
    if where.rough and not smooth and RoughGrid.pays_for(sizes):
        few = RoughGrid(sizes)
        return Clock(Stepped(optimizer, few.nodes), few.spread, rough=True)
    grid = GradientGrid(sizes, smooth)
    arguments = optimizer.arguments
    plain = closed and smooth and not arguments.get("momentum") and not arguments.get("centered")
    if plain and optimizer.rule in TERMS:
        term = partial(TERMS[optimizer.rule], arguments, grid.nodes[:, None])
        return Clock(Summed(term), grid.spread)
    return Clock(Stepped(optimizer, grid.nodes), grid.spread)


def steady_clock(optimizer: Optimizer, where: Coordinates) -> Clock | None:
    """`T·lim(U/T)`, or None where that limit is zero. Under a schedule, the factors' sum is T."""

    def core(slope: Fraction) -> Geometric | Stepped:
        if optimizer.schedule is None:
            return Geometric(slope)
        return Stepped(SGD(float(slope), schedule=optimizer.schedule), np.ones(1))

    if not is_built_in(optimizer):
        grid = GradientGrid(where.sizes(optimizer), smooth=False)
        slopes = Stepped(optimizer.replace(schedule=None), grid.nodes).late_slope()
        if slopes is None:
            return None
        # The measured slopes are rounded, so an exact tie needs a little room.
        return Clock(core(Fraction(1)), lambda time: time * grid.spread(slopes) * (1 + 1e-11))
    if isinstance(optimizer, Adagrad) or optimizer.arguments["weight_decay"] > 0:
        return None
    if isinstance(optimizer, SGD):
        slope = _momentum_core(optimizer).slope
        return _preconditioned(core(slope), optimizer, where) if slope else None
    arguments = optimizer.arguments
    slope = typed(arguments["lr"]) / (1 - typed(arguments.get("momentum", 0)))
    if arguments.get("centered"):  # the variance of a constant gradient is zero
        return Clock(core(slope / typed(arguments["eps"]))) if arguments["eps"] else None
    return _over_gradient(core(slope), arguments["eps"], where.sizes(optimizer))


def _momentum_core(sgd: SGD) -> Geometric:
    momentum = typed(sgd.momentum)
    terms = momentum_terms(typed(sgd.lr), momentum, typed(sgd.dampening), sgd.nesterov)
    return Geometric(*terms, momentum)


def _decaying(lr: float, decay: float) -> Geometric | None:
    """`lr·Σ (1 − lr·decay)^k`, as long as it only rises."""
    if decay == 0:
        return Geometric(typed(lr))
    ratio = 1 - typed(lr) * typed(decay)
    return Geometric(Fraction(0), -1 / typed(decay), ratio) if ratio > 0 else None


def _sgd_core(sgd: SGD) -> Geometric | Stepped:
    core = None
    if sgd.schedule is None and sgd.weight_decay == 0:
        core = _momentum_core(sgd)
    elif sgd.schedule is None and sgd.momentum == 0:
        core = _decaying(sgd.lr, sgd.weight_decay)
    return core or Stepped(sgd, np.ones(1))


def _preconditioned(core: Geometric | Stepped, sgd: SGD, where: Coordinates) -> Clock:
    if not sgd.preconditioner:
        return Clock(core)
    if where.curvature is None:
        raise InputError("a preconditioned clock depends on the curvature: give a problem")
    factors = where.curvature**-sgd.preconditioner
    return Clock(core, lambda time: time * factors, ("power", sgd.preconditioner))


def _over_gradient(core: Geometric | Stepped, eps: float, sizes: Floats) -> Clock:
    if len(sizes) == 1 and isinstance(core, Geometric):
        return Clock(core.scaled(1 / (typed(sizes[0]) + typed(eps))))
    factors = 1 / (sizes + eps)
    return Clock(core, lambda time: time * factors, ("eps", eps))
