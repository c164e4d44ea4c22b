"""Steps the nodes of some boxes, and tells how well they stand for their coordinates."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastequiv.checks import Floats
from fastequiv.engine.batch import Batch
from fastequiv.engine.compression.boxes import Box
from fastequiv.engine.compression.spaces import Space
from fastequiv.engine.compression.swings import swings
from fastequiv.engine.problem_batch import ProblemBatch
from fastequiv.engine.stepping import advance_to, skim_to, start_run

_KINK = 0.02  # about how far a polynomial misses (x − a)₊², over the square of the box's width
_ROUGH = 3  # a user's rule may have corners anywhere
_LAGS = 4  # spans of a moving average, over which it may trail iterates that have arrived
_STILL = 2.0**-30  # a move smaller than this part of x may be rounding


class Report(NamedTuple):
    """On one box, over one stretch of steps."""

    box: Box
    error: float  # how far its part of the ratio may be off, bursts aside
    raw_error: float  # the same before any discount
    worst_axis: int
    clearance: float  # its nodes' least squared error; 0 once one has stopped or turned round
    reach: float  # their largest squared error


class Nodes:
    """One run for the boxes `added`, less the boxes `removed`, which they replace."""

    def __init__(
        self, run: Batch, space: Space, added: list[Box], removed: list[Box], twin: bool = False
    ) -> None:
        self.space, self.boxes = space, added
        boxes = added + removed
        weights = np.array([box.weights for box in boxes])
        weights[len(added) :] *= -1
        arrays = space.nodes(np.stack([box.points for box in boxes], axis=1))
        rows = {n: np.broadcast_to(a, weights.shape).reshape(1, -1) for n, a in arrays.items()}
        multiplicity = 2 * weights.reshape(1, -1) / rows["curvature"]
        problem = ProblemBatch(initial_loss=np.ones(1), multiplicity=multiplicity, **rows)
        self.batch, self.size = replace(run, problems=problem), problem.size
        self._shape, self._mass = weights.shape, np.array([box.mass for box in added])
        # A linear rule swings too, but smoothly in the curvature.
        self._extremes = None if run.optimizer.linear_rule else np.empty((2, self.size))
        # Reviving depends on where stretches end, so a box and its removal would not cancel.
        self._run, self.step = start_run(self.batch, twin, self._extremes, revives=False), 0
        self._before = self.errors = self._run.errors().copy()
        self._has_turned = np.zeros(self.size, np.bool_)
        self._optimum = run.problems.farthest_optimum
        self.swing = 0.0  # the most by which turning round moved a node's squared error

    def advance(self, end: int) -> Floats:
        """Their part of the loss ratio at each step up to `end`."""
        self._begin_stretch()
        ratios = advance_to(self._run, self.batch, self.step, end)
        self._end_stretch(end)
        return ratios

    def catch_up(self, end: int) -> None:
        """Like `advance`, in memory that does not grow with the steps."""
        self._begin_stretch()
        skim_to(self._run, self.batch, self.step, end)
        self._end_stretch(end)

    def _begin_stretch(self) -> None:
        self._before = self.errors
        if self._extremes is not None:
            self._extremes[:] = self.errors

    def _end_stretch(self, end: int) -> None:
        before, after = self._before, self._run.errors().copy()
        self.errors, self.step = after, end
        if self._extremes is not None:
            each = swings(before, after, self._extremes)
            self._has_turned |= each > 0
            self.swing = float(each.max())

    def reports(self, jitter: float, discount: float = 1.0) -> list[Report]:
        """On each of the added boxes, over the last stretch. `jitter` is how far the iterates swing
        behind a moving average, which hides that they have arrived."""
        if not self.boxes:
            return []
        before, after, has_turned = map(self._by_box, (self._before, self.errors, self._has_turned))
        errors = self._errors_by_axis(before, after)
        is_moving = np.abs(after - before) > _STILL * (np.abs(after) + self._optimum)
        least, greatest = after.min(axis=(1, 2)), after.max(axis=(1, 2))
        clearance = np.maximum(np.maximum(least, -greatest), 0) ** 2
        is_near = clearance <= (_LAGS * jitter / (1 - self.batch.optimizer.ema)) ** 2
        errors[:, 0] += is_near * 2 * jitter * np.maximum(greatest, -least) * self._mass[:, 0]
        clearance *= (is_moving & ~has_turned).all(axis=(1, 2))
        peaks = self.errors**2 if self._extremes is None else (self._extremes**2).max(axis=0)
        reach = self._by_box(peaks).max(axis=(1, 2))
        total = errors.sum(axis=1)
        columns = discount * total, total, errors.argmax(axis=1), clearance, reach
        return list(map(Report, self.boxes, *(column.tolist() for column in columns)))

    def _by_box(self, values: NDArray[Any]) -> NDArray[Any]:
        """By added box, layer and point."""
        return values.reshape(self._shape)[: len(self.boxes)]

    def _errors_by_axis(self, before: Floats, after: Floats) -> Floats:
        grid, ends = self.space.grid, np.array([before, after])
        errors = grid.errors(ends**2).max(axis=0)
        if self._extremes is not None:
            # All of a narrow box may have come to a stop between the two looks.
            (wide, narrow), level = grid.spreads(ends), np.abs(after).min(axis=-1, keepdims=True)
            errors += (narrow < wide / 2) * _KINK * wide * (wide + 2 * level)
        if self.batch.optimizer.rule is None:
            errors *= _ROUGH
        return (errors * self._mass[..., None]).sum(axis=1)  # type: ignore[no-any-return]
