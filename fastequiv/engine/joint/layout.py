"""Problems as the joint kernel takes them."""

from functools import cached_property
from math import prod
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fastequiv.checks import Floats
from fastequiv.engine.native import doubles, lib, records
from fastequiv.engine.problem_batch import ProblemBatch
from fastequiv.problems.dense import with_eigenvalues

_VECTOR = 8  # doubles in the widest one


def aligned_zeros(*shape: int) -> Floats:
    """An array that begins where a vector may."""
    count = prod(shape)
    spare = np.zeros(count + _VECTOR)
    skipped = -spare.__array_interface__["data"][0] // spare.itemsize % _VECTOR
    return spare[skipped : skipped + count].reshape(shape)


class Bands:
    """A block-diagonal matrix as an `fe_matrix`."""

    def __init__(self, blocks: Floats, size: int) -> None:
        block, tops = blocks.shape[1], np.arange(0, size, lib.FE_BAND)
        begins = tops // block * block
        ends = ((np.minimum(tops + lib.FE_BAND, size) - 1) // block + 1) * block
        width = int((np.minimum(ends, size) - begins).max())
        first = np.minimum(begins, size - width)
        entries = aligned_zeros(len(tops), width, lib.FE_BAND)
        for band, (top, left) in enumerate(zip(tops.tolist(), first.tolist(), strict=True)):
            bottom = min(top + lib.FE_BAND, size)
            for index in range(top // block, (bottom - 1) // block + 1):
                begin, end = index * block, min((index + 1) * block, size)
                low, high = max(top, begin), min(bottom, end)
                part = blocks[index, : end - begin, low - begin : high - begin]
                entries[band, begin - left : end - left, low - top : high - top] = part
        self.entry_count = size * width
        self.fields = doubles(entries), records("int64_t", first), width


class Layout:
    """A `ProblemBatch` in padded rows.

    Attributes:
        size: The coordinates that are stepped.
        stride: The length of a padded row.
        start: A row for each problem, without padding.
        fields: Those of an `fe_joint_problems`, but for noise.
        has_optimum: For each problem, whether that is other than 0.
        sharpest: Each problem's largest curvature.
        rounding_scale: Each problem's, as csrc/joint/calm.h defines it.
        entry_count: How many of a Hessian's entries a product reads.
    """

    def __init__(self, problems: ProblemBatch) -> None:
        self._dense, self._noise = problems.dense, problems.noise
        self._shape = problems.curvature.shape
        self.start = problems.start if self._dense is None else self._dense.start[None]
        self.size: int = self.start.shape[1]
        self.stride = self.size + -self.size % _VECTOR
        self.fields: dict[str, Any] = {"size": self.size, "stride": self.stride}
        self.entry_count, optimum, diagonal = 0, problems.optimum, problems.curvature
        if self._dense is None:
            weights = self._rows(problems.multiplicity)
            self.fields["multiplicity"] = self.fields["norm_weights"] = weights
            if problems.damping is not None and problems.multiplicity is not None:
                self.fields["norm_weights"] = self._rows(problems.multiplicity * problems.damping)
        else:
            hessian = Bands(self._dense.hessian_blocks, self.size)
            self.fields["hessian"], self.entry_count = hessian.fields, hessian.entry_count
            optimum = self._dense.optimum[None] if self._dense.optimum.any() else None
            diagonal = self._dense.hessian_blocks.diagonal(0, 1, 2).reshape(1, -1)[:, : self.size]
        self.fields["optimum"], self.fields["curvature"] = self._rows(optimum), self._rows(diagonal)
        self.sharpest = problems.curvature.max(axis=1)
        reaches = np.abs(self.start) + (0.0 if optimum is None else np.abs(optimum))
        stiffness = self.sharpest[:, None] if self._dense else diagonal
        if problems.multiplicity is not None:
            stiffness = stiffness * problems.multiplicity
        highest = (stiffness * reaches * reaches).sum(axis=1) / 2
        self.rounding_scale = np.sqrt(highest / problems.initial_loss)
        self.has_optimum = np.zeros(len(self.start), bool)
        if optimum is not None:
            self.has_optimum |= optimum.any(axis=1)

    def _rows(self, values: Floats | None) -> Any:
        if values is None:
            return doubles(None)
        rows = aligned_zeros(len(values), self.stride)
        rows[:, : self.size] = values
        return doubles(rows)

    @cached_property
    def rule_fields(self) -> dict[str, Any]:
        """A user's rule always reads an optimum."""
        if self.fields["optimum"]:
            return {}
        return {"optimum": doubles(aligned_zeros(len(self.start), self.stride))}

    @cached_property
    def noise_fields(self) -> dict[str, Any]:
        """A dense problem's noise is independent along its eigenvectors."""
        spread = np.zeros(self._shape) if self._noise is None else np.sqrt(self._noise)
        if self._dense is None:
            return {"spread": self._rows(spread)}
        root = with_eigenvalues(self._dense.vector_blocks, spread[0])
        return {"noise_root": Bands(root, self.size).fields}


_known: WeakKeyDictionary[ProblemBatch, Layout] = WeakKeyDictionary()


def layout_of(problems: ProblemBatch) -> Layout:
    """Kept while the problems live."""
    if problems not in _known:
        _known[problems] = Layout(problems)
    return _known[problems]
