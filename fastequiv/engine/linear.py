"""Linear questions, by skipping ahead or by stepping, whichever costs less."""

import numpy as np

from fastequiv.checks import Integers
from fastequiv.counts import FOREVER, LAST_STEP
from fastequiv.engine import curves, skipping, watching
from fastequiv.engine.batch import Batch
from fastequiv.engine.native import Records
from fastequiv.engine.outcomes import Outcomes, judged
from fastequiv.engine.tails import only_falls

_ALWAYS_SKIPS = 4096  # coordinates


def answer(batch: Batch) -> Outcomes:
    problems, options = batch.problems, batch.options
    is_free = options.method == "auto" and options.batch_size is None and len(problems) == 1
    is_free &= problems.size > _ALWAYS_SKIPS
    if options.method == "step" or (is_free and batch.horizon <= _cost_of_a_search(batch)):
        return _step(batch)
    if not is_free:
        return judged(_search(batch), batch, "skip")
    try:
        crossings = _search(batch, impatient=True)
    except MemoryError:
        return _step(batch)
    # The search gives up among oscillations. Step through them, but no further.
    if len(left := _unfinished(batch, crossings)):
        for places, run in batch[left].runs():
            crossings[left[places]], _ = _step_one(run, _transient(run))
    if len(left := _unfinished(batch, crossings)):
        crossings[left] = _search(batch[left])
    return judged(crossings, batch, "skip")


def _search(batch: Batch, impatient: bool = False) -> Records:
    sustained = batch.judges_sustained
    return skipping.search(batch.problems, batch.questions, batch.horizon, sustained, impatient)


def _unfinished(batch: Batch, crossings: Records) -> Integers:
    is_short = crossings["through"] < min(batch.horizon, LAST_STEP)
    return np.flatnonzero(is_short & (batch.judges_sustained | (crossings["first"] < 0)))


def _cost_of_a_search(batch: Batch) -> int:
    """In steps. Compressing a spectrum is paid once for all questions, and takes longer under
    decay toward a point other than the optimum."""
    return (600 if batch.problems.have_offsets(batch.questions).any() else 200) // len(batch)


def _transient(run: Batch) -> int:
    """The steps after which momentum's oscillations have died down."""
    e_folds = 20 - np.log(run.q.min())
    return int(e_folds / (1 - run.optimizer.settings["momentum"])) + 2048


def _step(batch: Batch) -> Outcomes:
    if batch.is_one_run:
        return _step_one(batch)[1]
    outcomes = Outcomes.empty(len(batch))
    for places, run in batch.runs():
        outcomes.put(places, _step_one(run)[1])
    return outcomes


def _step_one(run: Batch, budget: int = FOREVER) -> tuple[Records, Outcomes]:
    """Steps, and leaves to the search's higher precision whatever rounding put in doubt."""
    crossings = watching.watch(run, budget)
    outcomes = judged(crossings, run, "step")
    again = outcomes["first_sensitive"] | outcomes["sustained_sensitive"]
    # Only the search can tell whether a run that has not settled crosses again.
    if not only_falls(run):
        again |= (outcomes["sustained"] >= 0) & (crossings["through"] != FOREVER)
    is_missed = outcomes["sustained" if run.judges_sustained else "first"] < 0
    if not np.count_nonzero(again | is_missed):
        return crossings, outcomes
    if is_missed.any():
        floor = crossings["floor"] = curves.floor(run)
        # Only the search can look past the horizon, to tell "never" from "not yet".
        under_floor = (run.thresholds < floor) & (floor < np.inf)
        again |= under_floor & (crossings["first"] < 0) & (crossings["through"] == run.horizon)
    if again.any():
        crossings[again] = _search(run[np.flatnonzero(again)])
    return crossings, judged(crossings, run, "step")
