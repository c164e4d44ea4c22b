"""Boxes of a space, each with a grid of nodes that integrates polynomials over its coordinates."""

import threading
from functools import cache, cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fastequiv import threads
from fastequiv.checks import Floats
from fastequiv.engine.batch import Batch
from fastequiv.engine.compression.spaces import GeneralSpace, LinearSpace, Space
from fastequiv.engine.problem_batch import ProblemBatch

_PARTS = 4
_AT_ONCE = 1 << 13  # coordinates whose polynomials stay in the cache
_KEPT_PER_COORDINATE = 8  # indices, of four bytes each, in the boxes that a tree remembers


@cache
def _grid(order: int) -> tuple[Floats, Floats]:
    """Chebyshev points, and the matrix from values there to coefficients. The points include the
    ends, so that no kink can hide outside them."""
    points = -np.cos(np.linspace(0, np.pi, order))
    return points, np.linalg.inv(_chebyshev(points, order).T)


def _chebyshev(positions: Floats, order: int) -> Floats:
    rows, twice = np.ones((order, len(positions))), 2 * positions
    rows[1:2] = positions
    for degree in range(2, order):
        np.multiply(twice, rows[degree - 1], out=rows[degree])
        rows[degree] -= rows[degree - 2]
    return rows


class Box:
    """`points` has a row for each axis, and `weights` for each layer. `mass` is each layer's
    absolute weight, or 0 if the box is so small that its nodes are its coordinates."""

    def __init__(self, space: Space, members: Any) -> None:
        self.members = members
        self.weight = float(space.unit_weights[members].sum())
        values = [axis.values[members] for axis in space.axes]
        self.ends = [(float(own.min()), float(own.max())) for own in values]
        count = int(np.prod([axis.order for axis in space.axes]))
        if len(members) <= count:
            spare = (0, 0), (0, count - len(members))
            self.points = np.pad(values, spare, "edge")
            self.weights = np.pad(space.weights(members), spare)
            self.mass = np.zeros(len(self.weights))
            return
        grids = [
            axis.at(_grid(axis.order)[0], *ends)
            for axis, ends in zip(space.axes, self.ends, strict=True)
        ]
        self.points = np.reshape(np.meshgrid(*grids, indexing="ij"), (len(grids), count))
        moments, self.mass = self._moments(space, values)
        for index, axis in enumerate(space.axes, 1):
            moments = _along(index, _grid(axis.order)[1].T, moments)
        self.weights = moments.reshape(-1, count)

    def _moments(self, space: Space, values: list[Floats]) -> tuple[Floats, Floats]:
        moments: Any = 0.0
        mass: Any = 0.0
        for at in range(0, len(self.members), _AT_ONCE):
            part = slice(at, at + _AT_ONCE)
            terms = space.weights(self.members[part])
            mass += np.abs(terms).sum(axis=1)
            *others, last = (
                _chebyshev(axis.positions(own[part], *ends), axis.order)
                for axis, own, ends in zip(space.axes, values, self.ends, strict=True)
            )
            for polynomials in others:
                terms = terms[..., None, :] * polynomials
            moments += (terms.reshape(-1, last.shape[1]) @ last.T).reshape(*terms.shape[:-1], -1)
        return moments, mass


def _along(index: int, matrix: Floats, array: Floats) -> Floats:
    return np.moveaxis(np.moveaxis(array, index, -1) @ matrix.T, -1, index)


def interpolation_errors(space: Space, values: Floats) -> Floats:
    """From values by box, layer and point: how far each polynomial may be off, along each axis.

    That is the last coefficient, and what the two before it would lead one to expect for it; and
    several times that if they do not decay, since the rest then add up.
    """
    orders = [axis.order for axis in space.axes]
    coefficients = values.reshape(*values.shape[:2], *orders)
    for index, order in enumerate(orders, 2):
        coefficients = _along(index, _grid(order)[1], coefficients)
    errors = np.zeros((*values.shape[:2], len(orders)))
    for index, order in enumerate(orders):
        if order > 1:
            by_degree = np.moveaxis(np.abs(coefficients), index + 2, 0)[-3:]
            third, second, last = by_degree.reshape(3, *values.shape[:2], -1).sum(axis=-1)
            decay = second / np.maximum(third, second + 1e-300)
            errors[..., index] = (last + second * decay) * (1.5 + 3 * decay**2)
    return errors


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
