"""Routes questions to the kernel that can answer them."""

from dataclasses import dataclass

import numpy as np

from fastequiv.checks import Floats
from fastequiv.engine import lanes, linear, sampling, stepping, watching
from fastequiv.engine.native import SETTINGS, Records, settings_of
from fastequiv.engine.outcomes import judged
from fastequiv.engine.plan import Plan, most_steps, questions_for
from fastequiv.engine.stack import Stack
from fastequiv.optimizers import Optimizer


@dataclass(frozen=True)
class Solution:
    outcomes: Records
    intervals: Records | None = None  # with sampled noise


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
        marks = linear.mark(stack, plan, questions)
    else:
        marks = lanes.run_lanes(stack, questions, min(horizon, most_steps(stack.size)), sustained)
    return judged(marks, questions, horizon, sustained)


def solve(stack: Stack, optimizer: Optimizer, plan: Plan, q: Floats) -> Solution:
    """One optimizer on one problem, down to each q."""
    built_in = stepping.is_built_in(optimizer)
    settings = settings_of(optimizer) if built_in else np.zeros(1, SETTINGS)
    questions = questions_for(settings, q, plan.noise_scale)
    if optimizer.linear or (batches(optimizer, plan, stack.size) and len(q) <= lanes.LARGEST):
        return Solution(solve_batch(stack, optimizer, plan, questions))
    if plan.samples(optimizer):
        return Solution(*sampling.solve(stack, optimizer, plan, questions))
    horizon, sustained = plan.horizon(optimizer, stack.size), plan.judges_sustained(optimizer)
    marks = watching.watch(stack, optimizer, plan, questions)
    return Solution(judged(marks, questions, horizon, sustained))
