"""The quadratic that optimizers are run on."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from fastequiv import checks
from fastequiv.checks import FINITE, NON_NEGATIVE, POSITIVE, Floats, InputError, Integers, Interval
from fastequiv.problems import eigen
from fastequiv.problems.dense import MAX_DENSE, Dense, check_size, rotation_of

if TYPE_CHECKING:
    from fastequiv.optimizers import Optimizer

INITIAL_LOSS = Interval(1e-100, 1e100)

# Where the coordinates came from. Adaptive optimizers need the original ones, or a dense form.
Basis = Literal["original", "eigenvectors", "fitted"]
Start = ArrayLike | Literal["normal"]


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Quadratic:
    """The loss `L(x) = ½ Σ multiplicity_j · curvature_j · (x_j − optimum_j)²`, started at `x0`.

    Scalars broadcast.

    Args:
        curvature: Each entry's curvature, which must not be negative.
        x0: The start, or "normal" for a standard normal number in each entry. Adaptive optimizers
            hardly see curvature, so from equal starts they move all coordinates alike.
        optimum: Where the loss is zero.
        multiplicity: How many equal coordinates each entry stands for. It need not be whole.
        noise: The variance of one example's gradient, used with `batch_size=`.
        basis: Where the coordinates came from. Adaptive optimizers need the "original" ones.
        seed: Picks the normal start, which is `numpy.random.default_rng(seed).standard_normal`.

    Attributes:
        start: `x0 − optimum`, which is what the kernels step.
        initial_loss: `L(x0)`.
        least_ratio: For a fitted problem, the loss ratio below which its log says nothing; else 0.
        dense: For a problem from `from_hessian`, `from_least_squares` or `rotated`, its `hessian`,
            `x0` and `optimum` in your coordinates, in which optimizers run; else None. The
            problem's own arrays then hold its parts along the eigenvectors.
        lost_size: The number of your coordinates, if they were too many to keep in `dense`; else 0.

    Raises:
        ValueError: If a value is out of range, the lengths differ, or the initial loss is zero.

    >>> Quadratic([0.001, 0.5], x0=[10, 1])
    Quadratic(2 coordinates, curvature 0.001 to 0.5, initial loss 0.3)
    """

    curvature: Floats
    x0: Floats
    optimum: Floats
    start: Floats
    multiplicity: Floats | None
    noise: Floats | None
    initial_loss: float
    basis: Basis
    least_ratio: float = 0.0
    dense: Dense | None = None
    lost_size: int = 0

    def __init__(
        self,
        curvature: ArrayLike,
        x0: Start = 1.0,
        optimum: ArrayLike = 0.0,
        *,
        multiplicity: ArrayLike | None = None,
        noise: ArrayLike | None = None,
        basis: Basis = "original",
        seed: int = 0,
    ) -> None:
        arrays = _checked(curvature, optimum, multiplicity, noise)
        point = _starting_point(x0, seed, checks.same_length(**arrays))
        checks.same_length(x0=point, **arrays)
        start = point - arrays["optimum"] if arrays["optimum"].any() else point
        self._fill({**arrays, "x0": point, "start": start}, basis)

    def _fill(self, arrays: dict[str, Floats], basis: Basis) -> None:
        size = checks.same_length(**arrays)
        values: dict[str, Any] = {"multiplicity": None, "noise": None}
        values |= {name: np.broadcast_to(array, size) for name, array in arrays.items()}
        values["basis"] = checks.choice("basis", basis, ("original", "eigenvectors", "fitted"))
        self.__dict__.update(values)
        loss = self.__dict__["initial_loss"] = float(self._losses().sum())
        if loss == 0:
            raise InputError(
                "the initial loss is zero: x0 is at the optimum wherever curvature > 0"
            )
        checks.number("the initial loss", loss, INITIAL_LOSS)

    @classmethod
    def _from_start(cls, start: Floats, arrays: dict[str, Floats], basis: Basis) -> Self:
        """Takes x0 − optimum as it is; forming it from x0 would lose digits."""
        checks.numbers("x0 - optimum", start, FINITE)
        x0 = start + arrays["optimum"] if arrays["optimum"].any() else start
        problem = cls.__new__(cls)
        problem._fill({**arrays, "x0": x0, "start": start}, basis)
        return problem

    def _with_dense(self, dense: Dense | int | None) -> Self:
        """For a problem that was just made. A number stands for coordinates that are not kept."""
        self.__dict__["lost_size" if isinstance(dense, int) else "dense"] = dense
        return self

    @classmethod
    def from_shares(
        cls,
        curvature: ArrayLike,
        shares: ArrayLike,
        *,
        grad_norm: float | None = None,
        optimum: ArrayLike = 0.0,
        multiplicity: ArrayLike | None = None,
        noise: ArrayLike | None = None,
        basis: Basis = "original",
    ) -> Self:
        """The problem in which each entry holds a given share of the initial loss.

        Args:
            curvature: Each entry's curvature, which must not be negative.
            shares: Each entry's part of the loss. They are scaled to sum to 1, and must be 0
                wherever the curvature is.
            grad_norm: The norm of the initial gradient. Without it, the initial loss is 1.
            optimum: Where the loss is zero.
            multiplicity: How many equal coordinates each entry stands for.
            noise: The variance of one example's gradient, used with `batch_size=`.
            basis: Where the coordinates came from. Adaptive optimizers need the "original" ones.

        Returns:
            The problem.

        >>> Quadratic.from_shares([0.001, 0.5], [1, 49]).shares
        array([0.02, 0.98])
        """
        arrays = _checked(curvature, optimum, multiplicity, noise)
        weights = checks.numbers("shares", shares, NON_NEGATIVE)
        weights = np.broadcast_to(weights, checks.same_length(shares=weights, **arrays))
        if not weights.any():
            raise InputError("the initial loss is zero: shares must not all be 0")
        start = start_for_shares(
            arrays["curvature"],
            weights,
            arrays.get("multiplicity", 1.0),
            None if grad_norm is None else checks.number("grad_norm", grad_norm, POSITIVE),
        )
        return cls._from_start(start, arrays, basis)

    @classmethod
    def from_gradient(
        cls,
        curvature: ArrayLike,
        gradient: ArrayLike,
        *,
        optimum: ArrayLike = 0.0,
        multiplicity: ArrayLike | None = None,
        noise: ArrayLike | None = None,
        basis: Basis = "original",
    ) -> Self:
        """The problem that starts with a given gradient.

        Args:
            curvature: Each entry's curvature, which must not be negative.
            gradient: Each entry's gradient at the start, which must be 0 wherever the curvature is.
            optimum: Where the loss is zero.
            multiplicity: How many equal coordinates each entry stands for.
            noise: The variance of one example's gradient, used with `batch_size=`.
            basis: Where the coordinates came from. Adaptive optimizers need the "original" ones.

        Returns:
            The problem.
        """
        arrays = _checked(curvature, optimum, multiplicity, noise)
        slope = checks.numbers("gradient", gradient, FINITE)
        checks.same_length(gradient=slope, **arrays)
        start = _per_curvature("gradient", slope, arrays["curvature"])
        return cls._from_start(start, arrays, basis)

    @classmethod
    def power_law(cls, size: int, exponent: float = 1.0, top: float = 1.0, **rest: Any) -> Self:
        """Curvatures `top / j^exponent` for `j = 1..size`.

        Args:
            size: The number of coordinates.
            exponent: How fast the curvatures fall.
            top: The largest curvature.
            **rest: Goes to `Quadratic`, such as `x0="normal"` and `seed`.

        Returns:
            The problem.
        """
        ranks = np.arange(1.0, checks.integer("size", size, 1, checks.MAX_SIZE) + 1)
        ranks **= checks.number("exponent", exponent, Interval(0, 30))
        return cls(np.divide(checks.number("top", top, POSITIVE), ranks, out=ranks), **rest)

    @classmethod
    def log_spaced(cls, size: int, low: float, high: float, **rest: Any) -> Self:
        """Curvatures at equal ratios.

        Args:
            size: The number of coordinates.
            low: The first curvature.
            high: The last curvature.
            **rest: Goes to `Quadratic`, such as `x0="normal"` and `seed`.

        Returns:
            The problem.
        """
        ends = checks.number("low", low, POSITIVE), checks.number("high", high, POSITIVE)
        return cls(np.geomspace(*ends, checks.integer("size", size, 1, checks.MAX_SIZE)), **rest)

    @classmethod
    def from_spectrum(
        cls,
        eigenvalues: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        drop_negative: bool = False,
        **rest: Any,
    ) -> Self:
        """The problem with a Hessian's spectrum.

        Args:
            eigenvalues: The eigenvalues, or Lanczos nodes with a row for each run, as PyHessian's
                `density` returns them.
            weights: The nodes' weights, which become multiplicities.
            drop_negative: Whether to leave out negative eigenvalues, which are otherwise refused.
            **rest: Goes to `Quadratic`, such as `x0="normal"` and `seed`.

        Returns:
            The problem.
        """
        curvature, multiplicity = eigen.density(eigenvalues, weights, drop_negative)
        return cls(curvature, **{"multiplicity": multiplicity, "basis": "eigenvectors", **rest})

    @classmethod
    def from_hessian(
        cls,
        hessian: ArrayLike,
        x0: Start,
        optimum: ArrayLike = 0.0,
        *,
        drop_negative: bool = False,
        seed: int = 0,
    ) -> Self:
        """The loss `½ (x − optimum)ᵀ·hessian·(x − optimum)`.

        Args:
            hessian: A symmetric matrix.
            x0: The start, in the matrix's coordinates, or "normal" for a standard normal one.
            optimum: Where the loss is zero, in the same coordinates.
            drop_negative: Whether to count negative eigenvalues as 0. They are otherwise refused.
            seed: Picks the normal start.

        Returns:
            The problem. Every optimizer runs on it in the matrix's coordinates, if those are at
            most 4,096 or the matrix is diagonal. Otherwise only SGD does.
        """
        curvature, vectors, matrix = eigen.diagonalised(hessian, drop_negative)
        given = x0 if isinstance(x0, str) else eigen.real_array("x0", x0)
        point = _starting_point(given, seed, len(curvature))
        best = checks.numbers("optimum", eigen.real_array("optimum", optimum), FINITE)
        if checks.same_length(hessian=curvature, x0=point, optimum=best) > len(curvature):
            raise InputError("x0 and optimum must be single numbers for a hessian of one row")
        if vectors is None:
            return cls(curvature, point, best)
        size = len(vectors)
        point, best, start = (np.broadcast_to(v, size) for v in (point, best, point - best))
        arrays = _checked(curvature, best @ vectors, None, None)
        problem = cls._from_start(start @ vectors, arrays, "eigenvectors")
        if size > MAX_DENSE:
            return problem._with_dense(size)
        return problem._with_dense(Dense(point, best, start, matrix[None], vectors[None]))

    @classmethod
    def from_least_squares(cls, X: ArrayLike, y: ArrayLike) -> Self:
        """Half the mean squared error of `X @ w` against `y`, above its minimum, from `w = 0`.

        Args:
            X: The inputs, a row for each example.
            y: The value to fit for each example.

        Returns:
            The problem. Every optimizer runs on it in the weights' coordinates, if `X` has at most
            4,096 columns. Otherwise only SGD does.
        """
        curvature, optimum, dense = eigen.least_squares(X, y)
        return cls(curvature, 0.0, optimum, basis="eigenvectors")._with_dense(dense)

    @staticmethod
    def from_loss_curve(losses: ArrayLike, optimizer: Optimizer, **options: Any) -> Quadratic:
        """The problem that a logged run implies. `fit_loss_curve` also gives predictions with a
        range.

        Args:
            losses: The logged losses, as `fit_loss_curve` takes them.
            optimizer: The run's optimizer: SGD at a constant rate, with or without momentum.
            **options: Go to `fit_loss_curve`, such as `steps`, `every` and `floor`.

        Returns:
            The fitted problem, which refuses a `q` beyond what the log shows.

        Raises:
            ValueError: If the curve is not that of a quadratic.
        """
        from fastequiv.predictors.fit.fit import fit_loss_curve  # which is built on this module

        return fit_loss_curve(losses, optimizer, **options).problem

    @property
    def size(self) -> int:
        """The number of entries, whatever their multiplicities."""
        return len(self.curvature)

    @property
    def gradient(self) -> Floats:
        """The gradient at `x0`."""
        return self.curvature * self.start

    @property
    def shares(self) -> Floats:
        """Each entry's part of the initial loss."""
        losses = self._losses()
        losses /= self.initial_loss
        return losses

    def with_noise(self, noise: ArrayLike) -> Self:
        """The same problem with noisy gradients.

        Args:
            noise: The variance of one example's gradient, for all entries or for each. The entries
                of a dense problem are its eigenvectors, in the order of `curvature`.

        Returns:
            The new problem, for calls with `batch_size=`.
        """
        arrays = _checked(self.curvature, self.optimum, self.multiplicity, noise)
        if self.dense and len(arrays["noise"]) not in (1, self.size):
            raise InputError(
                f"noise must be one variance, or one for each of the {self.size:,} eigenvectors in "
                f"this problem's curvature, got {len(arrays['noise']):,}"
            )
        problem = self._from_start(self.start, arrays, self.basis)
        return problem._with_dense(self.lost_size or self.dense).known_down_to(self.least_ratio)

    def rotated(self, seed: int = 0, block: int | None = None) -> Self:
        """The same problem in coordinates that mix its directions at random. The start, the optimum
        and the noise turn with them, so SGD's counts stay as they are.

        Args:
            seed: Picks the rotation, from the uniform distribution.
            block: Rotates each run of this many entries by itself. By default all of them mix, and
                with 1 none does. The entries of a dense problem are its eigenvectors.

        Returns:
            The new problem, in which an entry with a multiplicity has become that many.

        Raises:
            ValueError: If a multiplicity is not whole, or there are more than 4,096 coordinates. In
                blocks of `b` there may be `4096² / max(b, 32)`.

        >>> Quadratic([0.1, 1]).rotated(seed=1).dense.hessian.round(3)
        array([[ 0.53, -0.45],
               [-0.45,  0.57]])
        """
        if (whole := self.lost_size or (self.dense or self).size) > self.size:
            return self._with_flat_directions(whole).rotated(seed, block)
        seed, counts = checks.seed("seed", seed), _whole_counts(self.multiplicity)
        size = int(np.broadcast_to(counts, self.size).sum(dtype=np.float64))
        block = size if block is None else checks.integer("block", block, 1, checks.MAX_SIZE)
        block = min(block, size)
        if block > 1 or self.multiplicity is not None:
            check_size(size, block)
        entries = _checked(self.curvature, self.optimum, None, self.noise)
        arrays = {name: values.repeat(counts) for name, values in entries.items()}
        start = self.start.repeat(counts)
        problem = self._from_start(start, arrays, "original" if block == 1 else "eigenvectors")
        if block > 1:
            problem._with_dense(rotation_of(problem.curvature, start, problem.optimum, seed, block))
        return problem.known_down_to(self.least_ratio)

    def _with_flat_directions(self, size: int) -> Self:
        """Least squares leaves them out of its spectrum, but they are coordinates to mix with."""
        entries = {"curvature": self.curvature, "optimum": self.optimum, "noise": self.noise}
        padding = (0, size - self.size)
        arrays = {name: np.pad(one, padding) for name, one in entries.items() if one is not None}
        return self._from_start(np.pad(self.start, padding), arrays, self.basis)

    def known_down_to(self, ratio: float) -> Self:
        """The same problem, which refuses questions about too low a loss.

        Args:
            ratio: The least fraction of the initial loss that may be asked about.

        Returns:
            A copy with this `least_ratio`.
        """
        problem = copy.copy(self)
        problem.__dict__["least_ratio"] = checks.number("ratio", ratio, checks.UNIT)
        return problem

    def check_known(self, ratio: float) -> None:
        """Refuses a loss ratio that lies beyond the log that this problem was fitted to.

        Args:
            ratio: A fraction of the initial loss.

        Raises:
            ValueError: If it is below `least_ratio`.
        """
        if ratio < self.least_ratio:
            raise InputError(
                f"q = {ratio:.4g} lies beyond what the log shows: this problem was fitted to a run "
                f"that only got down to q = {self.least_ratio:.4g}"
            )

    def preconditioned(self, power: float) -> Self:
        """The problem whose gradient is this one's times `curvature^−power`, at the same loss.

        Args:
            power: 0 changes nothing, and 1 makes every positive curvature 1.

        Returns:
            The new problem.
        """
        damping = damping_of(self.curvature, power)
        arrays = _checked(
            self.curvature / damping,
            self.optimum,
            damping if self.multiplicity is None else damping * self.multiplicity,
            None if self.noise is None else self.noise / damping**2,
        )
        return self._from_start(self.start, arrays, self.basis)

    def _losses(self) -> Floats:
        return coordinate_losses(self.curvature, self.start, self.multiplicity)

    def __repr__(self) -> str:
        low, high = self.curvature.min(), self.curvature.max()
        spectrum = f"{low:g}" if low == high else f"{low:g} to {high:g}"
        size = self.lost_size or (self.dense or self).size
        unit = "coordinate" if size == 1 else "coordinates"
        remarks = "" if self.noise is None else ", noisy"
        if self.dense and self.dense.rotation:
            seed, block = self.dense.rotation
            remarks += f", rotation {seed}" + (f" in blocks of {block:,}" if block < size else "")
        return (
            f"Quadratic({size:,} {unit}, curvature {spectrum}, "
            f"initial loss {self.initial_loss:g}{remarks})"
        )


def coordinate_losses(curvature: Floats, start: Floats, multiplicity: Floats | None) -> Floats:
    losses = curvature * start
    losses *= start
    losses *= 0.5 if multiplicity is None else 0.5 * multiplicity
    return losses


def damping_of(curvature: Floats, power: float) -> Floats:
    """What a preconditioner divides each gradient by."""
    return np.where(curvature > 0, curvature, 1.0) ** power


def _whole_counts(multiplicity: Floats | None) -> Integers | int:
    if multiplicity is None:
        return 1
    counts = multiplicity.round()
    if (broken := np.flatnonzero(np.abs(multiplicity - counts) > 1e-9 * counts)).size:
        raise InputError(
            f"a rotation needs whole multiplicities, got {multiplicity[broken[0]]:g}: "
            "scale the weights to a number of coordinates, and round them"
        )
    return counts.clip(max=10 * checks.MAX_SIZE).astype(np.int64)


def start_for_shares(
    curvature: Floats,
    shares: Floats,
    multiplicity: Floats | float,
    grad_norm: Floats | float | None,
) -> Floats:
    """x0 − optimum with these shares, along the last axis."""
    shares = shares / shares.sum(axis=-1, keepdims=True)
    start = np.sqrt(_per_curvature("shares", 2 * shares, curvature) / multiplicity)
    if grad_norm is not None:
        start *= grad_norm / np.sqrt((2 * shares * curvature).sum(axis=-1, keepdims=True))
    return start


def _starting_point(x0: Start, seed: int, size: int) -> Floats:
    seed = checks.seed("seed", seed)
    if not isinstance(x0, str):
        if seed:
            raise InputError(f"seed={seed} picks a random start, so it needs x0='normal'")
        return checks.numbers("x0", x0, FINITE)
    if x0 != "normal":
        raise InputError(f"x0 must hold real numbers or be 'normal', got {checks.shown(x0)}")
    # The kernels' own normal numbers differ in their last bits between instruction sets.
    return np.random.default_rng(seed).standard_normal(size)


def _per_curvature(name: str, values: Floats, curvature: Floats) -> Floats:
    flat = curvature == 0
    if (flat & (values != 0)).any():
        raise InputError(f"{name} must be 0 wherever curvature is 0, since the loss is flat there")
    with np.errstate(over="ignore"):  # the caller refuses a start that is too far out
        return values / np.where(flat, 1.0, curvature)


def _checked(
    curvature: ArrayLike,
    optimum: ArrayLike,
    multiplicity: ArrayLike | None,
    noise: ArrayLike | None,
) -> dict[str, Floats]:
    arrays = {
        "curvature": checks.numbers("curvature", curvature, NON_NEGATIVE),
        "optimum": checks.numbers("optimum", optimum, FINITE),
    }
    if multiplicity is not None:
        arrays["multiplicity"] = checks.numbers("multiplicity", multiplicity, POSITIVE)
    if noise is not None:
        arrays["noise"] = checks.numbers("noise", noise, NON_NEGATIVE)
    return arrays
