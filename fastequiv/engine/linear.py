"""Linear questions, by skipping ahead or by stepping, whichever costs less."""

from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from fastequiv.engine import skipping, watching
from fastequiv.engine.native import FOREVER, Records, fresh_marks
from fastequiv.engine.outcomes import judged
from fastequiv.engine.plan import Plan
from fastequiv.engine.stack import Stack
from fastequiv.optimizers import SGD

_ALWAYS_SKIPS = 4096  # coordinates


def mark(stack: Stack, plan: Plan, questions: Records) -> Records:
    horizon = FOREVER if plan.max_steps is None else plan.max_steps
    if plan.method == "step":
        return _step(stack, plan, questions)
    free_choice = plan.method == "auto" and plan.batch_size is None and len(stack.initial_loss) == 1
    if not free_choice or stack.size <= _ALWAYS_SKIPS:
        return skipping.search(stack, questions, horizon, plan.sustained)
    if horizon <= _steps_that_a_search_costs(stack, questions):
        return _step(stack, plan, questions)
    try:
        marks = skipping.search(stack, questions, horizon, plan.sustained, impatient=True)
    except MemoryError:
        return _step(stack, plan, questions)

    def unfinished() -> NDArray[np.bool_]:
        short: NDArray[np.bool_] = marks["through"] < min(horizon, skipping.LAST_STEP)
        return short & (plan.sustained | (marks["first"] < 0))

    if (left := unfinished()).any():
        # The search gave up among oscillations. Step through them, but no further.
        marks[left] = _step(stack, plan, questions[left], transient_only=True)
    if (left := unfinished()).any():
        marks[left] = skipping.search(stack, questions[left], horizon, plan.sustained)
    return marks


def _steps_that_a_search_costs(stack: Stack, questions: Records) -> int:
    """Compressing a spectrum is paid once for all questions. Decay toward a point other than the
    optimum prevents it."""
    if stack.optimum is not None and questions["settings"]["weight_decay"].all():
        return 10_000
    return 200 // len(questions)


def _step(stack: Stack, plan: Plan, questions: Records, transient_only: bool = False) -> Records:
    """One run for each stretch of questions with the same optimizer."""
    marks, begin = fresh_marks(len(questions)), 0
    names = ["lr", "momentum", "dampening", "weight_decay", "nesterov"]
    for (*numbers, nesterov), same in groupby(questions["settings"][names].tolist()):
        own = slice(begin, begin := begin + len(list(same)))
        sgd, budget = SGD(*numbers, nesterov=bool(nesterov)), FOREVER  # type: ignore[misc]
        if transient_only:
            e_folds = 20 - np.log(questions["threshold"][own].min())
            budget = int(e_folds / (1 - sgd.momentum)) + 2048
        marks[own] = _step_one(stack, sgd, plan, questions[own], budget)
    return marks


def _step_one(stack: Stack, sgd: SGD, plan: Plan, questions: Records, budget: int) -> Records:
    """Steps, and leaves to the search's higher precision whatever rounding put in doubt."""
    horizon = plan.horizon(sgd, stack.size)
    marks = watching.watch(stack, sgd, plan, questions, budget)
    outcomes = judged(marks, questions, horizon, plan.sustained)
    again = outcomes["first_sensitive"] | outcomes["sustained_sensitive"]
    # Only the search can tell whether a run that has not settled crosses again.
    again |= (outcomes["sustained"] >= 0) & (marks["through"] != FOREVER)
    if (outcomes["sustained" if plan.sustained else "first"] < 0).any():
        finest = questions[[questions["threshold"].argmin()]]
        marks["floor"] = skipping.outlooks(stack, finest, np.zeros(1, np.int64))["floor"]
        # Only the search can look past the horizon, to tell "never" from "not yet".
        under_floor = (questions["threshold"] < marks["floor"]) & (marks["floor"] < np.inf)
        again |= under_floor & (marks["first"] < 0) & (marks["through"] == horizon)
    if again.any():
        marks[again] = skipping.search(stack, questions[again], horizon, plan.sustained)
    return marks
