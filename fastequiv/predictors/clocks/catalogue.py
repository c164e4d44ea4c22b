"""Which clock each optimizer has."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from fastequiv.checks import Floats, InputError
from fastequiv.optimizers import SGD, Adagrad, Adam, AdamW, Optimizer, RMSprop
from fastequiv.optimizers.signs import Lion, SignDescent
from fastequiv.optimizers.user_rule import RuleOptimizer
from fastequiv.predictors.clocks.geometric import Geometric, typed
from fastequiv.predictors.clocks.gradients import GradientGrid
from fastequiv.predictors.clocks.linear import (
    STILL,
    ending,
    fading_steps,
    linear_core,
    momentum_core,
    scheduled,
)
from fastequiv.predictors.clocks.stepped import MOST_STEPS, Stepped, Tail
from fastequiv.predictors.clocks.summed import TERMS, Straight, Summed
from fastequiv.predictors.clocks.user_rule import RuleClock

_TWIN = 1 - 2.0**-48  # a factor on the gradient that changes its last few bits
_FACTORS_AT_ONCE = 1 << 17


@dataclass(frozen=True)
class Coordinates:
    """What a clock may depend on, in order of gradient size; None where the user gave nothing."""

    gradient: Floats | None = None
    curvature: Floats | None = None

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
    twin: "Clock | None" = None  # at a slightly different gradient, if rounding may matter
    spread_slack: float = 0.0  # the relative error of a `spread` that was measured

    @property
    def slack(self) -> float:
        return max(self.core.slack, self.spread_slack)

    @property
    def uniform(self) -> bool:
        return len(self.at(0)) == 1

    def at(self, steps: int) -> Floats:
        return self.spread(self.core.at(steps))  # type: ignore[no-any-return]

    def chaotic_from(self, horizon: int) -> Floats:
        """The step at which rounding takes over each of the core's values, if by `horizon`."""
        if self.twin and isinstance(self.core, Stepped) and isinstance(self.twin.core, Stepped):
            return self.core.parting_steps(self.twin.core, horizon)
        return np.full(1, np.inf)


def startup_clock(optimizer: Optimizer, where: Coordinates) -> Clock:
    if isinstance(optimizer, SGD):
        return _preconditioned(linear_core(optimizer), optimizer, where)
    sizes = where.sizes(optimizer)
    if isinstance(optimizer, RuleOptimizer):
        return _twinned(partial(_rule_core, optimizer), GradientGrid(sizes, smooth=False))
    if not isinstance(optimizer, Adam | AdamW | RMSprop | Adagrad):
        return _twinned(partial(Stepped, optimizer), GradientGrid(sizes, smooth=False))
    if optimizer.weight_decay and not getattr(optimizer, "decoupled_weight_decay", False):
        return _twinned(partial(_coupled_core, optimizer), GradientGrid(sizes, smooth=False))
    if isinstance(optimizer, Adam | AdamW):  # bias correction leaves the gradient and its square
        sgd = SGD(optimizer.lr, weight_decay=optimizer.weight_decay, schedule=optimizer.schedule)
        return _over_gradient(partial(linear_core, sgd), optimizer.eps, sizes)
    grid = GradientGrid(sizes, smooth=True)
    if isinstance(optimizer, RMSprop) and optimizer.centered:  # its variance sinks into rounding
        return _twinned(partial(Stepped, optimizer, tail=_still_tail(optimizer)), grid)
    return Clock(_summed_core(optimizer, grid.nodes), grid.spread)


def steady_clock(optimizer: Optimizer, where: Coordinates) -> Clock | None:
    """`T·lim(U/T)`, or None where that limit is zero. Under a schedule, the factors' sum is T."""

    def core(slope: Fraction, scale: Fraction = Fraction(1)) -> Geometric | Stepped:
        return scheduled(Geometric(slope).scaled(scale), optimizer)

    if isinstance(optimizer, RuleOptimizer):
        grid = GradientGrid(where.sizes(optimizer), smooth=False)
        slopes = RuleClock(optimizer.replace(schedule=None), grid.nodes).late_slope()
        if slopes is None:
            return None
        factors = grid.spread(slopes)
        return Clock(core(Fraction(1)), lambda time: time * factors, spread_slack=Stepped.slack)
    if isinstance(optimizer, Adagrad) or optimizer.arguments["weight_decay"] > 0:
        return None
    if isinstance(optimizer, SGD):
        slope = momentum_core(optimizer).slope
        return _preconditioned(core(slope), optimizer, where) if slope else None
    arguments = optimizer.arguments
    slope = typed(arguments["lr"]) / (1 - typed(arguments.get("momentum", 0)))
    if arguments.get("centered"):  # the variance of a constant gradient is zero
        return Clock(core(slope / typed(arguments["eps"]))) if arguments["eps"] else None
    return _over_gradient(partial(core, slope), arguments["eps"], where.sizes(optimizer))


def _summed_core(optimizer: RMSprop | Adagrad, sizes: Floats) -> Summed | Stepped:
    """Without decay, a schedule only multiplies each step."""
    if (last := ending(optimizer)) is None or last[1] == 0:
        return Stepped(optimizer, sizes, _still_tail(optimizer))
    end, factor = last
    if isinstance(optimizer, RMSprop) and optimizer.momentum:
        start = max(end, fading_steps(max(optimizer.alpha, optimizer.momentum)))
        rate = factor * typed(optimizer.lr) / (1 - typed(optimizer.momentum))
        return Stepped(
            optimizer, sizes, Tail(start, Straight(float(rate) / (sizes + optimizer.eps)))
        )
    settings = optimizer.arguments | {"lr": optimizer.lr * float(factor)}
    term = partial(TERMS[optimizer.rule], settings, sizes[:, None])
    gain = Summed(lambda steps: term(end + steps), bounded=settings.get("lr_decay", 0) > 0)
    return Stepped(optimizer, sizes, Tail(end, gain)) if end else gain


def _still_tail(optimizer: Optimizer) -> Tail | None:
    last = ending(optimizer)
    return Tail(last[0], STILL) if last and last[1] == 0 else None


def _coupled_core(optimizer: Adam | AdamW | RMSprop | Adagrad, sizes: Floats) -> Stepped:
    """Decay in the gradient turns it around at `U = 1/decay`, so U can only overshoot that."""
    rest, stride = 1 / optimizer.weight_decay, optimizer.lr * _largest_factor(optimizer) / sizes
    if isinstance(optimizer, Adagrad):  # its divisor is at least G, so only a first step overshoots
        ceiling = np.maximum(rest, stride)
    else:
        with np.errstate(invalid="ignore"):
            ceiling = rest + stride * _coasting(optimizer)
    known = np.isfinite(ceiling).all()
    return Stepped(optimizer, sizes, _still_tail(optimizer), ceiling if known else None)


def _rule_core(optimizer: RuleOptimizer, sizes: Floats) -> Stepped:
    """A step of fixed length cannot take x past `1/decay`, unless the decay itself overshoots."""
    decay = optimizer.arguments.get("weight_decay", 0)
    decays = optimizer.definition in (Lion, SignDescent) and decay > 0
    if decays and optimizer.lr * _largest_factor(optimizer) * decay <= 1:
        return Stepped(optimizer, sizes, _still_tail(optimizer), 1 / (decay * sizes))
    return RuleClock(optimizer, sizes)


def _coasting(optimizer: Adam | AdamW | RMSprop) -> float:
    """The farthest that x can go, in rates, from the last gradient that drives it on."""
    if isinstance(optimizer, RMSprop):
        longest_step = math.inf if optimizer.centered else 1 / math.sqrt(1 - optimizer.alpha)
        return longest_step / (1 - optimizer.momentum) ** 2
    beta1, beta2 = optimizer.betas
    if beta1 >= math.sqrt(beta2):
        return math.inf
    # Cauchy-Schwarz bounds a step, and each one after the turn has at most `fading` of that bound.
    fading = beta1 / math.sqrt(beta2)
    longest_step = max(1, (1 - beta1) / math.sqrt(1 - beta2)) / math.sqrt(1 - fading**2)
    return longest_step / (1 - fading)


def _largest_factor(optimizer: Optimizer) -> float:
    schedule = optimizer.rate_schedule
    if schedule is None:
        return 1.0
    if schedule.end is None or schedule.end > MOST_STEPS:
        return math.inf
    begins = range(0, schedule.end + 1, _FACTORS_AT_ONCE)
    return max(float(schedule.factors(at, at + _FACTORS_AT_ONCE).max()) for at in begins)


def _twinned(core_at: Callable[[Floats], Stepped], grid: GradientGrid) -> Clock:
    twin = Clock(core_at(grid.nodes * _TWIN), grid.spread)
    return Clock(core_at(grid.nodes), grid.spread, twin=twin)


def _preconditioned(core: Geometric | Stepped, sgd: SGD, where: Coordinates) -> Clock:
    if not sgd.preconditioner:
        return Clock(core)
    if where.curvature is None:
        raise InputError("a preconditioned clock depends on the curvature: give a problem")
    factors = where.curvature**-sgd.preconditioner
    return Clock(core, lambda time: time * factors, ("power", sgd.preconditioner))


def _over_gradient(
    scaled_core: Callable[[Fraction], Geometric | Stepped], eps: float, sizes: Floats
) -> Clock:
    if len(sizes) == 1:
        return Clock(scaled_core(1 / (typed(sizes[0]) + typed(eps))))
    factors = 1 / (sizes + eps)
    return Clock(scaled_core(Fraction(1)), lambda time: time * factors, ("eps", eps))
