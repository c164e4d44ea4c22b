"""Boxes of a space, each with a grid of nodes that integrates polynomials over its coordinates."""

import threading
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fastequiv import threads
from fastequiv.checks import Floats
from fastequiv.engine.batch import Batch
from fastequiv.engine.compression.polynomials import chebyshev
from fastequiv.engine.compression.spaces import GeneralSpace, LinearSpace, Space
from fastequiv.engine.problem_batch import ProblemBatch

_PARTS = 4
_AT_ONCE = 1 << 13  # coordinates whose polynomials stay in the cache
_KEPT_PER_COORDINATE = 8  # indices, of four bytes each, in the boxes that a tree remembers


class Box:
    """`points` has a row for each axis, and `weights` for each layer. `mass` is each layer's
    absolute weight, or 0 if the box is so small that its nodes are its coordinates."""

    def __init__(self, space: Space, members: Any) -> None:
        self.members = members
        self.weight = float(space.unit_weights[members].sum())
        values = [axis.values[members] for axis in space.axes]
        self.ends = [(float(own.min()), float(own.max())) for own in values]
        grid = space.grid
        if len(members) <= grid.size:
            spare = (0, 0), (0, grid.size - len(members))
            self.points = np.pad(values, spare, "edge")
            self.weights = np.pad(space.weights(members), spare)
            self.mass = np.zeros(len(self.weights))
            return
        each = zip(space.axes, grid.positions, self.ends, strict=True)
        self.points = np.array([axis.at(positions, *ends) for axis, positions, ends in each])
        moments, self.mass = self._moments(space, values)
        self.weights = moments.reshape(-1, grid.size) @ grid.to_coefficients.T

    def _moments(self, space: Space, values: list[Floats]) -> tuple[Floats, Floats]:
        moments: Any = 0.0
        mass: Any = 0.0
        for at in range(0, len(self.members), _AT_ONCE):
            part = slice(at, at + _AT_ONCE)
            terms = space.weights(self.members[part])
            mass += np.abs(terms).sum(axis=1)
            *others, last = (
                chebyshev(axis.positions(own[part], *ends), axis.order)
                for axis, own, ends in zip(space.axes, values, self.ends, strict=True)
            )
            for polynomials in others:
                terms = terms[..., None, :] * polynomials
            moments += (terms.reshape(-1, last.shape[1]) @ last.T).reshape(*terms.shape[:-1], -1)
        return moments, mass


class Tree:
    """The boxes of one space, made on demand and shared by the questions on a problem."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self._parts: dict[tuple[Box, int], list[Box]] = {}
        self._kept, self._lock = 0, threading.Lock()

    @cached_property
    def _first_boxes(self) -> list[Box]:
        space = self.space
        members = np.flatnonzero(space.weights(slice(None)).any(axis=0)).astype(np.int32)
        index = max(range(len(space.axes)), key=lambda index: space.axes[index].order)
        parts = _PARTS
        if isinstance(space, LinearSpace):  # a factor of four each
            curvature = space.curvature[members]
            parts = int(min((np.log2(curvature.max()) - np.log2(curvature.min())) / 2 + 1, 32))
        return self._cut(members, index, parts)

    def first_boxes(self) -> list[Box]:
        with self._lock:
            return self._first_boxes

    def split(self, box: Box, axis: int) -> list[Box]:
        """Along this axis, or along another if the box has no width there."""
        if (known := self._parts.get((box, axis))) is not None:
            return known
        wide = [index for index, (low, high) in enumerate(box.ends) if low < high]
        parts = self._cut(box.members, axis if axis in wide or not wide else wide[0], _PARTS)
        with self._lock:
            self._kept += len(box.members) + 256 * len(parts)
            if self._kept > _KEPT_PER_COORDINATE * len(self.space.start) + (1 << 22):
                self._parts, self._kept = {}, 0
            return self._parts.setdefault((box, axis), parts)

    def _cut(self, members: Any, index: int, parts: int) -> list[Box]:
        threads.poll()
        axis = self.space.axes[index]
        values = axis.values[members]
        part_of = np.zeros(len(members), np.int8)
        for cut in axis.cuts(values.min(), values.max(), parts):
            part_of += values > cut
        chosen = (members[part_of == part] for part in range(parts))
        return [Box(self.space, own) for own in chosen if len(own)]


_trees: WeakKeyDictionary[ProblemBatch, dict[tuple[bool, ...], Tree]] = WeakKeyDictionary()
_making = threading.Lock()


def tree_for(run: Batch) -> Tree:
    """Kept while the problem lives."""
    problem, optimizer = run.problems, run.optimizer
    is_built_in = optimizer.rule is not None
    decays = not is_built_in or optimizer.settings["weight_decay"] > 0
    decays &= problem.optimum is not None
    is_noisy = run.options.batch_size is not None
    with _making:
        known = _trees.setdefault(problem, {})
        if (key := (optimizer.linear_rule, is_built_in, decays, is_noisy)) not in known:
            known[key] = Tree(
                LinearSpace(problem, decays, is_noisy)
                if optimizer.linear_rule
                else GeneralSpace(problem, is_odd=is_built_in, sees_optimum=decays)
            )
        return known[key]
