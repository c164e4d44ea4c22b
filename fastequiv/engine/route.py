"""Routes questions to the kernel that can answer them."""

from dataclasses import dataclass

import numpy as np

from fastequiv.checks import Floats
from fastequiv.engine import lanes, linear, sampling, stepping, watching
from fastequiv.engine.native import SETTINGS, Records, settings_of
from fastequiv.engine.outcomes import judged
from fastequiv.engine.options import RunOptions, most_steps, questions_for
from fastequiv.engine.problem_batch import ProblemBatch
from fastequiv.optimizers import Optimizer


@dataclass(frozen=True)
class Solution:
    outcomes: Records
    intervals: Records | None = None  # with sampled noise


def batches(optimizer: Optimizer, options: RunOptions, size: int) -> bool:
    """Whether `solve_batch` takes this kind of run, with no Python work for each."""
    return options.skips(optimizer) or (
        stepping.is_built_in(optimizer)
        and optimizer.rule != "sgd"
        and size <= lanes.LARGEST
        and (optimizer.schedule, optimizer.ema, options.batch_size) == (None, 0, None)
    )


def solve_batch(problems: ProblemBatch, like: Optimizer, options: RunOptions, questions: Records) -> Records:
    """Outcomes for optimizers that differ from `like` only in the questions' settings."""
    horizon, sustained = options.horizon(like, problems.size), options.judges_sustained(like)
    if like.linear:
        crossings = linear.mark(problems, options, questions)
    else:
        crossings = lanes.run_lanes(problems, questions, min(horizon, most_steps(problems.size)), sustained)
    return judged(crossings, questions, horizon, sustained)


def solve(problems: ProblemBatch, optimizer: Optimizer, options: RunOptions, q: Floats) -> Solution:
    """One optimizer on one problem, down to each q."""
    built_in = stepping.is_built_in(optimizer)
    settings = settings_of(optimizer) if built_in else np.zeros(1, SETTINGS)
    questions = questions_for(settings, q, options.noise_scale)
    if optimizer.linear or (batches(optimizer, options, problems.size) and len(q) <= lanes.LARGEST):
        return Solution(solve_batch(problems, optimizer, options, questions))
    if options.samples(optimizer):
        return Solution(*sampling.solve(problems, optimizer, options, questions))
    horizon, sustained = options.horizon(optimizer, problems.size), options.judges_sustained(optimizer)
    crossings = watching.watch(problems, optimizer, options, questions)
    return Solution(judged(crossings, questions, horizon, sustained))
