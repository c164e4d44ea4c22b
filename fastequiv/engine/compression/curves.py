"""Loss curves from nodes."""

from functools import partial

import numpy as np

from fastequiv.checks import Floats, Integers
from fastequiv.engine import stepping
from fastequiv.engine.batch import Batch
from fastequiv.engine.compression import costs
from fastequiv.engine.compression.stand_in import Estimate, StandIn

_ACCURACY = 1e-8
_MOST_CHAOS = 1e-4  # the part of the loss beyond which bursts are the curve, and not noise on it
_FEW = 8  # steps in a stretch that are worth settling one by one


def curve(run: Batch, steps: Integers | None) -> Floats:
    """At the sorted `steps`, or at every step through the horizon. Up to the last stretch that the
    nodes cannot settle, every coordinate is stepped."""
    last = run.horizon
    if last < 4 * costs.least_steps(run.problems.size):
        return stepping.curve(run, last if steps is None else steps)
    found = np.ones(last + 1 if steps is None else len(steps))
    stand_in, unsettled = StandIn(run, last, goes_on=True, has_twin=True), 0
    with np.errstate(all="ignore"):
        while stand_in.step < last:
            estimate = stand_in.advance()
            begin, end = estimate.begin, estimate.end
            if steps is None:
                places, wanted = slice(begin + 1, end + 1), np.arange(end - begin)
            else:
                places = slice(*np.searchsorted(steps, [begin, end], side="right"))
                wanted = steps[places] - begin - 1
            if not settle(stand_in, estimate, wanted):
                unsettled = places.stop
            found[places] = estimate.ratios[wanted]
    if unsettled:
        stepped = unsettled - 1 if steps is None else steps[:unsettled]
        found[:unsettled] = stepping.curve(run, stepped)
    return found


def settle(stand_in: StandIn, estimate: Estimate, wanted: Integers) -> bool:
    """Makes these of the estimate's ratios accurate, as far as chaos allows."""
    tolerance = partial(_tolerance, stand_in)
    if len(wanted) > _FEW:
        return stand_in.settle(estimate, tolerance, counts_bursts=False)
    parts = (estimate.part(step, step) for step in wanted.tolist())
    return all(stand_in.settle(part, tolerance, counts_bursts=False, lasts=False) for part in parts)


def _tolerance(stand_in: StandIn, ratios: Floats) -> Floats:
    bursts = 0.0
    if stand_in.chaotic_from < stand_in.step:
        bursts = stand_in.swing * stand_in.run.problems.total_weight
    is_hopeless = ~(ratios < 1e50) | (bursts > _MOST_CHAOS * np.abs(ratios))
    return np.where(is_hopeless, -np.inf, _ACCURACY * ratios + bursts)
