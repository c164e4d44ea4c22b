"""Loss curves from nodes."""

from functools import partial

import numpy as np

from fastequiv.checks import Floats, Integers
from fastequiv.engine import stepping
from fastequiv.engine.batch import Batch
from fastequiv.engine.compression import costs
from fastequiv.engine.compression.refining import settle
from fastequiv.engine.compression.stand_in import Estimate, StandIn

_ACCURACY = 1e-8
_MOST_CHAOS = 1e-4  # the part of the loss beyond which bursts are the curve, and not noise on it
_ROOM_FOR_BURSTS = 4  # swings
_FEW = 4  # steps that are worth settling one by one


def curve(run: Batch, steps: Integers | None) -> Floats:
    """At the sorted `steps`, or at every step through the horizon. Up to the last stretch that the
    nodes cannot settle, every coordinate is stepped."""
    last = run.horizon
    if last < 4 * costs.least_steps(run.problems.size):
        return stepping.curve(run, last if steps is None else steps)
    found = np.ones(last + 1 if steps is None else len(steps))
    stand_in, unsettled = StandIn(run, last, goes_on=True, for_curve=True), 0
    with np.errstate(all="ignore"):
        while stand_in.step < last:
            estimate = stand_in.advance()
            begin, end = estimate.begin, estimate.end
            if steps is None:
                places, wanted = slice(begin + 1, end + 1), np.arange(end - begin)
            else:
                places = slice(*np.searchsorted(steps, [begin, end], side="right"))
                wanted = steps[places] - begin - 1
            if len(wanted) and not make_accurate(
                stand_in, estimate, wanted if len(found) <= _FEW else None
            ):
                unsettled = places.stop
            found[places] = estimate.ratios[wanted]
    if unsettled:
        stepped = unsettled - 1 if steps is None else steps[:unsettled]
        found[:unsettled] = stepping.curve(run, stepped)
    return found


def make_accurate(stand_in: StandIn, estimate: Estimate, wanted: Integers | None) -> bool:
    """Makes these of the estimate's ratios accurate, or all, as far as chaos allows."""
    tolerance = partial(_tolerance, stand_in)
    if wanted is None:
        return settle(stand_in, estimate, tolerance)
    parts = (estimate.part(step, step) for step in wanted.tolist())
    return all(settle(stand_in, part, tolerance, lasts=False) for part in parts)


def _tolerance(stand_in: StandIn, ratios: Floats) -> Floats:
    """Once chaos has begun, no two ways to compute a curve agree on its bursts."""
    chaos = 0.0
    if stand_in.chaotic_from < stand_in.step:
        chaos = _ROOM_FOR_BURSTS * stand_in.swing * stand_in.run.problems.total_weight
    allowed = np.minimum(_ACCURACY * ratios + chaos, _MOST_CHAOS * ratios)
    return np.where(ratios < 1e50, allowed, -np.inf)
