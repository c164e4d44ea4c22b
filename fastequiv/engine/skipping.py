"""Linear optimizers without stepping: endpoints by search, and the loss at chosen steps."""

import numpy as np

from fastequiv import threads
from fastequiv.checks import Floats, Integers
from fastequiv.engine.native import CROSSINGS, TAIL_BOUNDS, Records, call_polled, lib, records
from fastequiv.engine.problem_batch import ProblemBatch

_CHEAP_TASK = 1 << 12  # directions, summed over a task's questions


def search(
    problems: ProblemBatch,
    questions: Records,
    horizon: int,
    sustained: bool,
    impatient: bool = False,
) -> Records:
    crossings = np.empty(len(questions), CROSSINGS)
    problems = problems.compressed(questions)
    length = max(1, _CHEAP_TASK // problems.size)

    def work(begin: int) -> None:
        part = questions[begin : begin + length]
        call_polled(
            lib.fe_search,
            problems,
            records("fe_question", part),
            records("fe_crossings", crossings[begin:]),
            len(part),
            horizon,
            sustained,
            impatient,
            horizon=horizon,
        )

    threads.parallel_map(work, range(0, len(questions), length))
    return crossings


def tail_bounds(problems: ProblemBatch, question: Records, steps: Integers) -> Records:
    """The ratio at each step, the tail bound from there on, and the floor."""
    found = np.empty(len(steps), TAIL_BOUNDS)
    problems = problems.compressed(question)
    length = 1024 if problems.size < 64 else 128

    def work(begin: int) -> None:
        part = steps[begin : begin + length]
        call_polled(
            lib.fe_evaluate,
            problems,
            records("fe_question", question),
            records("int64_t", part),
            records("fe_tail_bounds", found[begin:]),
            len(part),
        )

    threads.parallel_map(work, range(0, len(steps), length))
    return found


def ratios_at(problems: ProblemBatch, question: Records, steps: Integers) -> Floats:
    """A compressed spectrum is accurate over as many orders of magnitude as the question's
    threshold has, so very small and very large values are found again with a finer one."""
    question, ratios = question.copy(), np.zeros(len(steps))
    wanted = np.ones(len(steps), np.bool_)
    # Nodes with offsets serve only thresholds that are not too far below the floor.
    coarsest = [1e-6] if problems.have_offsets(question).any() else []
    for threshold in [*coarsest, 1e-12, 1e-300]:
        question["threshold"] = threshold
        ratios[wanted] = tail_bounds(problems, question, steps[wanted])["ratio"]
        wanted = (ratios < threshold) | (ratios > 1e3)
    ratios[steps == 0] = 1.0
    return ratios
