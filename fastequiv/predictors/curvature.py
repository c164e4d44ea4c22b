"""The `curvature` predictor: the one direction on which the reference takes t0 steps."""

import numpy as np

from fastequiv.checks import Floats, Integers
from fastequiv.counts import FOREVER
from fastequiv.engine import Batch, ProblemBatch, RunOptions, answer
from fastequiv.engine.native import Records
from fastequiv.optimizers import SGD, Optimizer
from fastequiv.predictors.response import error_after, reach

_SETTINGS = ("lr", "momentum", "dampening", "nesterov", "weight_decay")
_MOST_ROUNDS = 200


def curvature_applies(reference: Optimizer, optimizer: Optimizer) -> bool:
    """Both must be linear, and see the same curvature."""
    pair = reference, optimizer
    return all(one.linear for one in pair) and (
        reference.arguments["preconditioner"] == optimizer.arguments["preconditioner"]
    )


def by_curvature(
    t0: Integers, reference: Records, other: Records, q: Floats, endpoint: str
) -> Integers:
    """A prediction for each cell: -1 where no direction takes t0 steps, and FOREVER for "never"."""
    t0, reference, other, q = np.broadcast_arrays(t0, reference, other, q)
    curvature = np.full(len(t0), np.nan)
    plain = (t0 > 0) & (reference["momentum"] == 0)
    # Half a step short of t0 is the middle of the curvatures that take t0 steps.
    h = -np.expm1(np.log(q[plain]) / (2.0 * t0[plain] - 1))
    curvature[plain] = h / reference["lr"][plain] - reference["weight_decay"][plain]
    if (heavy := np.flatnonzero((t0 > 0) & ~plain)).size:
        some, places = _distinct([c[heavy] for c in (t0, q, *(reference[s] for s in _SETTINGS))])
        cells = heavy[some]
        curvature[heavy] = _with_momentum(t0[cells], reference[cells], q[cells], endpoint)[places]
    return _steps_on(curvature, other, q, endpoint)


def _distinct(columns: list[np.ndarray]) -> tuple[Integers, Integers]:
    """One cell for each distinct row, and each row's place among those."""
    varied = [column for column in columns if (column != column[0]).any()] or columns[:1]
    order = np.lexsort(varied)
    new = np.append(True, np.any([np.diff(column[order]) != 0 for column in varied], axis=0))
    places = np.empty_like(order)
    places[order] = new.cumsum() - 1
    return order[new], places


def _with_momentum(t0: Integers, reference: Records, q: Floats, endpoint: str) -> Floats:
    """The flattest direction that takes t0 steps, which gets there without overshooting."""
    last, level = t0.astype(np.float64), np.sqrt(q)

    def margin(cells: Integers, slope: Floats) -> Floats:
        """Zero where step t0 is inside ±level by as much as it is from being early or past it."""
        before, at = error_after(reference[cells], slope, last[cells] - np.array([[1], [0]]))
        return at - level[cells] + np.minimum(before - level[cells], at + level[cells])  # type: ignore[no-any-return]

    # Doubling from a lower bound stops short of the second swing. Secants then close in, with
    # the far end's value halved so that both ends move (Illinois).
    far = (1 - level) / reach(reference, last) / 2
    cells, near = np.arange(len(t0)), 2 * far
    far_value, near_value = margin(cells, far), margin(cells, near)
    for _ in range(_MOST_ROUNDS):
        x0, x1, y0, y1 = far[cells], near[cells], far_value[cells], near_value[cells]
        short = (y0 > 0) & (y1 > 0)
        with np.errstate(all="ignore"):
            probe = np.where(short, 2 * x1, x1 - y1 * (x1 - x0) / (y1 - y0))
        moving = np.abs(probe - x1) > x1 * np.maximum(1e-4 / last[cells], 1e-15)
        cells, x0, x1, y0, y1, short, probe = (
            array[moving] for array in (cells, x0, x1, y0, y1, short, probe)
        )
        if not cells.size:
            break
        near[cells], near_value[cells] = probe, margin(cells, probe)
        turned = short | ((near_value[cells] > 0) != (y1 > 0))
        far[cells], far_value[cells] = np.where(turned, x1, x0), np.where(turned, y1, y0 / 2)
    curvature = near - reference["weight_decay"]
    taken = _steps_on(curvature, reference, q, endpoint)
    return np.where(np.abs(taken - last) <= 1e-9 * last, curvature, np.nan)


def _steps_on(curvature: Floats, settings: Records, q: Floats, endpoint: str) -> Integers:
    steps = np.full(len(q), -1)
    if (cells := np.flatnonzero((curvature > 1e-150) & (curvature < 1e150))).size:
        column = curvature[cells, None]
        problems = ProblemBatch(column, np.sqrt(2 / column), np.ones(len(cells)))
        options = RunOptions(sustained=endpoint == "sustained")
        own = {name: settings[name][cells] for name in _SETTINGS}
        outcomes = answer(Batch(problems, SGD(), options, q[cells], np.arange(len(cells)), own))
        never = (outcomes[endpoint] < 0) & (outcomes["floor"] > q[cells])
        steps[cells] = np.where(never, FOREVER, outcomes[endpoint])
    return steps
