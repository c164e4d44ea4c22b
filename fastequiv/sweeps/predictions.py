"""Each cell's predictions: in arrays if the clocks allow, else once for each distinct question."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastequiv.checks import Floats, Integers
from fastequiv.counts import encoded
from fastequiv.engine import answer, problem_batch_for
from fastequiv.engine.lanes import LARGEST
from fastequiv.optimizers import SGD, Optimizer
from fastequiv.predictors.clocks.arrays import UNDECIDED, convert_adaptive, convert_linear
from fastequiv.predictors.clocks.convert import CLOCKS, Converter
from fastequiv.predictors.curvature import by_curvature, curvature_applies
from fastequiv.predictors.fit.fit import fitted_problem
from fastequiv.problems.quadratic import coordinate_losses
from fastequiv.sweeps.cells import Cells


def predict_cells(cells: Cells, method: str, t0: Integers, q: Floats) -> Integers:
    """-1 where there is no prediction, and FOREVER for "never". The cells must be alike."""
    predicted = np.full(len(cells), -1)
    known = np.flatnonzero(t0 > 0)
    if len(known):
        predicted[known] = _predict(cells[known], method, t0[known], q[known])
    return predicted


def _predict(cells: Cells, method: str, t0: Integers, q: Floats) -> Integers:
    pair = cells.optimizer("reference"), cells.optimizer("optimizer")
    if method == "curvature" and curvature_applies(*pair):
        settings = cells.settings("reference"), cells.settings("optimizer")
        return by_curvature(t0, *settings, q, cells.job.endpoint)
    if method == "fit" and all(one.linear for one in pair):
        return _by_fit(cells, t0, q)
    if method not in CLOCKS:
        return np.full(len(cells), -1)
    predicted = np.full(len(cells), UNDECIDED)
    if _is_plain_sgd(pair[0]) and pair[1].rule and pair[1].schedule is None:
        reference, other = cells.settings("reference"), cells.settings("optimizer")
        if _is_plain_sgd(pair[1]):
            plain = (reference["weight_decay"] == 0) & (other["weight_decay"] == 0)
            predicted[plain] = convert_linear(t0[plain], reference[plain], other[plain], method)
        elif not isinstance(pair[1], SGD):
            for chosen, problems in _small_problems(cells):
                question = t0[chosen], reference[chosen], other[chosen], pair[1].rule
                predicted[chosen] = convert_adaptive(*question, problems, method)
    if (rest := np.flatnonzero(predicted == UNDECIDED)).size:
        predicted[rest] = _by_clock_singly(cells[rest], method, t0[rest])
    return predicted


def _is_plain_sgd(optimizer: Optimizer) -> bool:
    return isinstance(optimizer, SGD) and not optimizer.schedule and not optimizer.preconditioner


def _small_problems(cells: Cells) -> Iterator[tuple[Integers, tuple[Floats, Floats, Floats]]]:
    """Curvatures, gradients and shares, for as many cells at a time as fit in the cache."""
    for chosen, stack, rows, losses in cells.problem_batches("optimizer"):
        if stack.size > LARGEST:
            continue
        shares = coordinate_losses(stack.curvature, stack.start, stack.multiplicity)
        for part in np.array_split(np.arange(len(rows)), len(rows) * stack.size // 2048 + 1):
            own = rows[part]
            gradient = stack.curvature[own] * stack.start[own]
            yield chosen[part], (stack.curvature[own], gradient, shares[own] / losses[part, None])


def _by_clock_singly(cells: Cells, method: str, t0: Integers) -> Integers:
    asked, places = cells.distinct(*cells.deciding_axes("reference", "optimizer"))
    counts = np.empty(len(asked), np.int64)
    counts[places] = t0
    predicted = np.empty(len(asked), np.int64)
    for chosen, same, problem in asked.problems():
        converter = Converter(problem)
        for index, place in enumerate(chosen):
            pair = same.optimizer("reference", index), same.optimizer("optimizer", index)
            predicted[place] = encoded(converter.convert(int(counts[place]), *pair, method))
    return predicted[places]


def _by_fit(cells: Cells, t0: Integers, q: Floats) -> Integers:
    """One fit for each run of the reference serves all the optimizers that are compared with it."""
    job, predicted = cells.job, np.full(len(cells), -1)
    for chosen, same in cells.groups(*cells.deciding_axes("reference")):
        options, like = job.options_at("reference", same.cell()), same.optimizer("optimizer")
        problem, reference = job.problem_at(same.cell()), same.optimizer("reference")
        fitted = fitted_problem(problem, reference, int(t0[chosen[0]]), options.batch_size)
        if fitted is not None:
            [(_, batch)] = same.batches("optimizer")
            options = replace(options, max_steps=None, batch_size=None)
            problems = problem_batch_for(fitted, like)
            outcomes = answer(replace(batch, problems=problems, options=options, batch_sizes=None))
            predicted[chosen] = outcomes[job.endpoint]
    return predicted
