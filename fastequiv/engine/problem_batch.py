"""Problems laid out for the kernels."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fastequiv.checks import Floats, Integers
from fastequiv.engine.native import doubles, ffi, lib
from fastequiv.optimizers import Optimizer
from fastequiv.problems import Quadratic

# Below this size a tree of quadrature rules saves nothing.
COMPRESSIBLE = 512
_SKETCHED = 64
_MOST_COPIES = 1 << 14  # by which the sampling error is down to about 0.2%
_ARRAYS = ("curvature", "start", "initial_loss", "optimum", "multiplicity", "noise", "buffer")


class ProblemBatch:
    """Problems of one size, as the rows of contiguous arrays."""

    def __init__(
        self,
        curvature: Floats,
        start: Floats,
        initial_loss: Floats,
        optimum: Floats | None = None,
        multiplicity: Floats | None = None,
        noise: Floats | None = None,
        buffer: Floats | None = None,  # the momentum of a linear run that is under way
    ) -> None:
        self.size: int = curvature.shape[-1]
        self.curvature = np.ascontiguousarray(curvature)
        self.start = np.ascontiguousarray(start)
        self.initial_loss = np.ascontiguousarray(initial_loss)
        self.optimum, self.multiplicity, self.noise, self.buffer = (
            None if array is None else np.ascontiguousarray(array)
            for array in (optimum, multiplicity, noise, buffer)
        )
        self._fields = {"size": self.size} | {n: doubles(getattr(self, n)) for n in _ARRAYS}
        self.pointer = ffi.new("fe_problems *", self._fields)
        self._compressed: tuple[Any, ...] | None = None

    @classmethod
    def of(cls, problems: Sequence[Quadratic]) -> "ProblemBatch":
        def rows(name: str, absent: float) -> Floats | None:
            arrays = [getattr(problem, name) for problem in problems]
            if all(array is None or (absent == 0 and not array.any()) for array in arrays):
                return None
            blank = np.broadcast_to(absent, problems[0].size)
            return _stacked([blank if array is None else array for array in arrays])

        return cls(
            _stacked([problem.curvature for problem in problems]),
            _stacked([problem.start for problem in problems]),
            np.array([problem.initial_loss for problem in problems]),
            rows("optimum", 0.0),
            rows("multiplicity", 1.0),
            rows("noise", 0.0),
        )

    def __len__(self) -> int:
        return len(self.initial_loss)

    @cached_property
    def sharpest(self) -> float:
        return float(self.curvature.max())

    @cached_property
    def weights(self) -> Floats:
        """For one problem, each coordinate's part of the loss ratio per unit of squared error."""
        counts = 1.0 if self.multiplicity is None else self.multiplicity[0]
        return self.curvature[0] * counts / (2 * self.initial_loss[0])  # type: ignore[no-any-return]

    @cached_property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def farthest_optimum(self) -> float:
        return 0.0 if self.optimum is None else float(np.abs(self.optimum).max())

    @cached_property
    def sketch(self) -> "ProblemBatch":
        """A few coordinates of one problem, drawn by their loss, which run roughly as all do."""
        shares = (self.weights * self.start[0] ** 2).cumsum()
        chosen = np.searchsorted(shares, (np.arange(_SKETCHED) + 0.5) / _SKETCHED * shares[-1])
        return self.subset(chosen, 1 / (_SKETCHED * self.start[0, chosen] ** 2))

    def subset(self, members: Integers, weights: Floats) -> "ProblemBatch":
        """Some coordinates of one problem, with other `weights`. Its loss is a loss ratio."""
        arrays = {name: getattr(self, name) for name in ("curvature", "start", "optimum", "noise")}
        few = {name: array[:, members] for name, array in arrays.items() if array is not None}
        few["multiplicity"] = 2 * weights / np.where(weights > 0, few["curvature"], 1.0)
        return ProblemBatch(initial_loss=np.ones(1), **few)

    def row(self, index: int) -> "ProblemBatch":
        """One of the problems, as a batch of its own."""
        if len(self) == 1:
            return self
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        return ProblemBatch(**{n: a[index : index + 1] for n, a in arrays.items() if a is not None})

    def with_copies(self, times: int = 1) -> "ProblemBatch":
        """For sampling noise: each entry as independent coordinates, `times` as many as it stands
        for, which share its weight."""
        if self.multiplicity is None and times == 1:
            return self
        weights = np.ones(self.size) if self.multiplicity is None else self.multiplicity[0]
        scale = min(1.0, _MOST_COPIES / weights.sum())
        copies = times * np.ceil(weights * scale).astype(np.int64)
        arrays = {name: getattr(self, name) for name in ("curvature", "start", "optimum", "noise")}
        arrays["multiplicity"] = (weights / copies)[None]
        repeated = {name: a.repeat(copies, axis=1) for name, a in arrays.items() if a is not None}
        return ProblemBatch(initial_loss=self.initial_loss, **repeated)

    def compressed(self) -> Any:
        """`pointer`, with the quadrature trees of a large problem, which are built once."""
        if self.size < COMPRESSIBLE or len(self) > 1 or self.buffer is not None:
            return self.pointer
        if self._compressed is None:
            weight = self.curvature
            if self.multiplicity is not None:
                weight = weight * self.multiplicity
            trees = {"loss_spectrum": self._tree(weight * self.start * self.start)}
            if self.noise is not None:
                trees["noise_spectrum"] = self._tree(weight * self.noise)
            built = ffi.new("fe_problems *", self._fields | trees), trees
            # Another thread may have finished first, and be using its own.
            self._compressed = self._compressed or built
        return self._compressed[0]

    def _tree(self, weight: Floats) -> Any:
        tree = lib.fe_spectrum_new(doubles(self.curvature), doubles(weight), self.size)
        if not tree:
            raise MemoryError(f"not enough memory to index a spectrum of {self.size:,} values")
        return ffi.gc(tree, lib.fe_spectrum_free, size=16 * self.size)


def _stacked(arrays: list[Floats]) -> Floats:
    return arrays[0][None] if len(arrays) == 1 else np.stack(arrays)


_known: WeakKeyDictionary[Quadratic, dict[float, ProblemBatch]] = WeakKeyDictionary()


def problem_batch_for(problem: Quadratic, optimizer: Optimizer) -> ProblemBatch:
    """The problem as this optimizer sees it. Kept while the problem lives, to share its trees."""
    power = optimizer.preconditioning
    known = _known.get(problem, {})
    if power not in known:
        problems = ProblemBatch.of([problem.preconditioned(power) if power else problem])
        # One preconditioned copy is enough to keep; a sweep over powers would pile them up.
        known = _known[problem] = {key: known[key] for key in known if key == 0} | {power: problems}
    return known[power]
