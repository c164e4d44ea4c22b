"""Linear questions, by skipping ahead or by stepping, whichever costs less."""

from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from fastequiv.engine import skipping, watching
from fastequiv.counts import FOREVER
from fastequiv.engine.native import Records, no_crossings
from fastequiv.engine.outcomes import judged
from fastequiv.engine.options import RunOptions
from fastequiv.engine.problem_batch import ProblemBatch
from fastequiv.optimizers import SGD

_ALWAYS_SKIPS = 4096  # coordinates


def mark(problems: ProblemBatch, options: RunOptions, questions: Records) -> Records:
    horizon = FOREVER if options.max_steps is None else options.max_steps
    if options.method == "step":
        return _step(problems, options, questions)
    free_choice = options.method == "auto" and options.batch_size is None and len(problems.initial_loss) == 1
    if not free_choice or problems.size <= _ALWAYS_SKIPS:
        return skipping.search(problems, questions, horizon, options.sustained)
    if horizon <= _steps_that_a_search_costs(problems, questions):
        return _step(problems, options, questions)
    try:
        crossings = skipping.search(problems, questions, horizon, options.sustained, impatient=True)
    except MemoryError:
        return _step(problems, options, questions)

    def unfinished() -> NDArray[np.bool_]:
        short: NDArray[np.bool_] = crossings["through"] < min(horizon, skipping.LAST_STEP)
        return short & (options.sustained | (crossings["first"] < 0))

    if (left := unfinished()).any():
        # The search gave up among oscillations. Step through them, but no further.
        crossings[left] = _step(problems, options, questions[left], transient_only=True)
    if (left := unfinished()).any():
        crossings[left] = skipping.search(problems, questions[left], horizon, options.sustained)
    return crossings


def _steps_that_a_search_costs(problems: ProblemBatch, questions: Records) -> int:
    """Compressing a spectrum is paid once for all questions. Decay toward a point other than the
    optimum prevents it."""
    if problems.optimum is not None and questions["settings"]["weight_decay"].all():
        return 10_000
    return 200 // len(questions)


def _step(problems: ProblemBatch, options: RunOptions, questions: Records, transient_only: bool = False) -> Records:
    """One run for each stretch of questions with the same optimizer."""
    crossings, begin = no_crossings(len(questions)), 0
    names = ["lr", "momentum", "dampening", "weight_decay", "nesterov"]
    for (*numbers, nesterov), same in groupby(questions["settings"][names].tolist()):
        own = slice(begin, begin := begin + len(list(same)))
        sgd, budget = SGD(*numbers, nesterov=bool(nesterov)), FOREVER  # type: ignore[misc]
        if transient_only:
            e_folds = 20 - np.log(questions["threshold"][own].min())
            budget = int(e_folds / (1 - sgd.momentum)) + 2048
        crossings[own] = _step_one(problems, sgd, options, questions[own], budget)
    return crossings


def _step_one(problems: ProblemBatch, sgd: SGD, options: RunOptions, questions: Records, budget: int) -> Records:
    """Steps, and leaves to the search's higher precision whatever rounding put in doubt."""
    horizon = options.horizon(sgd, problems.size)
    crossings = watching.watch(problems, sgd, options, questions, budget)
    outcomes = judged(crossings, questions, horizon, options.sustained)
    again = outcomes["first_sensitive"] | outcomes["sustained_sensitive"]
    # Only the search can tell whether a run that has not settled crosses again.
    again |= (outcomes["sustained"] >= 0) & (crossings["through"] != FOREVER)
    if (outcomes["sustained" if options.sustained else "first"] < 0).any():
        finest = questions[[questions["threshold"].argmin()]]
        crossings["floor"] = skipping.outlooks(problems, finest, np.zeros(1, np.int64))["floor"]
        # Only the search can look past the horizon, to tell "never" from "not yet".
        under_floor = (questions["threshold"] < crossings["floor"]) & (crossings["floor"] < np.inf)
        again |= under_floor & (crossings["first"] < 0) & (crossings["through"] == horizon)
    if again.any():
        crossings[again] = skipping.search(problems, questions[again], horizon, options.sustained)
    return crossings
