"""The `curvature` predictor: the one direction on which the reference takes t0 steps."""

import numpy as np

from fastequiv.checks import Floats, Integers
from fastequiv.counts import ABSENT
from fastequiv.endpoints import Endpoint
from fastequiv.engine import Batch, ProblemBatch, RunOptions
from fastequiv.grouping import distinct
from fastequiv.optimizers import Optimizer, OptimizerColumns
from fastequiv.predictors.protocol import SolvingPredictor, solved
from fastequiv.predictors.questions import Questions
from fastequiv.predictors.response import error_after, reach
from fastequiv.predictors.search import least_in_brackets

_MOST_DOUBLINGS = 200
_UNITS = 2.0**51


class CurvaturePredictor(SolvingPredictor):
    name = "curvature"
    in_arrays = True

    def is_default(self, reference: Optimizer, optimizer: Optimizer) -> bool:
        return _see_one_curvature(reference, optimizer)

    def lack(self, questions: Questions) -> str | None:
        if questions.q is None:
            return "needs q, the fraction of the loss reached at t0"
        return super().lack(questions)

    def predict(self, questions: Questions) -> Integers:
        t0, q, reference = questions.t0, questions.q, questions.reference
        assert q is not None
        if not _see_one_curvature(reference.like, questions.optimizer.like):
            return np.full(len(t0), ABSENT)
        s = reference.numbers
        # Half a step short of t0 is the middle of the curvatures that take plain SGD t0 steps.
        curvature = -np.expm1(np.log(q) / (2.0 * t0 - 1)) / s.lr - s.weight_decay
        if (heavy := np.flatnonzero(np.broadcast_to(s.momentum, len(t0)))).size:
            columns = [column[heavy] for column in (t0, q, *reference.settings.values())]
            examples, places = distinct(columns, len(heavy))
            cells = heavy[examples]
            found = _with_momentum(t0[cells], reference[cells], q[cells], questions.endpoint)
            curvature[heavy] = found[places]
        return _steps_on(curvature, questions.optimizer, q, questions.endpoint)


def _see_one_curvature(reference: Optimizer, optimizer: Optimizer) -> bool:
    return reference.preconditioning == optimizer.preconditioning


def _with_momentum(
    t0: Integers, reference: OptimizerColumns, q: Floats, endpoint: Endpoint
) -> Floats:
    """The flattest direction that takes t0 steps, which gets there without overshooting."""
    last, level = t0.astype(np.float64), np.sqrt(q)

    def gap(cells: Integers, slope: Floats) -> Floats:
        """Zero where step t0 is inside ±level by as much as it is from being early or past it."""
        steps = last[cells] - np.array([[1], [0]])
        before, at = error_after(reference[cells].numbers, slope, steps)
        return level[cells] - at - np.minimum(before - level[cells], at + level[cells])  # type: ignore[no-any-return]

    # Doubling from a lower bound stops short of the second swing.
    low = (1 - level) / reach(reference.numbers, last) / 2
    cells = np.arange(len(t0))
    below, above = gap(cells, low), gap(cells, 2 * low)
    for _ in range(_MOST_DOUBLINGS):
        if not (cells := cells[above[cells] < 0]).size:
            break
        low[cells] *= 2
        below[cells], above[cells] = above[cells], gap(cells, 2 * low[cells])
    # The slope is sought in whole units, to a resolution that is worth about 1e-4 steps.
    unit, units = low / _UNITS, np.full(len(t0), _UNITS)

    def gap_in_units(cells: Integers, count: Floats) -> Floats:
        return gap(cells, count * unit[cells])

    resolution = 1e-4 * units / last
    slope = unit * least_in_brackets(gap_in_units, units, 2 * units, below, above, resolution)
    curvature = slope - reference.numbers.weight_decay
    taken = _steps_on(curvature, reference, q, endpoint)
    return np.where(np.abs(taken - last) <= 1e-9 * last, curvature, np.nan)


def _steps_on(
    curvature: Floats, optimizers: OptimizerColumns, q: Floats, endpoint: Endpoint
) -> Integers:
    steps = np.full(len(q), ABSENT)
    if (cells := np.flatnonzero((curvature > 1e-150) & (curvature < 1e150))).size:
        column, rows = curvature[cells, None], np.arange(len(cells))
        problems = ProblemBatch(column, np.sqrt(2 / column), np.ones(len(cells)))
        options = RunOptions(sustained=endpoint == "sustained")
        batch = Batch(
            problems, optimizers.like, options, q[cells], rows, optimizers[cells].settings
        )
        steps[cells] = solved(batch, endpoint)
    return steps
