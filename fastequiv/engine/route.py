"""Picks the kernel for a batch."""

from collections.abc import Callable
from functools import partial

from fastequiv import threads
from fastequiv.checks import Integers
from fastequiv.engine import lanes, linear, watching
from fastequiv.engine.batch import Batch
from fastequiv.engine.compression import costs
from fastequiv.engine.options import RunOptions
from fastequiv.engine.outcomes import Outcomes
from fastequiv.optimizers import Optimizer

Kernel = Callable[[Batch], Outcomes]

FILLS_THE_CORES = 4096  # coordinates; smaller runs take a core each


def route(optimizer: Optimizer, options: RunOptions, size: int, is_dense: bool) -> Kernel:
    """Most kernels load on first use, which a small question is faster without."""
    if optimizer.linear:
        return linear.answer
    if options.samples(optimizer):
        from fastequiv.engine import sampling

        return partial(_run_by_run, sampling.answer)
    if is_dense or not optimizer.coordinatewise:
        from fastequiv.engine.joint import endpoints as joint

        return joint.answer
    if lanes.can_run(optimizer, options, size):
        return lanes.answer
    if costs.applies(optimizer, options, size):
        from fastequiv.engine.compression import endpoints

        return partial(_run_by_run, endpoints.answer, has_few_coordinates=True)
    return partial(_run_by_run, watching.answer)


def answer(batch: Batch) -> Outcomes:
    problems = batch.problems
    return route(batch.optimizer, batch.options, problems.size, problems.dense is not None)(batch)


def runs_side_by_side(optimizer: Optimizer, options: RunOptions, size: int, is_dense: bool) -> bool:
    """Whether many such runs take no Python work for each."""
    is_joint = is_dense or (not optimizer.coordinatewise and size < FILLS_THE_CORES)
    if is_joint and not options.samples(optimizer):
        return True
    return route(optimizer, options, size, is_dense) in (linear.answer, lanes.answer)


def _run_by_run(kernel: Kernel, batch: Batch, has_few_coordinates: bool = False) -> Outcomes:
    if batch.is_one_run:
        return kernel(batch)
    runs = list(batch.runs())

    def work(task: tuple[Integers, Batch]) -> Outcomes:
        threads.poll()
        return kernel(task[1])

    if has_few_coordinates or batch.problems.size < FILLS_THE_CORES:
        parts = threads.parallel_map(work, runs)
    else:
        parts = [work(task) for task in runs]
    outcomes = Outcomes.empty(len(batch))
    for (places, _), part in zip(runs, parts, strict=True):
        outcomes.put(places, part)
    return outcomes
