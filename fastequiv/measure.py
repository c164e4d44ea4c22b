"""What an optimizer really does on a problem: its losses, its iterates, and its steps to q."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from fastequiv import checks, engine
from fastequiv.checks import FRACTION, Floats, InputError, Integers, Interval
from fastequiv.counts import LAST_STEP
from fastequiv.endpoints import Endpoints
from fastequiv.engine import Batch, Method, RunOptions, check_reachable
from fastequiv.optimizers import Optimizer
from fastequiv.problems import Dense, Quadratic
from fastequiv.problems.dense import MAX_DENSE
from fastequiv.progress import shows_progress

MAX_CURVE = 10**9
MAX_TRAJECTORY = 10**8  # numbers
_FINE_RATIO = np.array([1e-12])  # stands for q where none is asked


class _Options(TypedDict, total=False):
    max_steps: int | None
    sustained: bool
    method: Method
    batch_size: float | None
    replicas: int
    seed: int


@overload
def steps_to(
    problem: Quadratic,
    optimizer: Optimizer,
    q: float | None = None,
    *,
    target: float | None = None,
    **options: Unpack[_Options],
) -> Endpoints: ...
@overload
def steps_to(
    problem: Quadratic,
    optimizer: Optimizer,
    q: Sequence[float] | Floats | None = None,
    *,
    target: Sequence[float] | Floats | None = None,
    **options: Unpack[_Options],
) -> list[Endpoints]: ...
@shows_progress("steps")
def steps_to(
    problem: Quadratic,
    optimizer: Optimizer,
    q: ArrayLike | None = None,
    *,
    target: ArrayLike | None = None,
    max_steps: int | None = None,
    sustained: bool = True,
    method: Method = "auto",
    batch_size: float | None = None,
    replicas: int = 32,
    seed: int = 0,
) -> Endpoints | list[Endpoints]:
    """The steps that bring the loss down to the fraction `q` of its start, or to `target` itself.

    Args:
        problem: The quadratic to run on.
        optimizer: The optimizer to run.
        q: A fraction of the initial loss, or a sequence of them.
        target: A loss or a sequence of losses, instead of `q`.
        max_steps: The horizon through which both endpoints are judged. Without it, SGD at a
            constant rate is answered for all time, and any other optimizer stops at its first
            crossing.
        sustained: False makes every optimizer stop at its first crossing.
        method: "step" steps every coordinate and "skip" skips ahead. "auto" takes the fastest way
            to the same answer.
        batch_size: The number of examples in a gradient, for a problem with noise. The loss is
            then the expected loss: exact for SGD, and otherwise sampled.
        replicas: The number of runs to average, where noise is sampled.
        seed: The seed of sampled noise.

    Returns:
        The endpoints and their status, or a list of them for a sequence.

    >>> import fastequiv as fe
    >>> result = fe.steps_to(fe.Quadratic(0.5), fe.SGD(lr=0.1, momentum=0.9), q=0.01)
    >>> result.first, result.sustained
    (7, 44)
    """
    options = RunOptions(max_steps, sustained, method, batch_size, replicas, seed)
    options.check(problem, optimizer)
    batch = Batch.of(problem, optimizer, options, fractions_for(problem, q, target))
    outcomes = engine.answer(batch)
    results = [outcomes.row(index, batch) for index in range(len(batch))]
    return results if np.ndim(q if target is None else target) else results[0]  # type: ignore[arg-type]


def fractions_for(problem: Quadratic, q: ArrayLike | None, target: ArrayLike | None) -> Floats:
    if (q is None) == (target is None):
        raise InputError("give either q, a fraction of the initial loss, or target, a loss")
    if target is None:
        fractions = checks.numbers("q", q, FRACTION)
    else:
        loss = problem.initial_loss
        fractions = checks.numbers("target", target, Interval(0, loss, "()")) / loss
    check_reachable(fractions, problem.initial_loss)
    if problem.least_ratio:
        problem.check_known(fractions.min())
    return fractions


@shows_progress("steps")
def loss_curve(
    problem: Quadratic,
    optimizer: Optimizer,
    steps: int | ArrayLike,
    *,
    method: Method = "auto",
    batch_size: float | None = None,
    replicas: int = 32,
    seed: int = 0,
) -> Floats:
    """The loss over the initial loss, as the run goes on.

    Args:
        problem: The quadratic to run on.
        optimizer: The optimizer to run.
        steps: The last of the steps 0, 1, 2, ..., or a sequence of steps. SGD at a constant rate
            jumps to those without visiting the rest.
        method: As in `steps_to`.
        batch_size: As in `steps_to`.
        replicas: The number of runs to average, where noise is sampled.
        seed: The seed of sampled noise.

    Returns:
        The ratio at each step. For a fitted problem it is NaN below what the log shows.

    >>> import fastequiv as fe
    >>> fe.loss_curve(fe.Quadratic(1.0), fe.SGD(lr=0.5), steps=3)
    array([1.      , 0.25    , 0.0625  , 0.015625])
    >>> fe.loss_curve(fe.Quadratic(1e-9), fe.SGD(lr=0.5), steps=[10**9]).round(6)
    array([0.367879])
    """
    chosen, last = chosen_steps(steps, MAX_CURVE)
    options = RunOptions(last, True, method, batch_size, replicas, seed)
    options.check(problem, optimizer)
    ratios = engine.curve(Batch.of(problem, optimizer, options, _FINE_RATIO), chosen)
    if problem.least_ratio:
        ratios[ratios < problem.least_ratio] = np.nan
    return ratios


@shows_progress("steps")
def trajectory(
    problem: Quadratic,
    optimizer: Optimizer,
    steps: int | ArrayLike,
    *,
    measured: bool = False,
    batch_size: float | None = None,
    seed: int = 0,
) -> Floats:
    """The iterates of a run, in the problem's own coordinates.

    Args:
        problem: The quadratic to run on.
        optimizer: The optimizer to run.
        steps: The last of the steps 0, 1, 2, ..., or a sequence of steps. SGD at a constant rate
            jumps to those without visiting the rest.
        measured: Gives the point at which the loss is measured, where `ema` or a rule's `loss_at`
            makes that differ from the weights.
        batch_size: The number of examples in a gradient, for a problem with noise. The result is
            then one sampled run.
        seed: The seed of that noise.

    Returns:
        A row for each step, and a column for each of the problem's coordinates or entries.

    Raises:
        ValueError: If that would be more than 10⁸ numbers.

    >>> import fastequiv as fe
    >>> fe.trajectory(fe.Quadratic([1, 0.5]), fe.SGD(lr=0.5), steps=2)
    array([[1.    , 1.    ],
           [0.5   , 0.75  ],
           [0.25  , 0.5625]])
    """
    chosen, last = chosen_steps(steps, LAST_STEP)
    measured = checks.flag("measured", measured)
    method: Method = "auto" if batch_size is None else "step"
    options = RunOptions(last, True, method, batch_size, replicas=2, seed=seed)
    options.check(problem, optimizer)
    own = _coordinates_to_trace(problem, batch_size)
    rows = last + 1 if chosen is None else len(chosen)
    if rows * own.size > MAX_TRAJECTORY:
        raise InputError(
            f"steps times coordinates must be at most {MAX_TRAJECTORY:,}, got {rows:,} times "
            f"{own.size:,}; give a sequence of fewer steps"
        )
    ordered, places = np.arange(rows), slice(None)
    if chosen is not None:
        ordered, places = np.unique(chosen, return_inverse=True)  # type: ignore[assignment]
    points, later = np.empty((len(ordered), own.size)), int(ordered[0] == 0)
    points[:later] = own.x0
    if last:
        run = Batch.of(problem, optimizer, options, _FINE_RATIO)
        errors = engine.iterates(run, ordered[later:], measured)
        with np.errstate(over="ignore", invalid="ignore"):
            if problem.dense and not run.problems.dense:
                errors = problem.dense.from_eigenbasis(errors)
            np.add(errors, own.optimum, out=points[later:])
    return points[places]


def _coordinates_to_trace(problem: Quadratic, batch_size: float | None) -> Dense | Quadratic:
    if problem.lost_size:
        raise InputError(
            f"a trajectory needs a dense problem of at most {MAX_DENSE:,} coordinates, "
            f"got {problem.lost_size:,}"
        )
    if batch_size is not None and problem.multiplicity is not None:
        raise InputError(
            "under noise each coordinate takes its own path, so a trajectory needs a problem "
            "without multiplicity; problem.rotated(block=1) writes the coordinates out"
        )
    return problem.dense or problem


def chosen_steps(
    steps: int | ArrayLike, longest_curve: int, latest: int = LAST_STEP
) -> tuple[Integers | None, int]:
    """The steps of a sequence, or None for all of 0, 1, 2, ..., and the last one."""
    if isinstance(steps, list | tuple | range) or np.ndim(steps) > 0:
        chosen = checks.integers("steps", steps, 0, latest)
        return chosen, int(chosen.max())
    return None, checks.integer("steps", steps, 0, longest_curve)


def loss_floor(
    problem: Quadratic, optimizer: Optimizer, *, batch_size: float | None = None
) -> float:
    """The loss ratio that SGD at a constant rate ends up at.

    Args:
        problem: The quadratic to run on.
        optimizer: SGD without a schedule, `ema` or `clip_norm`.
        batch_size: The number of examples in a gradient, for a problem with noise.

    Returns:
        The ratio, which is infinite if the run diverges.

    >>> import fastequiv as fe
    >>> round(fe.loss_floor(fe.Quadratic(1.0, noise=1.0), fe.SGD(lr=0.1), batch_size=4), 6)
    0.013158
    """
    options = RunOptions(batch_size=batch_size)
    options.check(problem, optimizer)
    if not optimizer.linear:
        raise InputError(
            f"loss_floor needs SGD without a schedule, ema or clip_norm, got {optimizer}"
        )
    floor = engine.floor(Batch.of(problem, optimizer, options, _FINE_RATIO))
    problem.check_known(floor)
    return floor
