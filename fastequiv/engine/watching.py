"""Steps one run whose curve is exact, and watches for its crossings."""

import numpy as np
from numpy.typing import NDArray

from fastequiv.checks import Floats
from fastequiv.engine import tails
from fastequiv.engine.native import FOREVER, Records, doubles, fresh_marks, lib, records
from fastequiv.engine.plan import Plan, most_steps
from fastequiv.engine.stack import Stack
from fastequiv.engine.stepping import frozen_from, ratios_of, rounds, start_run
from fastequiv.engine.twins import Twin
from fastequiv.optimizers import SGD, Optimizer


def watch(
    stack: Stack, optimizer: Optimizer, plan: Plan, questions: Records, budget: int = FOREVER
) -> Records:
    """Each question's marks, from at most `budget` steps."""
    horizon, sustained = plan.horizon(optimizer, stack.size), plan.judges_sustained(optimizer)
    freezes_at = frozen_from(optimizer)
    last_step = min(horizon, most_steps(stack.size), budget, freezes_at)
    thresholds = np.ascontiguousarray(questions["threshold"])
    marks = fresh_marks(len(questions))
    run, twin = start_run(stack, optimizer, plan), Twin(stack, optimizer, plan, thresholds)
    tail = None
    if isinstance(optimizer, SGD) and freezes_at == FOREVER:
        tail = tails.Tail(stack, optimizer, plan, questions)
    may_stop = not sustained or (tail is not None and tail.next_look < last_step)
    for step, factors, length in rounds(optimizer.rate_schedule, stack.size, last_step, may_stop):
        with np.errstate(over="ignore", invalid="ignore"):
            ratios = ratios_of(run, stack, factors, length)
            gaps = twin.gaps(step, factors, ratios, marks)
        note(marks, thresholds, stack, ratios, gaps, twin.quiet)
        step += length
        if step == freezes_at:
            freeze(marks, thresholds, ratios[-1])
        if _is_answered(marks, sustained).all():
            break
        if tail and (tail.next_look <= step < last_step or (step == horizon and optimizer.linear)):
            tail.look(run, step, marks, is_trusted=not twin.is_needed)
            if tail.is_done or _is_answered(marks, sustained).all():
                break
    return marks


def _is_answered(marks: Records, sustained: bool) -> NDArray[np.bool_]:
    settled: NDArray[np.bool_] = marks["through"] == FOREVER
    return settled if sustained else settled | (marks["first"] >= 0)


def note(
    marks: Records, thresholds: Floats, stack: Stack, ratios: Floats, gaps: Floats, quiet: float
) -> None:
    """Adds the next steps to each threshold's marks."""
    lib.fe_watch(
        doubles(ratios),
        doubles(gaps),
        len(ratios),
        stack.initial_loss[0],
        quiet,
        doubles(thresholds),
        records("fe_marks", marks),
        len(marks),
    )


def freeze(marks: Records, thresholds: Floats, ratio: float) -> None:
    """What is true of the last step is true of all later ones."""
    running = marks["through"] != FOREVER
    marks["last_doubt"][running & (marks["last_doubt"] == marks["through"])] = FOREVER
    marks["last_above"][running & (ratio > thresholds)] = FOREVER
    marks["floor"][running], marks["through"] = ratio, FOREVER
