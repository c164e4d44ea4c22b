"""Many small runs of built-in optimizers, a run to a vector lane."""

import numpy as np

from fastequiv import threads
from fastequiv.checks import Floats
from fastequiv.engine import watching
from fastequiv.engine.batch import Batch
from fastequiv.engine.native import CROSSINGS, Records, call_polled, lib, records
from fastequiv.engine.options import most_steps
from fastequiv.engine.outcomes import Outcomes, judged
from fastequiv.optimizers import Optimizer

LARGEST = 32  # coordinates; beyond this a run fills the lanes by itself

_OPTIONS = (
    *("momentum", "dampening", "nesterov", "amsgrad", "centered"),
    *("weight_decay", "decoupled_weight_decay"),
)
_LEAST_TASK = 32  # runs: every lane of every group


def can_run(optimizer: Optimizer, size: int) -> bool:
    is_plain = optimizer.schedule is None and not optimizer.ema
    return optimizer.rule is not None and optimizer.coordinatewise and is_plain and size <= LARGEST


def answer(batch: Batch) -> Outcomes:
    if batch.is_one_run and len(batch) > _LEAST_TASK:  # a lane for each q would repeat the run
        return watching.answer(batch)
    problems, questions, sustained = batch.problems, batch.questions, batch.judges_sustained
    horizon = min(batch.horizon, most_steps(problems.size))
    # Only runs of one compiled variant can share a vector.
    order = np.argsort(variant_keys(questions["settings"]), kind="stable")
    # Dealing the runs out in turn gives each task its share of the slow ones.
    least = _LEAST_TASK if horizon <= 10**7 else 8  # long runs repay a thread for each vector
    tasks = min(len(order) // least, threads.get_threads() * (1 + len(order) // 4096)) or 1
    crossings = np.empty(len(questions), CROSSINGS)

    def work(task: int) -> None:
        chosen = order[task::tasks]
        found = np.empty(len(chosen), CROSSINGS)
        call_polled(
            lib.fe_run_lanes,
            *(
                problems.pointer,
                records("fe_question", questions.take(chosen)),
                records("fe_marks", found),
            ),
            *(len(chosen), horizon, sustained),
            horizon=horizon,
        )
        crossings[chosen] = found

    threads.parallel_map(work, range(tasks))
    return judged(crossings, batch, "step")


def variant_keys(settings: Records) -> Floats:
    """Equal for settings that the same compiled variant serves."""
    keys: Floats = settings["rule"]
    for name in _OPTIONS:
        keys = 2 * keys + (settings[name] != 0)
    return keys
