"""An optimizer's clock: in the form that it declares, or else from the definition."""

from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastequiv.checks import Floats, InputError, Integers
from fastequiv.optimizers import Optimizer
from fastequiv.optimizers.clock_forms import AsSGD, Fading, SumOfSteps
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
from fastequiv.predictors.clocks.stepped import Stepped, Tail
from fastequiv.predictors.clocks.summed import Straight, Summed
from fastequiv.predictors.clocks.user_rule import RuleClock
from fastequiv.predictors.clocks.watched import Settling

_TWIN = 1 - 2.0**-48  # a factor on the gradient that changes its last few bits


class Coordinates(NamedTuple):
    """What a clock may depend on, in order of gradient size; None where the user gave nothing.

    Attributes:
        gradient: The sizes.
        curvature: Each one's curvature.
        norm: That of the whole gradient. Without it, each size is a gradient by itself.
        whole: That gradient, signs and all.
        places: Where in it each size is.
    """

    gradient: Floats | None = None
    curvature: Floats | None = None
    norm: float | None = None
    whole: Floats | None = None
    places: Integers | None = None

    def sizes(self, optimizer: Optimizer) -> Floats:
        """The gradient sizes, or the one size if they are all equal."""
        if self.gradient is None:
            raise InputError(
                f"the clock of {optimizer.name} depends on the size of the gradient: "
                "give grad_norm and parameters, grad (in one coordinate), or a problem"
            )
        if self.gradient[-1] > self.gradient[0] * (1 + 1e-14):
            return self.gradient
        # Fifteen digits recover the decimal behind a product such as 0.001 * 3.
        return np.array([float(f"{self.gradient[0]:.15g}")])


class Clock(NamedTuple):
    """`spread(core.at(T))` is U after T steps: one value, or one for each coordinate."""

    core: Geometric | Summed | Stepped
    spread: Callable[[Any], Any] = np.atleast_1d
    factor: object = None  # names a `spread` that only multiplies, so that two can cancel
    twin: "Clock | None" = None  # at a slightly different gradient, if rounding may matter
    spread_slack: float = 0.0  # the relative error of a `spread` that was measured
    is_dense: bool = False  # its coordinates are a dense problem's own, and not the eigenvectors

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


def clock_of(optimizer: Optimizer, where: Callable[[], Coordinates], steady: bool) -> Clock | None:
    """The full clock, or else `T·lim(U/T)`, which is None where that limit is zero. Under a
    schedule its T is the factors' sum. `where` is called only if the clock needs it."""
    if optimizer.clip_norm:
        return _clipped_clock(optimizer, where(), steady)
    if optimizer.takes_vectors:
        return None if steady else _vector_clock(optimizer, where())
    return (_steady_clock if steady else _startup_clock)(optimizer, where)


def _clipped_clock(optimizer: Optimizer, where: Coordinates, steady: bool) -> Clock | None:
    """A constant gradient is clipped by the same factor at every step."""
    assert optimizer.clip_norm
    norm = where.sizes(optimizer) if where.norm is None else where.norm
    scale = np.minimum(1.0, optimizer.clip_norm / (norm + 1e-6))
    gradient, whole = (None if g is None else g * scale for g in (where.gradient, where.whole))
    clipped = where._replace(gradient=gradient, whole=whole)
    clock = clock_of(optimizer.replace(clip_norm=None), lambda: clipped, steady)
    return clock if clock is None or np.all(scale == 1) else _scaled(clock, scale)


def _scaled(clock: Clock, scale: Floats) -> Clock:
    only_multiplies = clock.factor or clock.spread is np.atleast_1d
    return clock._replace(
        spread=lambda time: clock.spread(time) * scale,
        factor=(clock.factor, scale.tobytes()) if only_multiplies else None,
        twin=clock.twin and _scaled(clock.twin, scale),
    )


def _vector_clock(optimizer: Optimizer, where: Coordinates) -> Clock:
    if (whole := where.whole) is None:
        raise InputError(
            f"the clock of {optimizer.name} depends on the whole gradient: give a problem"
        )

    def spread(time: Floats) -> Floats:
        return time[where.places]

    # One factor for all would hide what rounding does to a rule that ignores the gradient's scale.
    twin = Clock(Stepped(optimizer, whole * _TWIN ** (1 + np.arange(len(whole)) % 3)), spread)
    return Clock(Stepped(optimizer, whole), spread, twin=twin)


def _startup_clock(optimizer: Optimizer, where: Callable[[], Coordinates]) -> Clock:
    form = optimizer.startup_form(optimizer)
    if isinstance(form, AsSGD):
        return _as_sgd(form, optimizer, where, steady=False)
    grid = GradientGrid(where().sizes(optimizer), smooth=form is not None or _settles(optimizer))
    if form is not None:
        return Clock(_summed_core(form, optimizer, grid.nodes), grid.spread)
    twin = Clock(_stepped_core(optimizer, grid.nodes * _TWIN), grid.spread)
    return Clock(_stepped_core(optimizer, grid.nodes), grid.spread, twin=twin)


def _steady_clock(optimizer: Optimizer, where: Callable[[], Coordinates]) -> Clock | None:
    if form := optimizer.steady_form(optimizer):
        has_slope = not form.decay and _slope(form)
        return _as_sgd(form, optimizer, where, steady=True) if has_slope else None
    if optimizer.rule and optimizer.settings.get("weight_decay"):  # which stops x, coupled or not
        return None
    grid = GradientGrid(where().sizes(optimizer), smooth=_settles(optimizer))
    watched = Settling if optimizer.rule else RuleClock
    slopes = watched(optimizer.replace(schedule=None), grid.nodes).late_slope()
    if slopes is None:
        return None
    core, factors = scheduled(Geometric(Fraction(1)), optimizer), grid.spread(slopes)
    return Clock(core, lambda time: time * factors, spread_slack=Stepped.slack)


def _slope(form: AsSGD) -> Fraction:
    return momentum_core(form.lr, form.momentum, form.dampening, form.nesterov, True).slope


def _as_sgd(
    form: AsSGD, optimizer: Optimizer, where: Callable[[], Coordinates], steady: bool
) -> Clock:
    core = partial(linear_core, form, optimizer, steady)
    if form.power:
        if (curvature := where().curvature) is None:
            raise InputError("a preconditioned clock depends on the curvature: give a problem")
        factors = curvature**-form.power
        return Clock(core(1), lambda time: time * factors, ("power", form.power))
    if not form.adaptive:
        return Clock(core(1 if form.eps == 1 else 1 / typed(form.eps)))
    sizes = where().sizes(optimizer)
    if len(sizes) == 1:
        return Clock(core(1 / (typed(sizes[0]) + typed(form.eps))))
    factors = 1 / (sizes + form.eps)
    return Clock(core(1), lambda time: time * factors, ("eps", form.eps))


def _summed_core(
    form: SumOfSteps | Fading, optimizer: Optimizer, sizes: Floats
) -> Summed | Stepped:
    """Without decay, a schedule only multiplies each step."""
    if (last := ending(optimizer)) is None or last[1] == 0:
        return Stepped(optimizer, sizes, _still_tail(optimizer))
    end, factor = last
    if isinstance(form, Fading):
        late = optimizer.steady_form(optimizer)
        assert late
        slopes = float(factor * _slope(late)) / (late.adaptive * sizes + late.eps)
        return Stepped(optimizer, sizes, Tail(max(end, fading_steps(form.ratio)), Straight(slopes)))
    term = partial(form.term, optimizer, sizes[:, None])
    if optimizer.schedule is None:
        return Summed(term, form.bounded)
    gain = Summed(lambda steps: float(factor) * term(end + steps), form.bounded)
    return Stepped(optimizer, sizes, Tail(end, gain)) if end else gain


def _stepped_core(optimizer: Optimizer, sizes: Floats) -> Stepped:
    if _settles(optimizer):
        return Settling(optimizer, sizes)
    ceiling = optimizer.clock_ceiling(sizes)
    if ceiling is not None and np.isfinite(ceiling).all():
        return Stepped(optimizer, sizes, _still_tail(optimizer), ceiling)
    if optimizer.rule:
        return Stepped(optimizer, sizes, _still_tail(optimizer))
    return RuleClock(optimizer, sizes)


def _settles(optimizer: Optimizer) -> bool:
    """Whether it is a built-in rule whose slots never see x. Then U is smooth in the gradient."""
    return optimizer.rule is not None and not optimizer.decays_in_gradient


def _still_tail(optimizer: Optimizer) -> Tail | None:
    last = ending(optimizer)
    return Tail(last[0], STILL) if last and last[1] == 0 else None
