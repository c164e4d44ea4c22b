"""Learning-rate schedules. As in torch's `LambdaLR`, a schedule gives a factor on `lr`.

Update number `k`, counted from 0, uses `lr · factor(k)`. Every schedule here keeps its last value
after its end.

>>> cosine(6, warmup=2).factors(0, 8).round(2)
array([0.5 , 1.  , 1.  , 0.85, 0.5 , 0.15, 0.  , 0.  ])
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastequiv import checks
from fastequiv.checks import NON_NEGATIVE, UNIT, Floats, InputError

__all__ = ["Schedule", "cosine", "linear", "step", "warmup", "warmup_stable_decay"]

SHAPES = ("linear", "sqrt", "cosine")  # of a cooldown

_MAX_STEPS = 10**15


@dataclass(frozen=True)
class Schedule:
    """Factors on the rate. Made by the functions of this module, or from an array or function.

    Attributes:
        label: How it prints.
        shape: Gives the factors for an array of consecutive update numbers.
        end: The update from which the factor is constant; None if that is not known.
        identity: What tells it from another schedule with the same label, such as its function.
    """

    label: str
    shape: Callable[[Floats], Floats] = field(repr=False, compare=False)
    end: int | None
    identity: object = field(default=None, repr=False)

    def factors(self, begin: int, end: int) -> Floats:
        """The factors of some consecutive updates.

        Args:
            begin: The number of the first update, counted from 0.
            end: One more than the number of the last.

        Returns:
            An array of `end − begin` factors.
        """
        moving = end if self.end is None else min(end, max(begin, self.end) + 1)
        factors = np.empty(end - begin)
        if moving > begin:
            first = begin if self.end is None else min(begin, self.end)
            updates = np.arange(first, first + moving - begin, dtype=np.float64)
            factors[: moving - begin] = self.shape(updates)
            factors[moving - begin :] = factors[moving - begin - 1]
        return factors

    def held_from(self, update: int) -> "Schedule":
        """The same schedule, which keeps its factor from this update on.

        Args:
            update: The number of the last update whose factor may differ from the one before.

        Returns:
            The new schedule.
        """
        return replace(self, end=update if self.end is None else min(self.end, update))

    def __repr__(self) -> str:
        return self.label


ScheduleLike = Schedule | ArrayLike | Callable[[int], float]


def warmup(steps: int) -> Schedule:
    """Rises in equal parts to 1, and stays there.

    Args:
        steps: The updates that the rise takes. Update number `steps − 1` has the factor 1.

    Returns:
        The schedule, for an optimizer's `schedule=`.
    """
    steps = _length("steps", steps, 1)
    return Schedule(f"warmup({steps})", partial(_rise, steps), steps)


def linear(steps: int, final: float = 0.0, warmup: int = 0) -> Schedule:
    """Falls in a line from 1 to `final`.

    Args:
        steps: The update at which it reaches `final`. This includes the warm-up.
        final: The last factor, from 0 to 1.
        warmup: The first updates, over which the factor rises in equal parts to 1.

    Returns:
        The schedule, for an optimizer's `schedule=`.
    """
    return _falling("linear", "linear", steps, final, warmup)


def cosine(steps: int, final: float = 0.0, warmup: int = 0) -> Schedule:
    """Falls along half a cosine from 1 to `final`.

    Args:
        steps: The update at which it reaches `final`. This includes the warm-up.
        final: The last factor, from 0 to 1.
        warmup: The first updates, over which the factor rises in equal parts to 1.

    Returns:
        The schedule, for an optimizer's `schedule=`.
    """
    return _falling("cosine", "cosine", steps, final, warmup)


def warmup_stable_decay(
    steps: int, warmup: int, decay: int, final: float = 0.0, shape: str = "linear"
) -> Schedule:
    """Warms up, holds 1, and cools down to `final`.

    Args:
        steps: The length of all three parts together.
        warmup: The first updates, over which the factor rises in equal parts to 1.
        decay: The last updates, over which it falls.
        final: The last factor, from 0 to 1.
        shape: How it falls: "linear", "cosine", or "sqrt" for 1 − √ of the part that has gone.

    Returns:
        The schedule, for an optimizer's `schedule=`.
    """
    checks.choice("shape", shape, SHAPES)
    return _falling("warmup_stable_decay", shape, steps, final, warmup, decay)


def step(milestones: Sequence[int], gamma: float = 0.1, warmup: int = 0) -> Schedule:
    """Multiplies the rate by `gamma` at each milestone, like torch's `MultiStepLR`.

    Args:
        milestones: The numbers of the first updates at each new rate, counted from 0.
        gamma: The factor at each milestone.
        warmup: The first updates, over which the factor rises in equal parts to 1.

    Returns:
        The schedule, for an optimizer's `schedule=`.
    """
    drops = np.sort(checks.integers("milestones", milestones, 0, _MAX_STEPS))
    gamma = checks.number("gamma", gamma, NON_NEGATIVE)
    warmup = _length("warmup", warmup, 0)
    with np.errstate(over="ignore"):
        levels = checks.numbers("the factors", gamma ** np.arange(len(drops) + 1), NON_NEGATIVE)
    shown_warmup = f", warmup={warmup}" if warmup else ""
    label = f"step({drops.tolist()}, gamma={gamma}{shown_warmup})"
    return Schedule(label, partial(_stairs, drops, levels, warmup), max(int(drops[-1]), warmup))


NAMED: dict[str, Callable[..., Schedule]] = {
    make.__name__: make for make in (warmup, step, linear, cosine, warmup_stable_decay)
}


def as_schedule(schedule: ScheduleLike) -> Schedule:
    if isinstance(schedule, Schedule):
        return schedule
    if isinstance(schedule, str):
        return parse(schedule)
    if callable(schedule):
        label = getattr(schedule, "__name__", type(schedule).__name__)
        _call(schedule, np.zeros(1))
        return Schedule(label, partial(_call, schedule), None, schedule)
    table = checks.numbers("schedule", schedule, NON_NEGATIVE)
    label = str(table.tolist()) if len(table) <= 6 else f"[{len(table):,} factors]"
    return Schedule(label, partial(_look_up, table), len(table) - 1, table.tobytes())


def parse(text: str) -> Schedule:
    """A schedule as it prints, such as `cosine(1000, warmup=100)` or `[1, 0.1]`."""
    import ast

    checks.ungrouped("schedule", text)
    try:
        tree = ast.parse(text.strip(), mode="eval").body
        if isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name):
            make = NAMED[checks.choice("schedule", tree.func.id, NAMED)]
            named = {str(item.arg): ast.literal_eval(item.value) for item in tree.keywords}
            return make(*map(ast.literal_eval, tree.args), **named)
        return as_schedule(checks.numbers("schedule", ast.literal_eval(tree), NON_NEGATIVE))
    except InputError:
        raise
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        reason = f": {error}" if isinstance(error, TypeError) else ""
        raise InputError(
            f"schedule must be a list of factors or a call of {', '.join(NAMED)}, such as "
            f"cosine(1000, warmup=100), got {checks.shown(text)}{reason}"
        ) from None


def _length(name: str, value: Any, least: int, most: int = _MAX_STEPS) -> int:
    return checks.integer(name, value, least, most)


def _falling(
    name: str, shape: str, steps: int, final: float, warmup: int, decay: int | None = None
) -> Schedule:
    steps = _length("steps", steps, 1)
    warmup = _length("warmup", warmup, 0, steps - 1)
    final = checks.number("final", final, UNIT)
    arguments = [str(steps)]
    if warmup or decay is not None:
        arguments.append(f"warmup={warmup}")
    if decay is None:
        decay = steps - warmup
    else:
        decay = _length("decay", decay, 1, steps - warmup)
        arguments.append(f"decay={decay}")
    if final:
        arguments.append(f"final={final}")
    if shape not in (name, "linear"):
        arguments.append(f"shape={shape!r}")
    label = f"{name}({', '.join(arguments)})"
    fall = partial(_fall, shape == "cosine", steps, decay, final, warmup, rooted=shape == "sqrt")
    return Schedule(label, fall, steps)


def _rise(warmup: int, updates: Floats) -> Floats:
    return np.minimum((updates + 1) / warmup, 1.0)


def _fall(
    curved: bool,
    end: int,
    decay: int,
    final: float,
    warmup: int,
    updates: Floats,
    rooted: bool = False,
) -> Floats:
    left = np.clip((end - updates) / decay, 0.0, 1.0)
    if curved:
        left = np.sin(left * (np.pi / 2)) ** 2
    elif rooted:
        left = 1 - np.sqrt(1 - left)
    factors = final + (1 - final) * left
    return factors * _rise(warmup, updates) if updates[0] < warmup else factors


def _stairs(drops: checks.Integers, levels: Floats, warmup: int, updates: Floats) -> Floats:
    return levels[np.searchsorted(drops, updates, side="right")] * _rise(max(warmup, 1), updates)


def _look_up(table: Floats, updates: Floats) -> Floats:
    return table[np.minimum(updates.astype(np.int64), len(table) - 1)]


def _call(function: Callable[[int], float], updates: Floats) -> Floats:
    begin = int(updates[0])
    factors = [function(update) for update in range(begin, begin + len(updates))]
    try:
        return checks.numbers("schedule", factors, NON_NEGATIVE)
    except InputError:
        for update, factor in enumerate(factors, begin):
            checks.number(f"schedule({update})", factor, NON_NEGATIVE)
        raise
