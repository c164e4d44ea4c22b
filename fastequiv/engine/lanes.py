"""Many small runs of built-in adaptive optimizers, a run to a vector lane."""

import numpy as np

from fastequiv import threads
from fastequiv.checks import Floats, Integers
from fastequiv.counts import FOREVER
from fastequiv.engine import watching
from fastequiv.engine.batch import Batch
from fastequiv.engine.native import CROSSINGS, Records, call_polled, doubles, ffi, lib, records
from fastequiv.engine.options import RunOptions, most_steps
from fastequiv.engine.outcomes import Outcomes, judged
from fastequiv.engine.stepping import frozen_from
from fastequiv.optimizers import Optimizer
from fastequiv.schedules import Schedule

LARGEST: int = lib.FE_MOST_IN_A_LANE  # coordinates; beyond this a run fills the lanes by itself

_LEAST_TASK = 32  # runs: every lane of every group
_MOST_FACTORS = 1 << 22  # each lane is at a step of its own, so they are all held at once
_FIRST_FACTORS = 256
_FACTORS_AT_ONCE = 1 << 15


def can_run(optimizer: Optimizer, options: RunOptions, size: int) -> bool:
    """SGD stays out, since a proof may end its run and a stable rate needs no twin."""
    is_adaptive = optimizer.rule and optimizer.coordinatewise and not optimizer.linear_rule
    if not is_adaptive or optimizer.ema or size > LARGEST:
        return False
    schedule = optimizer.rate_schedule
    if schedule is None or not options.judges_sustained(optimizer):
        return True
    return _factors_needed(schedule, options.horizon(optimizer, size)) <= _MOST_FACTORS


def answer(batch: Batch) -> Outcomes:
    schedule = batch.optimizer.rate_schedule
    if batch.is_one_run and (schedule or len(batch) > _LEAST_TASK):
        return watching.answer(batch)  # a lane for each q would repeat the run
    horizon = min(batch.horizon, most_steps(batch.problems.size))
    if schedule is None:
        crossings, _ = _step(batch, horizon)
    elif 2 * len(batch) < batch.problems.size:  # the coordinates fill more lanes than the runs
        crossings = _run_by_run(batch)
    else:
        crossings = _step_scheduled(batch, schedule, horizon)
    return judged(crossings, batch, "step")


def _step(batch: Batch, horizon: int, factors: Floats | None = None) -> tuple[Records, Floats]:
    """Each question's crossings, and its final ratio if the last factor is 0."""
    count, questions = len(batch), batch.questions
    least = _LEAST_TASK if horizon <= 10**7 else 8  # long runs repay a thread for each vector
    tasks = min(count // least, threads.get_threads() * (1 + count // 4096)) or 1
    crossings, last_ratios = np.empty(count, CROSSINGS), np.empty(count)

    def work(task: int) -> None:
        # Dealing the runs out in turn gives each task its share of the slow ones.
        own = questions.take(np.arange(task, count, tasks)) if tasks > 1 else questions
        found, ratios = np.empty(len(own), CROSSINGS), np.empty(len(own))
        fields = {
            "problems": batch.problems.pointer,
            "questions": records("fe_question", own),
            "count": len(own),
            "horizon": horizon,
            "sustained": batch.judges_sustained,
            "schedule": (doubles(factors), 0 if factors is None else len(factors)),
            "crossings": records("fe_crossings", found),
            "last_ratios": doubles(ratios),
        }
        call_polled(lib.fe_run_lanes, ffi.new("fe_batch *", fields), horizon=horizon)
        crossings[task::tasks], last_ratios[task::tasks] = found, ratios

    threads.parallel_map(work, range(tasks))
    return crossings, last_ratios


def _step_scheduled(batch: Batch, schedule: Schedule, horizon: int) -> Records:
    """Runs that may stop early get few factors at first; those that outlast them start again."""
    freezes_at = frozen_from(batch.optimizer)
    needed, sustained = _factors_needed(schedule, horizon), batch.judges_sustained
    if freezes_at <= horizon:  # the kernel may step past it, so it needs the final 0
        horizon, needed = freezes_at, _factors_needed(schedule, FOREVER)
    count = needed if sustained else min(needed, _FIRST_FACTORS)
    crossings, waiting = np.empty(len(batch), CROSSINGS), np.arange(len(batch))
    factors = np.empty(0)
    while len(waiting) and count <= _MOST_FACTORS:
        factors = _extended(factors, schedule, count)
        own = batch[waiting]
        found, last_ratios = _step(own, horizon if count == needed else count, factors)
        crossings[waiting] = found
        if count == needed:
            ended = (found["through"] == freezes_at) & (found["floor"] < np.inf)
            frozen = found[ended]
            watching.freeze(frozen, own.thresholds[ended], last_ratios[ended])
            crossings[waiting[ended]] = frozen
            return crossings
        waiting = waiting[~watching.is_answered(found, sustained)]
        count = min(4 * count, needed)
    if len(waiting):
        crossings[waiting] = _run_by_run(batch[waiting])
    return crossings


def _factors_needed(schedule: Schedule, horizon: int) -> int:
    """The kernel repeats the last factor that it is given."""
    return max(1, horizon if schedule.end is None else min(horizon, schedule.end + 1))


def _extended(factors: Floats, schedule: Schedule, count: int) -> Floats:
    longer = np.empty(count)
    longer[: len(factors)] = factors
    for begin in range(len(factors), count, _FACTORS_AT_ONCE):
        end = min(begin + _FACTORS_AT_ONCE, count)
        longer[begin:end] = schedule.factors(begin, end)
    return longer


def _run_by_run(batch: Batch) -> Records:
    crossings = np.empty(len(batch), CROSSINGS)

    def work(task: tuple[Integers, Batch]) -> None:
        places, run = task
        crossings[places] = watching.watch(run)

    threads.parallel_map(work, list(batch.runs()))
    return crossings
