"""What an optimizer really does on a problem: its loss curve, and the steps that reach q."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from fastequiv import checks
from fastequiv.checks import FRACTION, Floats, InputError, Integers, Interval
from fastequiv.endpoints import ENDPOINTS, Endpoints, Status
from fastequiv.engine import skipping, stepping
from fastequiv.counts import FOREVER
from fastequiv.engine.native import settings_of
from fastequiv.engine.outcomes import STATUSES
from fastequiv.engine.options import Method, RunOptions, check_reachable, questions_for
from fastequiv.engine.route import Solution, solve
from fastequiv.engine.problem_batch import stack_for
from fastequiv.optimizers import Optimizer
from fastequiv.problems import Quadratic
from fastequiv.progress import shows_progress

MAX_CURVE = 10**9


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

    A sequence of either gives a list of results. With `max_steps`, both endpoints are judged
    through that step. Without it, SGD at a constant rate is answered for all time, and any other
    optimizer stops at its first crossing, as `sustained=False` makes every optimizer do. `method`
    can force "step" or "skip". With `batch_size`, the loss is the expected loss under the
    problem's noise: exact for SGD, and otherwise the mean of `replicas` runs drawn from `seed`.

    >>> import fastequiv as fe
    >>> result = fe.steps_to(fe.Quadratic(0.5), fe.SGD(lr=0.1, momentum=0.9), q=0.01)
    >>> result.first, result.sustained
    (7, 44)
    """
    options = RunOptions(max_steps, sustained, method, batch_size, replicas, seed)
    options.check(problem, optimizer)
    results = endpoints_for(problem, optimizer, options, fractions_for(problem, q, target))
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


def endpoints_for(
    problem: Quadratic, optimizer: Optimizer, options: RunOptions, q: Floats
) -> list[Endpoints]:
    solution = solve(stack_for(problem, optimizer), optimizer, options, q)
    return [_endpoints(solution, index, float(q[index]), options) for index in range(len(q))]


def _step(value: Any) -> int | None:
    return None if value < 0 else int(value)


def _endpoints(solution: Solution, index: int, q: float, options: RunOptions) -> Endpoints:
    first, sustained, through, floor, code, *flags = solution.outcomes[index].item()
    status, horizon = STATUSES[code], options.max_steps
    if status is Status.NOT_REACHED and through != FOREVER:
        horizon = through
    intervals = {}
    if solution.intervals is not None:
        ends = solution.intervals[index]
        judged = ENDPOINTS if options.sustained and options.max_steps is not None else ENDPOINTS[:1]
        intervals = {
            f"{end}_interval": (_step(ends[end][0]), _step(ends[end][1])) for end in judged
        }
    return Endpoints(
        q=q,
        first=_step(first),
        sustained=_step(sustained),
        status=status,
        horizon=horizon,
        first_sensitive=flags[0],
        sustained_sensitive=flags[1],
        still_crossing=flags[2],
        floor_is_lower_bound=flags[3],
        floor=floor if status is Status.NEVER else None,
        **intervals,
    )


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
    """The loss over the initial loss after 0, 1, ..., `steps` steps, or at a sequence of steps.

    SGD at a constant rate jumps to chosen steps without visiting the rest. The other arguments
    are those of `steps_to`.

    >>> import fastequiv as fe
    >>> fe.loss_curve(fe.Quadratic(1.0), fe.SGD(lr=0.5), steps=3)
    array([1.      , 0.25    , 0.0625  , 0.015625])
    >>> fe.loss_curve(fe.Quadratic(1e-9), fe.SGD(lr=0.5), steps=[10**9]).round(6)
    array([0.367879])
    """
    chosen = checks.integers("steps", steps, 0, skipping.LAST_STEP) if _is_many(steps) else None
    last = checks.integer("steps", steps, 0, MAX_CURVE) if chosen is None else int(chosen.max())
    options = RunOptions(last, True, method, batch_size, replicas, seed)
    options.check(problem, optimizer)
    ratios = _curve(problem, optimizer, options, last, chosen)
    if problem.least_ratio:
        ratios[ratios < problem.least_ratio] = np.nan
    return ratios


def _curve(
    problem: Quadratic, optimizer: Optimizer, options: RunOptions, last: int, chosen: Integers | None
) -> Floats:
    stack, method = stack_for(problem, optimizer), options.method
    count = last + 1 if chosen is None else len(chosen)
    if options.skips(optimizer) and (method == "skip" or _jumps_pay(options, stack.size, last, count)):
        question = questions_for(settings_of(optimizer), np.array([0.5]), options.noise_scale)
        return skipping.ratios_at(stack, question, np.arange(count) if chosen is None else chosen)
    if chosen is None:
        return stepping.curve(stack, optimizer, options, last)
    ordered, places = np.unique(chosen, return_inverse=True)
    return stepping.curve(stack, optimizer, options, ordered)[places]


def _is_many(steps: object) -> bool:
    return isinstance(steps, list | tuple | range) or np.ndim(steps) > 0  # type: ignore[arg-type]


def _jumps_pay(options: RunOptions, size: int, last: int, count: int) -> bool:
    """Rough costs in nanoseconds. Stepping noise needs Numba, which has to be loaded first."""
    jumping = 15 * size + count * 30 * min(max(size, 8), 4000)
    if options.batch_size is not None:
        return jumping < 5e8 + last * max(size, 16)
    return jumping < last * max(size, 100) / 20


def loss_floor(
    problem: Quadratic, optimizer: Optimizer, *, batch_size: float | None = None
) -> float:
    """The loss ratio that SGD at a constant rate ends up at; infinite if it diverges.

    >>> import fastequiv as fe
    >>> round(fe.loss_floor(fe.Quadratic(1.0, noise=1.0), fe.SGD(lr=0.1), batch_size=4), 6)
    0.013158
    """
    options = RunOptions(batch_size=batch_size)
    options.check(problem, optimizer)
    if not optimizer.linear:
        raise InputError(f"loss_floor needs SGD without a schedule or ema, got {optimizer}")
    question = questions_for(settings_of(optimizer), np.array([1e-12]), options.noise_scale)
    start = np.zeros(1, np.int64)
    floor = float(skipping.outlooks(stack_for(problem, optimizer), question, start)["floor"][0])
    problem.check_known(floor)
    return floor
