"""What an optimizer really does on a problem: its loss curve, and the steps that reach q."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from fastequiv import checks, engine
from fastequiv.checks import FRACTION, Floats, InputError, Interval
from fastequiv.counts import LAST_STEP
from fastequiv.endpoints import Endpoints
from fastequiv.engine import Batch, Method, RunOptions, check_reachable
from fastequiv.optimizers import Optimizer
from fastequiv.problems import Quadratic
from fastequiv.progress import shows_progress

MAX_CURVE = 10**9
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
    chosen = checks.integers("steps", steps, 0, LAST_STEP) if _is_many(steps) else None
    last = checks.integer("steps", steps, 0, MAX_CURVE) if chosen is None else int(chosen.max())
    options = RunOptions(last, True, method, batch_size, replicas, seed)
    options.check(problem, optimizer)
    ratios = engine.curve(Batch.of(problem, optimizer, options, _FINE_RATIO), chosen)
    if problem.least_ratio:
        ratios[ratios < problem.least_ratio] = np.nan
    return ratios


def _is_many(steps: object) -> bool:
    return isinstance(steps, list | tuple | range) or np.ndim(steps) > 0  # type: ignore[arg-type]


def loss_floor(
    problem: Quadratic, optimizer: Optimizer, *, batch_size: float | None = None
) -> float:
    """The loss ratio that SGD at a constant rate ends up at.

    Args:
        problem: The quadratic to run on.
        optimizer: SGD without a schedule or `ema`.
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
        raise InputError(f"loss_floor needs SGD without a schedule or ema, got {optimizer}")
    floor = engine.floor(Batch.of(problem, optimizer, options, _FINE_RATIO))
    problem.check_known(floor)
    return floor
