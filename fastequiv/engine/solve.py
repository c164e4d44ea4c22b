"""Routes questions to the cheapest kernel that can answer them, and reads the marks it leaves."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastequiv.checks import Floats
from fastequiv.endpoints import Status
from fastequiv.engine import lanes, skipping, stepping
from fastequiv.engine.native import FOREVER, SETTINGS, Records, settings_of
from fastequiv.engine.plan import Plan, most_steps, questions_for
from fastequiv.engine.stack import Stack
from fastequiv.optimizers import Optimizer

STATUSES = tuple(Status)

# A step count that is missing is -1, and `status` indexes STATUSES.
OUTCOME = np.dtype(
    [
        *((name, np.int64) for name in ("first", "sustained", "through")),
        ("floor", np.float64),
        ("status", np.int8),
        *((name, np.bool_) for name in ("first_sensitive", "sustained_sensitive")),
    ]
)


@dataclass(frozen=True)
class Solution:
    outcomes: Records
    bounds: tuple[Records, Records] | None = None  # from the 95% band around sampled noise


def batches(optimizer: Optimizer, plan: Plan, size: int) -> bool:
    """Whether `solve_batch` takes this kind of run, with no Python work for each."""
    return plan.skips(optimizer) or (
        stepping.is_built_in(optimizer)
        and optimizer.rule != "sgd"
        and size <= lanes.LARGEST
        and (optimizer.schedule, optimizer.ema, plan.batch_size) == (None, 0, None)
    )


def solve_batch(stack: Stack, like: Optimizer, plan: Plan, questions: Records) -> Records:
    """Outcomes for optimizers that differ from `like` only in the questions' settings."""
    horizon, sustained = plan.horizon(like, stack.size), plan.judges_sustained(like)
    if like.linear:
        marks = skipping.search(stack, questions, horizon, sustained)
    else:
        marks = lanes.run_lanes(stack, questions, min(horizon, most_steps(stack.size)), sustained)
    return _judged(marks, questions, horizon, sustained)


def solve(stack: Stack, optimizer: Optimizer, plan: Plan, q: Floats) -> Solution:
    """One optimizer on one problem, down to each q."""
    built_in = stepping.is_built_in(optimizer)
    settings = settings_of(optimizer) if built_in else np.zeros(1, SETTINGS)
    questions = questions_for(settings, q, plan.noise_scale)
    horizon, sustained = plan.horizon(optimizer, stack.size), plan.judges_sustained(optimizer)
    if optimizer.linear:
        all_marks = [_solve_linear(stack, optimizer, plan, questions)]
    elif batches(optimizer, plan, stack.size) and len(q) <= lanes.LARGEST:
        return Solution(solve_batch(stack, optimizer, plan, questions))
    else:
        all_marks = stepping.watch(stack, optimizer, plan, questions)
    outcomes, *bounds = (_judged(marks, questions, horizon, sustained) for marks in all_marks)
    return Solution(outcomes, (bounds[0], bounds[1]) if bounds else None)


def prefers_stepping(stack: Stack, optimizer: Optimizer, plan: Plan, horizon: int) -> bool:
    """Compressing a spectrum costs about 200 steps, and searching one that decay toward a distant
    origin keeps from being compressed costs about 10,000."""
    if plan.method != "auto" or plan.batch_size is not None:
        return plan.method == "step"
    incompressible = stack.optimum is not None and getattr(optimizer, "weight_decay", 0) > 0
    return stack.size > 4096 and horizon <= (10_000 if incompressible else 200)


def _solve_linear(stack: Stack, optimizer: Optimizer, plan: Plan, questions: Records) -> Records:
    horizon, sustained = plan.horizon(optimizer, stack.size), plan.judges_sustained(optimizer)
    if prefers_stepping(stack, optimizer, plan, horizon):
        return _step_linear(stack, optimizer, plan, questions)
    impatient = plan.method == "auto" and plan.batch_size is None and stack.size > 4096
    marks = skipping.search(stack, questions, horizon, sustained, impatient)

    def unfinished() -> NDArray[np.bool_]:
        short = marks["through"] < min(horizon, skipping.LAST_STEP)
        return short & (sustained | (marks["first"] < 0))

    if impatient and (left := unfinished()).any():
        # The search gave up among oscillations. Step through them, but no further.
        momentum, least = questions["settings"]["momentum"][0], questions["threshold"].min()
        transient = int((20 - np.log(least)) / (1 - momentum)) + 2048
        marks[left] = _step_linear(stack, optimizer, plan, questions[left], transient)
        if (left := unfinished()).any():
            marks[left] = skipping.search(stack, questions[left], horizon, sustained)
    return marks


def _step_linear(
    stack: Stack, optimizer: Optimizer, plan: Plan, questions: Records, budget: int = FOREVER
) -> Records:
    """Steps, and leaves to the search's higher precision whatever rounding put in doubt."""
    horizon, sustained = plan.horizon(optimizer, stack.size), plan.judges_sustained(optimizer)
    [marks] = stepping.watch(stack, optimizer, plan, questions, budget)
    outcomes = _judged(marks, questions, horizon, sustained)
    again = outcomes["first_sensitive"] | outcomes["sustained_sensitive"]
    if (outcomes["sustained" if sustained else "first"] < 0).any():
        finest = questions[[questions["threshold"].argmin()]]
        marks["floor"] = skipping.outlooks(stack, finest, np.zeros(1, np.int64))["floor"]
        # Only the search can look past the horizon, to tell "never" from "not yet".
        under_floor = (questions["threshold"] < marks["floor"]) & (marks["floor"] < np.inf)
        again |= under_floor & (marks["first"] < 0) & (marks["through"] == horizon)
    if again.any():
        marks[again] = skipping.search(stack, questions[again], horizon, sustained)
    return marks


def _judged(marks: Records, questions: Records, horizon: int, sustained: bool) -> Records:
    first, last_above, through = marks["first"], marks["last_above"], marks["through"]
    crossed = first >= 0
    judged = (through >= horizon) & sustained
    stays = judged & crossed & (last_above < horizon)
    never = (marks["floor"] > questions["threshold"]) & (crossed | (through == FOREVER))
    outcomes = np.empty(len(marks), OUTCOME)
    outcomes["first"], outcomes["through"], outcomes["floor"] = first, through, marks["floor"]
    outcomes["sustained"] = np.where(stays, last_above, -2) + 1
    status = outcomes["status"]
    status[:] = STATUSES.index(Status.NOT_REACHED)
    status[never] = STATUSES.index(Status.NEVER)
    status[marks["floor"] == np.inf] = STATUSES.index(Status.DIVERGED)
    status[crossed & ~judged] = STATUSES.index(Status.NOT_JUDGED)
    status[stays] = STATUSES.index(Status.REACHED)
    doubted = marks["first_doubt"]
    outcomes["first_sensitive"] = (doubted >= 0) & (~crossed | (doubted <= first))
    outcomes["sustained_sensitive"] = judged & (marks["last_doubt"] >= last_above)
    return outcomes
