"""Steps one run whose curve is exact, and watches for its crossings."""

import numpy as np
from numpy.typing import NDArray

from fastequiv.checks import Floats
from fastequiv.counts import FOREVER
from fastequiv.engine import tails
from fastequiv.engine.batch import Batch
from fastequiv.engine.native import Records, doubles, lib, no_crossings, records
from fastequiv.engine.options import most_steps
from fastequiv.engine.outcomes import Outcomes, judged
from fastequiv.engine.problem_batch import ProblemBatch
from fastequiv.engine.stepping import frozen_from, ratios_of, rounds, start_run
from fastequiv.engine.twins import Twin


def answer(batch: Batch) -> Outcomes:
    return judged(watch(batch), batch, "step")


def watch(batch: Batch, budget: int = FOREVER) -> Records:
    """The crossings of one run, from at most `budget` steps."""
    problems, optimizer, thresholds = batch.problems, batch.optimizer, batch.thresholds
    horizon, sustained = batch.horizon, batch.judges_sustained
    freezes_at = frozen_from(optimizer)
    last_step = min(horizon, most_steps(problems.size), budget, freezes_at)
    crossings = no_crossings(len(batch))
    run, twin = start_run(batch), Twin(batch)
    tail = tails.Tail(batch) if optimizer.linear_rule and freezes_at == FOREVER else None
    may_stop = not sustained or (tail is not None and tail.next_look < last_step)
    for step, factors, length in rounds(
        optimizer.rate_schedule, problems.size, last_step, may_stop
    ):
        with np.errstate(over="ignore", invalid="ignore"):
            ratios = ratios_of(run, problems, factors, length)
            gaps = twin.gaps(step, factors, ratios, crossings)
        note(crossings, thresholds, problems, ratios, gaps, twin.quiet)
        step += length
        if step == freezes_at:
            freeze(crossings, thresholds, ratios[-1])
        if _is_answered(crossings, sustained).all():
            break
        if tail and (tail.next_look <= step < last_step or (step == horizon and optimizer.linear)):
            tail.look(run, step, crossings, is_trusted=not twin.is_needed)
            if tail.is_done or _is_answered(crossings, sustained).all():
                break
    return crossings


def _is_answered(crossings: Records, sustained: bool) -> NDArray[np.bool_]:
    settled: NDArray[np.bool_] = crossings["through"] == FOREVER
    return settled if sustained else settled | (crossings["first"] >= 0)


def note(
    crossings: Records,
    thresholds: Floats,
    problems: ProblemBatch,
    ratios: Floats,
    gaps: Floats,
    quiet: float,
) -> None:
    """Adds the next steps to each threshold's crossings."""
    lib.fe_watch(
        doubles(ratios),
        doubles(gaps),
        len(ratios),
        problems.initial_loss[0],
        quiet,
        doubles(thresholds),
        records("fe_marks", crossings),
        len(crossings),
    )


def freeze(crossings: Records, thresholds: Floats, ratio: float) -> None:
    """What is true of the last step is true of all later ones."""
    running = crossings["through"] != FOREVER
    crossings["last_doubt"][running & (crossings["last_doubt"] == crossings["through"])] = FOREVER
    crossings["last_above"][running & (ratio > thresholds)] = FOREVER
    crossings["floor"][running], crossings["through"] = ratio, FOREVER
