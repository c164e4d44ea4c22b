"""Clocks of the form `AsSGD`, before their divisor: one number for every gradient."""

import cmath
import math
from fractions import Fraction
from functools import lru_cache

import numpy as np

from fastequiv.checks import Floats
from fastequiv.optimizers import SGD, Optimizer
from fastequiv.optimizers.clock_forms import AsSGD
from fastequiv.predictors.clocks.geometric import Geometric, typed
from fastequiv.predictors.clocks.stepped import Stepped, Tail

_E_FOLDS = 60  # after which a transient is far below rounding
STILL = Geometric(Fraction(0))


def ending(optimizer: Optimizer) -> tuple[int, Fraction] | None:
    """The step from which the factor on the rate is known to be constant, and that factor."""
    schedule = optimizer.rate_schedule
    if schedule is None:
        return 0, Fraction(1)
    if schedule.end is None:
        return None
    [factor] = schedule.factors(schedule.end, schedule.end + 1)
    short = float(f"{factor:.12g}")  # the decimal behind a power such as 0.1 ** 5
    return schedule.end, typed(short if math.isclose(short, factor, rel_tol=4e-15) else factor)


def fading_steps(ratio: float) -> int:
    """The steps after which nothing is left of `ratio^t`, for a ratio in [0, 1)."""
    return math.ceil(_E_FOLDS / (1 - ratio))


@lru_cache(maxsize=1 << 16)
def momentum_core(
    lr: float, momentum: float, dampening: float, nesterov: float, steady: bool
) -> Geometric:
    """The clock without decay or schedule, or only its slope."""
    exact = AsSGD(typed(lr), typed(momentum), typed(dampening), bool(nesterov))
    slope, lag = exact.slope_and_lag()
    return Geometric(slope) if steady else Geometric(slope, lag, exact.momentum)


def linear_core(
    form: AsSGD, optimizer: Optimizer, steady: bool, scale: Fraction | int
) -> Geometric | Stepped:
    """The form's clock under the optimizer's schedule, with `scale` in place of its divisor."""
    if form.decay == 0:
        core = momentum_core(form.lr, form.momentum, form.dampening, form.nesterov, steady)
        return scheduled(core.scaled(scale), optimizer)
    sgd = SGD(
        form.lr,
        form.momentum,
        form.dampening,
        form.decay,
        form.nesterov,
        schedule=optimizer.schedule,
    )
    tail = _decaying_tail(sgd, scale)
    if tail and tail.start == 0 and isinstance(tail.gain, Geometric):
        return tail.gain
    return Stepped(sgd, np.ones(1), tail, scale=float(scale))


def scheduled(core: Geometric, optimizer: Optimizer) -> Geometric | Stepped:
    """A clock without decay, with each of its steps multiplied by the optimizer's schedule."""
    return core if optimizer.schedule is None else _Weighted(core, optimizer)


def _decaying_tail(sgd: SGD, scale: Fraction | int) -> Tail | None:
    """At a constant rate, U's distance from `1/decay` is a sum of two powers. The tail begins once
    only a slow, positive one is left. There is none if they grow."""
    if (last := ending(sgd)) is None:
        return None
    end, factor = last
    decay, momentum = typed(sgd.weight_decay) / scale, sgd.momentum
    pull = typed(sgd.lr) * factor * typed(sgd.weight_decay)
    if pull == 0:
        return Tail(end, STILL)
    if momentum == 0 and pull < 1:
        return Tail(end, Geometric(Fraction(0), -1 / decay, 1 - pull), decay)
    # One minus each ratio solves y² − total·y + product = 0.
    product = float(pull) * sgd.gain
    total = 1 - momentum + product * (1 + momentum if sgd.nesterov else 1)
    fast = (total + cmath.sqrt(total * total - 4 * product)) / 2
    slow = product / fast
    if not abs(1 - fast) < 1:
        return None
    start = end + fading_steps(abs(1 - fast))
    if slow.imag or not 0 < slow.real < 1:
        return Tail(start, STILL)
    return Tail(start, Geometric(Fraction(0), -1 / decay, 1 - Fraction(slow.real)), decay)


class _Weighted(Stepped):
    """Adds up the steps without loss, since a small final rate magnifies any error in their sum."""

    slack = 2e-15

    def __init__(self, core: Geometric, optimizer: Optimizer) -> None:
        self.core, tail = core, None
        if last := ending(optimizer):
            end, factor = last
            lag = core.lag * Fraction(float(core.power(end)))
            tail = Tail(end, Geometric(core.slope, lag, core.ratio).scaled(factor))
        super().__init__(optimizer, np.ones(1), tail)

    def _restart(self) -> None:
        super()._restart()
        self._sum = self._lost = 0.0

    def _stretch(self, factors: Floats | None, steps: int) -> Floats:
        assert factors is not None
        terms = factors * self.core.gains(np.arange(self._step, self._step + steps))
        sums = np.cumsum(np.append(self._sum, terms))
        added = np.diff(sums)
        # What each addition rounded away, by Knuth's two-sum.
        lost = self._lost + np.cumsum((sums[:-1] - (sums[1:] - added)) + (terms - added))
        self._sum, self._lost = sums[-1], lost[-1]
        return (sums[1:] + lost)[:, None]  # type: ignore[no-any-return]
