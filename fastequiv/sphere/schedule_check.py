"""Whether a schedule leaves the norm time to follow it."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from fastequiv import checks, threads
from fastequiv.checks import Floats, InputError, Integers, Interval
from fastequiv.display import Table, Tabular, count
from fastequiv.optimizers import Optimizer
from fastequiv.progress import shows_progress
from fastequiv.sphere.laws import Law, check_shrink, law_of
from fastequiv.sphere.relaxation import Position, angle_at, relaxed, steps_to_settle, target_at
from fastequiv.sphere.stages import factors_of, stage_edges
from fastequiv.sphere.theory import WITHIN

MAX_STEPS = 5 * 10**7
_START = Interval(1e-3, 1e3)
_SLICE = 1 << 18  # factors between looks at Ctrl-C
_PIECES = 2000
_STILL = 1e-15  # a factor below this moves nothing


@dataclass(frozen=True)
class Stage:
    """A stretch of a schedule in which the rate is held, rises or falls.

    Attributes:
        begin: The number of its first update.
        end: One more than the number of its last.
        first_lr: The rate of its first update.
        last_lr: The rate of its last.
        target: The equilibrium angle at `last_lr`, in radians.
        angle: The angle of its last update.
        error: `angle / target − 1`; None at a rate of zero.
        reached: Whether the error is within the tolerance.
        steps_needed: The steps from `begin` to come within the tolerance; None if the rate moves or
            is zero.
    """

    begin: int
    end: int
    first_lr: float
    last_lr: float
    target: float
    angle: float
    error: float | None
    reached: bool
    steps_needed: int | None

    def cells(self) -> tuple[str, ...]:
        """The stage as a row of its check's table.

        Returns:
            The text of each cell.
        """
        rate = f"{self.first_lr:.3g}"
        if self.last_lr != self.first_lr:
            rate += f" to {self.last_lr:.3g}"
        return (
            f"{self.begin:,} to {self.end:,}",
            rate,
            f"{self.target:.3g}",
            f"{self.angle:.3g}",
            "-" if self.error is None else f"{round(self.error, 3) + 0.0:+.1%}",
            "-" if self.error is None else "yes" if self.reached else "no",
            count(self.steps_needed),
        )


@dataclass(frozen=True, repr=False, eq=False)
class ScheduleCheck(Tabular):
    """What `check_schedule` found.

    Attributes:
        optimizer: The optimizer, with its schedule.
        within: The tolerance, as a fraction of the target.
        start: The initial norm over the equilibrium norm at `lr`.
        stages: The schedule's stages, in order.
        step: The numbers of some updates, for the two curves.
        target: The equilibrium angle at the rate of each of those, in radians.
        angle: The angle that each is predicted to turn.
    """

    optimizer: Optimizer
    within: float
    start: float
    stages: tuple[Stage, ...]
    step: Integers
    target: Floats
    angle: Floats

    def table(self) -> Table:
        header = ("steps", "lr", "target", "angle", "off by", "reached", "steps needed")
        times = "" if self.start == 1 else f"{self.start:g} times "
        notes = (
            f"Angles are at each stage's end; reached means within {100 * self.within:g}%.",
            f"The norm is taken to start at {times}its equilibrium for the full rate.",
        )
        return Table(str(self.optimizer), header, [stage.cells() for stage in self.stages], notes)

    def to_dict(self) -> dict[str, Any]:
        """The result as a dict.

        Returns:
            `within`, `start`, and `stages` as a list of dicts.
        """
        stages = [dict(vars(stage)) for stage in self.stages]
        return {"within": self.within, "start": self.start, "stages": stages}


@shows_progress("steps")
def check_schedule(
    optimizer: Optimizer,
    steps: int,
    within: float = 0.05,
    *,
    start: float = 1.0,
    unit_gradient: float | None = None,
    dimension: int | None = None,
) -> ScheduleCheck:
    """Follows the norm through a schedule of any shape, to see whether the angle keeps up.

    Args:
        optimizer: SGD, AdamW or Adam, with weight decay and the schedule.
        steps: The length of the run.
        within: How near the angle must come to count as reached, as a fraction of its target.
        start: The initial norm over the equilibrium norm at `lr`.
        unit_gradient: The root mean square of `|g|·|w|`. Only Adam with L2 decay needs it here.
        dimension: The number of weights. Only Adam with L2 decay needs it here.

    Returns:
        How far the angle is from its target at the end of each stage, and both as curves.

    Raises:
        OutsideTheory: If no law covers the optimizer and its settings.
    """
    law = law_of(optimizer, unit_gradient, dimension)
    steps = checks.integer("steps", steps, 1, MAX_STEPS)
    within, start = checks.number("within", within, WITHIN), checks.number("start", start, _START)
    factors = np.empty(steps)
    for begin in range(0, steps, _SLICE):
        threads.checkpoint(begin, steps)
        factors[begin : begin + _SLICE] = factors_of(optimizer, begin, min(begin + _SLICE, steps))
    if factors.max() < _STILL:
        raise InputError(f"the schedule keeps the rate at zero for all {steps:,} steps")
    check_shrink(optimizer, law, float(factors.max()))

    edges = stage_edges(factors)
    step = _chosen_steps(edges)
    positions = _positions(law, factors, step, Position(start**law.power))
    target = target_at(law, factors[step])
    angle = angle_at(law, factors[step], Position(*np.transpose(positions)))

    def stage(begin: int, end: int) -> Stage:
        first, last = np.searchsorted(step, [begin, end - 1])
        own, lr = factors[begin:end], optimizer.arguments["lr"]
        error = float(angle[last] / target[last] - 1) if own[-1] >= _STILL else None
        needed = None
        if error is not None and own.min() == own.max():
            needed = steps_to_settle(law, positions[first], float(own[0]), within)
        reached = error is not None and abs(error) <= within
        figures = map(float, (lr * own[0], lr * own[-1], target[last], angle[last]))
        return Stage(begin, end, *figures, error, reached, needed)  # type: ignore[call-arg, arg-type]

    stages = tuple(stage(begin, end) for begin, end in pairwise(edges.tolist()))
    return ScheduleCheck(optimizer, within, start, stages, step, target, angle)


def _chosen_steps(edges: Integers) -> Integers:
    """Each stage's ends, and more steps between: evenly, and closer where a stage begins or ends,
    since the angle moves fastest there."""
    parts = [np.linspace(0, edges[-1] - 1, _PIECES)]
    for begin, end in pairwise(edges):
        offsets = np.geomspace(1, end - begin, 100).round()
        parts += [begin - 1 + offsets, end - offsets]
    return np.unique(np.concatenate(parts).astype(np.int64))


def _positions(law: Law, factors: Floats, step: Integers, start: Position) -> list[Position]:
    """Where the run stands before each chosen step."""
    positions = [start]
    for begin, end in pairwise(step.tolist()):
        piece = factors[begin:end]
        means = float(piece.mean()), float(np.square(piece).mean())
        positions.append(relaxed(law, positions[-1], *means, end - begin))
    return positions
