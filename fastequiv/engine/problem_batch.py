"""Problems laid out for the kernels."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from fastequiv.checks import Floats, Integers
from fastequiv.engine.native import Records, doubles, ffi, lib
from fastequiv.engine.options import sees_dense, step_cost
from fastequiv.optimizers import Optimizer
from fastequiv.problems import Dense, Quadratic
from fastequiv.problems.quadratic import damping_of

# Below this size a tree of quadrature rules saves nothing.
COMPRESSIBLE = 512
_SKETCHED = 64
_MOST_COPIES = 1 << 14  # by which the sampling error is down to about 0.2%
_ARRAYS = ("curvature", "start", "initial_loss", "optimum", "multiplicity", "noise", "buffer")


class ProblemBatch:
    """Problems of one size, as the rows of contiguous arrays.

    Attributes:
        dense: For one problem, the coordinates in which it is stepped, if not those of the arrays.
        is_rotated: Whether any of the problems has such coordinates, for some optimizer.
        damping: What a preconditioner has divided each gradient by, if that gradient is clipped.
        step_cost: The work of a step, as a number of coordinates of a diagonal problem.
    """

    dense: Dense | None = None
    is_rotated = False
    damping: Floats | None = None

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
        self.step_cost = self.size
        self.curvature = np.ascontiguousarray(curvature)
        self.start = np.ascontiguousarray(start)
        self.initial_loss = np.ascontiguousarray(initial_loss)
        self.optimum, self.multiplicity, self.noise, self.buffer = (
            None if array is None else np.ascontiguousarray(array)
            for array in (optimum, multiplicity, noise, buffer)
        )
        self._fields = {"size": self.size} | {n: doubles(getattr(self, n)) for n in _ARRAYS}
        self.pointer = ffi.new("fe_problems *", self._fields)
        self._trees: dict[str, Any] = {}

    @classmethod
    def of(cls, problems: Sequence[Quadratic]) -> "ProblemBatch":
        def rows(name: str, absent: float) -> Floats | None:
            arrays = [getattr(problem, name) for problem in problems]
            if all(array is None or (absent == 0 and not array.any()) for array in arrays):
                return None
            blank = np.broadcast_to(absent, problems[0].size)
            return _stacked([blank if array is None else array for array in arrays])

        batch = cls(
            _stacked([problem.curvature for problem in problems]),
            _stacked([problem.start for problem in problems]),
            np.array([problem.initial_loss for problem in problems]),
            rows("optimum", 0.0),
            rows("multiplicity", 1.0),
            rows("noise", 0.0),
        )
        batch.is_rotated = any(problem.dense for problem in problems)
        return batch

    def __len__(self) -> int:
        return len(self.initial_loss)

    @cached_property
    def sharpest(self) -> float:
        return float(self.curvature.max())

    @cached_property
    def weights(self) -> Floats:
        """For one problem, each coordinate's part of the loss ratio per unit of squared error."""
        return self.weight_columns()[:, 0]

    def weight_columns(self) -> Floats:
        """The `weights`, with a column for each problem."""
        counts = 1.0 if self.multiplicity is None else self.multiplicity
        return (self.curvature * counts).T / (2 * self.initial_loss)

    @cached_property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def heaviest(self) -> Integers:
        """The places of the coordinates with the most weight."""
        count = min(_SKETCHED, self.size)
        return np.argpartition(self.weights, -count)[-count:].copy()

    @cached_property
    def farthest_optimum(self) -> float:
        return 0.0 if self.optimum is None else float(np.abs(self.optimum).max())

    @cached_property
    def sketch(self) -> "ProblemBatch":
        """A few coordinates of one problem, drawn by their loss, which run roughly as all do."""
        shares = (self.weights * self.start[0] ** 2).cumsum()
        chosen = np.searchsorted(shares, (np.arange(_SKETCHED) + 0.5) / _SKETCHED * shares[-1])
        return self.subset(chosen, 1 / (_SKETCHED * self.start[0, chosen] ** 2))

    @cached_property
    def scouts(self) -> "ProblemBatch":
        """A few coordinates of one problem that show its bursts: some drawn by weight, and some
        that start ever nearer the optimum, which overshoot first."""
        weights = self.weights.cumsum()
        many = np.searchsorted(weights, (np.arange(4096) + 0.5) / 4096 * weights[-1])
        nearest = many[np.abs(self.start[0, many]).argsort(kind="stable")]
        chosen = np.r_[many[51::103], nearest[np.geomspace(1, 1024, 24).astype(np.int64) - 1]]
        return self.subset(chosen, self.weights[chosen])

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
        counts = weights if self.damping is None else (weights / self.damping[0]) * (1 - 1e-15)
        scale = min(1.0, _MOST_COPIES / counts.sum())
        copies = times * np.ceil(counts * scale).astype(np.int64)
        arrays = {name: getattr(self, name) for name in ("curvature", "start", "optimum", "noise")}
        arrays["multiplicity"] = (weights / copies)[None]
        repeated = {name: a.repeat(copies, axis=1) for name, a in arrays.items() if a is not None}
        copied = ProblemBatch(initial_loss=self.initial_loss, **repeated)
        if self.damping is not None:
            copied.damping = self.damping.repeat(copies, axis=1)
        return copied

    def have_offsets(self, questions: Records) -> NDArray[np.bool_]:
        """Whether each question decays toward a point other than the optimum."""
        decays: NDArray[np.bool_] = questions["settings"]["weight_decay"] != 0
        return decays & (self.optimum is not None)

    def compressed(self, questions: Records) -> Any:
        """`pointer`, with the quadrature trees that these questions need on a large problem. Each
        tree is built once."""
        if self.size < COMPRESSIBLE or len(self) > 1 or self.buffer is not None:
            return self.pointer
        offsets = 0 if self.optimum is None else np.count_nonzero(self.have_offsets(questions))
        needs = {
            "loss_spectrum": offsets < len(questions),
            "offset_spectrum": offsets > 0,
            "noise_spectrum": self.noise is not None,
        }
        for name, is_needed in needs.items():
            if is_needed and name not in self._trees:
                # Another thread may finish first, and be using its own.
                self._trees.setdefault(name, self._tree(name))
        return ffi.new("fe_problems *", self._fields | self._trees)

    def _tree(self, name: str) -> Any:
        weight, start, optimum = self.curvature, None, None
        if self.multiplicity is not None:
            weight = weight * self.multiplicity
        if name == "offset_spectrum":
            start, optimum = self.start, self.optimum
        elif name == "loss_spectrum":
            weight = weight * self.start * self.start
        elif self.noise is not None:
            weight = weight * self.noise
        arrays = [array for array in (self.curvature, weight, start, optimum) if array is not None]
        tree = lib.fe_spectrum_new(
            doubles(self.curvature), doubles(weight), doubles(start), doubles(optimum), self.size
        )
        if not tree:
            raise MemoryError(f"not enough memory to index a spectrum of {self.size:,} values")
        return ffi.gc(tree, lib.fe_spectrum_free, size=sum(array.nbytes for array in arrays))


def _stacked(arrays: list[Floats]) -> Floats:
    return arrays[0][None] if len(arrays) == 1 else np.stack(arrays)


_known: WeakKeyDictionary[Quadratic, dict[object, ProblemBatch]] = WeakKeyDictionary()


def problem_batch_for(problem: Quadratic, optimizer: Optimizer) -> ProblemBatch:
    """The problem as this optimizer sees it. Kept while the problem lives, to share its trees."""
    power = optimizer.preconditioning
    view: object = (power, optimizer.coordinatewise) if power else sees_dense(problem, optimizer)
    known = _known.get(problem, {})
    if view not in known:
        # One preconditioned copy is enough to keep; a sweep over powers would pile them up.
        kept = {key: known[key] for key in known if isinstance(key, bool)}
        known = _known[problem] = kept | {view: _as_seen(problem, optimizer)}
    return known[view]


def shares_a_batch(problem: Quadratic, optimizer: Optimizer) -> bool:
    """Whether it can be a row among others. One that gets compressed cannot."""
    is_damped = optimizer.preconditioning and not optimizer.coordinatewise
    return problem.size < COMPRESSIBLE and not is_damped and not sees_dense(problem, optimizer)


def _as_seen(problem: Quadratic, optimizer: Optimizer) -> ProblemBatch:
    power, dense = optimizer.preconditioning, problem.dense
    problems = ProblemBatch.of([problem.preconditioned(power) if power else problem])
    problems.is_rotated = dense is not None
    if power and not optimizer.coordinatewise:
        problems.damping = damping_of(problem.curvature, power)[None]
    if dense and sees_dense(problem, optimizer):
        problems.dense, problems.step_cost = dense, step_cost(problem, optimizer)
        # Small eigenvalues have lost digits that the matrix itself may still have.
        if (loss := dense.start @ dense.gradient / 2) > 0:
            problems.initial_loss[0] = loss
    return problems
