"""Many small runs of built-in optimizers, a run to a vector lane."""

import numpy as np

from fastequiv.engine import threads
from fastequiv.engine.native import MARKS, Records, call_polled, lib, records
from fastequiv.engine.stack import Stack

LARGEST = 32  # coordinates; beyond this a run fills the lanes by itself

_VARIANT_FLAGS = ("momentum", "dampening", "nesterov", "amsgrad", "centered", "weight_decay")
_LEAST_TASK = 32  # runs: every lane of every group


def run_lanes(stack: Stack, questions: Records, horizon: int, sustained: bool) -> Records:
    order = _by_variant(questions["settings"])
    # Dealing the runs out in turn gives each task its share of the slow ones.
    tasks = min(len(order) // _LEAST_TASK, threads.get_threads() * (1 + len(order) // 4096)) or 1
    marks = np.empty(len(questions), MARKS)

    def work(task: int) -> None:
        chosen = order[task::tasks]
        found = np.empty(len(chosen), MARKS)
        call_polled(
            lib.fe_run_lanes,
            *(stack.pointer, records("fe_question", questions[chosen]), records("fe_marks", found)),
            *(len(chosen), horizon, sustained),
            horizon=horizon,
        )
        marks[chosen] = found

    threads.parallel_map(work, range(tasks))
    return marks


def _by_variant(settings: Records) -> np.ndarray:
    """Only runs of one compiled variant can share a vector."""
    if len(settings) == 1:
        return np.zeros(1, np.intp)
    flags = [settings[name] != 0 for name in _VARIANT_FLAGS[::-1]]
    return np.lexsort([*flags, settings["decoupled_weight_decay"], settings["rule"]])
