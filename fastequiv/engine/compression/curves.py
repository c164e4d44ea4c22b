"""Loss curves from nodes."""

import numpy as np

from fastequiv.checks import Floats, Integers
from fastequiv.engine import stepping
from fastequiv.engine.batch import Batch
from fastequiv.engine.compression import costs
from fastequiv.engine.compression.stand_in import Estimate, StandIn, stretches

_ACCURACY = 1e-8
_MOST_CHAOS = 1e-4  # the part of the loss beyond which bursts are the curve, and not noise on it
_PARTED = 0.01  # of a swing: how far apart a node and its twin are once chaos has begun
_FEW = 8  # steps in a stretch that are worth settling one by one


def curve(run: Batch, steps: Integers | None) -> Floats:
    """At the sorted `steps`, or at every step through the horizon. Up to the last stretch that the
    nodes cannot settle, every coordinate is stepped."""
    last = run.horizon
    if last < 4 * costs.least_steps(run.problems.size):
        return stepping.curve(run, last if steps is None else steps)
    found = np.ones(last + 1 if steps is None else len(steps))
    nodes, unsettled = _Curve(run), 0
    with np.errstate(all="ignore"):
        for end in stretches(last):
            estimate = nodes.advance(end)
            if steps is None:
                places, wanted = slice(estimate.begin + 1, end + 1), np.arange(end - estimate.begin)
            else:
                places = slice(*np.searchsorted(steps, [estimate.begin, end], side="right"))
                wanted = steps[places] - estimate.begin - 1
            if not nodes.settle(estimate, wanted):
                unsettled = places.stop
            found[places] = estimate.ratios[wanted]
    if unsettled:
        found[:unsettled] = stepping.curve(
            run, unsettled - 1 if steps is None else steps[:unsettled]
        )
    return found


class _Curve:
    def __init__(self, run: Batch) -> None:
        self.stand_in, self.is_chaotic = StandIn(run, run.horizon, has_twin=True), False

    def advance(self, end: int) -> Estimate:
        estimate = self.stand_in.advance(end)
        nodes, twin = self.stand_in.groups[0], self.stand_in.twin
        if twin and nodes.swing > 0:
            gap = np.abs(nodes.errors - twin.errors).max()
            self.is_chaotic |= bool(gap > _PARTED * nodes.swing**0.5)
        return estimate

    def settle(self, estimate: Estimate, wanted: Integers) -> bool:
        if len(wanted) > _FEW:
            return self.stand_in.settle(estimate, self._tolerance, counts_bursts=False)
        parts = (estimate.part(step, step) for step in wanted.tolist())
        return all(
            self.stand_in.settle(part, self._tolerance, False, lasts=False) for part in parts
        )

    def _tolerance(self, ratios: Floats) -> Floats:
        bursts = (
            self.stand_in.swing * self.stand_in.run.problems.total_weight
            if self.is_chaotic
            else 0.0
        )
        is_hopeless = ~(ratios < 1e50) | (bursts > _MOST_CHAOS * np.abs(ratios))
        return np.where(is_hopeless, -np.inf, _ACCURACY * ratios + bursts)
