"""How fast an optimizer moves a network along, over a thousand or so spans of steps."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from fastequiv.checks import Floats, InputError, Integers
from fastequiv.optimizers import SGD, Adam, Optimizer
from fastequiv.optimizers.base import RATE
from fastequiv.predictors.clocks.catalogue import Coordinates, clock_of
from fastequiv.predictors.clocks.reaching import Undecided
from fastequiv.predictors.clocks.stepped import MOST_STEPS
from fastequiv.schedules import Schedule

LONGEST_SCHEDULE = MOST_STEPS

_GROWTH = 1.02  # from one knot to the next
_RATE_CHANGE = 0.01  # within a span
_LOW_RATE = 0.05  # of the peak; below it, a change counts by its size and not by its ratio
_MOST_CHANGES = 2000
_JUMP = 10  # changes in one step, after which the knots start close together again
_AFTER_JUMP = np.unique((1.3 ** np.arange(40)).astype(np.int64))
_MOST_JUMPS = 30
_SCANNED = 1 << 20  # blocks of a schedule's factors


@dataclass(frozen=True)
class Pace:
    """A run, cut where its rate has changed by a hundredth or its steps have grown by 2%."""

    knots: Integers  # from 0
    moves: Floats  # the clock's gain in each span; if `normalised`, times the gradient's size
    normalised: bool  # whether a step's length hardly depends on the gradient's size
    decay: float  # decoupled
    averaged: float  # the steps by which `ema` lags

    @property
    def lengths(self) -> Floats:
        return np.diff(self.knots).astype(np.float64)

    def angular_moves(self, start_square: float) -> Floats:
        """The moves over the weights' size, which is 1 at the start. Their mean square follows
        `n ← (1 − rate·decay)²·n + rate²`."""
        shrinking = 2 * self.decay * self.moves
        growth = self.moves**2 / self.lengths * -np.expm1(-shrinking - 1e-9) / (shrinking + 1e-9)
        squares = recurrence(np.exp(-shrinking), growth / start_square, start=1.0)
        sizes: Floats = (np.sqrt(squares[:-1]) + np.sqrt(squares[1:]) + 1e-100) / 2
        return self.moves / sizes


def pace_of(optimizer: Optimizer, horizon: int, grad: float | None) -> Pace:
    """Without `grad`, the gradient is taken to be far above `eps`."""
    schedule, settings, size = optimizer.rate_schedule, optimizer.settings, grad or 1.0
    changes = np.zeros(0, np.int64) if schedule is None else _changes(schedule, horizon)
    is_function = schedule is not None and schedule.end is None
    knots = _knots(changes, horizon, is_function)
    if schedule and is_function:
        optimizer = optimizer.replace(schedule=schedule.held_from(max(horizon - 1, 0)))
    normalised = is_normalised(optimizer, grad)
    moves = np.diff(_clock(optimizer, knots, size)).clip(0) * (size if normalised else 1)
    decays_apart = optimizer.rule is None or not optimizer.decays_in_gradient
    decay = settings.get("weight_decay", 0.0) if decays_apart else 0.0
    averaged = optimizer.ema / (1 - optimizer.ema)
    return Pace(knots, moves, normalised, decay, averaged)


def is_normalised(optimizer: Optimizer, grad: float | None) -> bool:
    """Whether the length of its steps hardly depends on the gradient's size."""
    if isinstance(optimizer, SGD):
        return False
    steady, steps, size = optimizer.replace(schedule=None), np.array([100]), grad or 1.0
    return bool(_clock(steady, steps, size / 2) > 1.5 * _clock(steady, steps, size))


def peak_rate(optimizer: Optimizer, horizon: int) -> float:
    """A user's function is only followed up to the horizon."""
    lr, schedule = optimizer.settings["lr"], optimizer.rate_schedule
    if schedule is None:
        return lr
    reach = horizon if schedule.end is not None else defined_until(schedule, horizon)
    top = float(sampled(schedule, reach)[0].max())
    return max(lr * top, RATE.low)


def defined_until(schedule: Schedule, horizon: int) -> int:
    """How many updates a user's function gives a factor for, up to the horizon."""

    def fails(update: int) -> bool:
        try:
            schedule.factors(update, update + 1)
        except (ValueError, LookupError, ArithmeticError):
            return True
        return False

    return bisect_left(range(horizon), True, lo=1, key=fails)


def sampled(schedule: Schedule, horizon: int) -> tuple[Floats, int]:
    """A million factors at most, up to its end or else the horizon, and the steps between them."""
    end = max(horizon - 1, 0) if schedule.end is None else schedule.end
    if end > LONGEST_SCHEDULE:
        raise InputError(
            f"a forecast follows a schedule for at most {LONGEST_SCHEDULE:,} steps, "
            f"and {schedule} would need {end:,}"
        )
    stride = end // _SCANNED + 1
    block = stride * (1 << 14)
    blocks = (schedule.factors(at, min(at + block, end + 1)) for at in range(0, end + 1, block))
    return np.concatenate([factors[::stride].copy() for factors in blocks]), stride


def recurrence(keep: Floats, add: Floats, start: float = 0.0) -> Floats:
    """`v ← keep·v + add` down the rows, with `start` as a first row. Doubling the reach of each
    row takes ten passes for a thousand."""
    keep = np.concatenate([np.zeros_like(keep[:1]), keep])
    values = np.concatenate([np.full_like(add[:1], start), add])
    reach = 1
    while reach < len(values):
        values[reach:] += keep[reach:] * values[:-reach]
        keep[reach:] = keep[reach:] * keep[:-reach]
        reach *= 2
    return values


def _clock(optimizer: Optimizer, steps: Integers, size: float) -> Floats:
    """A clock's gradient is constant, so decay would turn it back and clipping always bind."""
    settings = optimizer.settings
    if optimizer.takes_vectors:  # it has no clock without a problem; its rate sets its pace
        optimizer = Adam(settings["lr"], schedule=optimizer.schedule)
    bare = {name: 0.0 for name in ("weight_decay", "ema") if optimizer.settings.get(name)}
    where = Coordinates(np.array([size]))
    clock = clock_of(optimizer.replace(clip_norm=None, **bare), lambda: where, steady=False)
    assert clock
    try:
        return np.array([clock.at(step)[0] for step in steps.tolist()], np.float64)
    except Undecided as reason:
        raise InputError(str(reason)) from None


def _knots(changes: Integers, horizon: int, open_ended: bool) -> Integers:
    """A longer horizon only adds to them, so a forecast does not depend on what else is asked."""
    count = int(np.log(max(horizon, 1)) / np.log(_GROWTH)) + 2
    knots = np.union1d(np.append(0, _GROWTH ** np.arange(count)).astype(np.int64), changes)
    if open_ended:  # a user's function need not be defined any further
        return np.append(knots[knots < max(horizon, 1)], max(horizon, 1))
    return knots[: max(int(np.searchsorted(knots, horizon)), 1) + 1]


def _changes(schedule: Schedule, horizon: int) -> Integers:
    """The steps at which to cut a schedule."""
    factors, stride = sampled(schedule, horizon)
    changes = np.abs(np.diff(np.log(factors + _LOW_RATE * factors.max() + 1e-300)))
    changes /= max(_RATE_CHANGE, changes.sum() / _MOST_CHANGES)
    cuts = np.flatnonzero(np.diff(np.floor(np.cumsum(changes)), prepend=0)) + 1
    jumps = np.flatnonzero(changes > _JUMP)[-_MOST_JUMPS:] + 1
    after = (stride * jumps[:, None] + _AFTER_JUMP).ravel()
    return np.concatenate([stride * cuts, after, [schedule.end or 0]])
