"""Hessians, data matrices and estimated spectra as the curvatures of a diagonal problem."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastequiv import checks, progress
from fastequiv.checks import FINITE, NON_NEGATIVE, Floats, InputError
from fastequiv.problems.dense import MAX_DENSE, Dense, with_eigenvalues

MAX_ENTRIES = 2 * 10**8
MAX_RANK = 10_000  # a decomposition of this order takes minutes, and cannot be interrupted
_SLOW_WORK = 2000**3  # a decomposition with more takes seconds


def real_array(name: str, values: Any) -> NDArray[Any]:
    """Finite real numbers in any shape. Floats keep their precision, which tells their rounding."""
    try:
        array = np.asarray(_on_the_host(values))
        if array.dtype.kind in "Obiu":
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        array = np.array("")
    if array.dtype.kind not in "fc" or np.ma.is_masked(values):
        raise InputError(f"{name} must be a dense array of numbers, got {checks.shown(values)}")
    if not 0 < array.size <= MAX_ENTRIES:
        raise InputError(f"{name} must hold 1 to {MAX_ENTRIES:,} values, got {array.size:,}")
    if array.dtype.kind == "c":
        if (imaginary := np.abs(array.imag).max()) > _rounding(array):
            raise InputError(f"{name} must be real, got an imaginary part of {imaginary:g}")
        array = array.real
    for extreme in (array.argmin(), array.argmax()):  # both find a NaN first
        place = ", ".join(map(str, np.unravel_index(extreme, array.shape)))
        checks.number(f"{name}[{place}]", array.flat[extreme], FINITE)
    return array


def _on_the_host(values: Any) -> Any:
    """NumPy takes no tensor that is on a device or has a gradient, and has no bfloat16."""
    if not hasattr(values, "detach"):
        return values
    tensor = values.detach().cpu()
    return tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor


def _rounding(array: NDArray[Any]) -> float:
    return 16 * float(np.finfo(array.dtype).eps) * float(np.abs(array).max())


def _matrix(name: str, values: ArrayLike) -> NDArray[Any]:
    matrix = real_array(name, values)
    if matrix.ndim != 2 or min(matrix.shape) > MAX_RANK:
        raise InputError(
            f"{name} must be a matrix with at most {MAX_RANK:,} rows or at most {MAX_RANK:,} "
            f"columns, got shape {matrix.shape}"
        )
    return matrix


def _refuse_negative(values: Floats, weights: Floats, rounding: float, drop: bool) -> None:
    negative = values < -rounding
    if negative.any() and not checks.flag("drop_negative", drop):
        raise InputError(
            f"{negative.sum():,} of {len(values):,} eigenvalues are negative, down to "
            f"{values.min():.4g}, with {100 * weights[negative].sum() / weights.sum():.3g}% of the "
            "weight; the loss has no minimum along them. To leave them out, give "
            "drop_negative=True (--drop-negative)"
        )
    if values.max() <= 0:
        raise InputError("no eigenvalue is positive")


def density(
    eigenvalues: ArrayLike, weights: ArrayLike | None, drop_negative: bool
) -> tuple[Floats, Floats | None]:
    """Curvatures and multiplicities. Rows are Lanczos runs, which are averaged."""
    nodes = real_array("eigenvalues", eigenvalues)
    if nodes.ndim > (1 if weights is None else 2):
        raise InputError(
            "eigenvalues must be a flat sequence, or a row for each Lanczos run together with "
            f"weights, got shape {nodes.shape}"
        )
    mass = np.ones(nodes.shape) if weights is None else real_array("weights", weights)
    if mass.shape != nodes.shape:
        raise InputError(f"eigenvalues have shape {nodes.shape} and weights have {mass.shape}")
    runs = len(nodes) if nodes.ndim == 2 else 1
    mass = checks.numbers("weights", mass.ravel(), NON_NEGATIVE) / runs
    if not mass.any():
        raise InputError("weights must not all be 0")
    values, mass = nodes.ravel()[mass > 0].astype(np.float64), mass[mass > 0]
    _refuse_negative(values, mass, _rounding(nodes), drop_negative)
    kept = values >= -_rounding(nodes)
    return values[kept].clip(0), None if weights is None else mass[kept]


def diagonalised(hessian: ArrayLike, drop_negative: bool) -> tuple[Floats, Floats | None, Floats]:
    """The eigenvalues, with negative ones at 0; the eigenvectors, unless it is diagonal; and the
    symmetric matrix that has them."""
    given = _matrix("hessian", hessian)
    if given.shape[0] != given.shape[1]:
        raise InputError(f"hessian must be square, got shape {given.shape}")
    matrix = given.astype(np.float64)
    if (skew := np.abs(matrix - matrix.T).max()) > 1e-5 * np.abs(matrix).max():
        raise InputError(
            f"hessian must be symmetric, but differs from its transpose by {skew:g}; "
            "if that is an error of its estimate, give (H + H.T) / 2"
        )
    values, vectors = matrix.diagonal(), None
    if np.count_nonzero(matrix) > np.count_nonzero(values):
        with progress.blocking(len(matrix) ** 3 > _SLOW_WORK):
            matrix = (matrix + matrix.T) / 2
            values, vectors = np.linalg.eigh(matrix)
    _refuse_negative(
        values, np.ones(len(values)), _rounding(values.astype(given.dtype)), drop_negative
    )
    if vectors is not None and len(matrix) <= MAX_DENSE and values.min() < -_rounding(values):
        [matrix] = with_eigenvalues(vectors[None], values.clip(0))
    return values.clip(0), vectors, matrix


def least_squares(features: ArrayLike, targets: ArrayLike) -> tuple[Floats, Floats, Dense | int]:
    """The curvatures of half the mean squared error; its shortest minimiser along them; and the
    problem in the weights' coordinates, or their number if there are too many.

    Singular values keep the digits of small curvatures, which forming XᵀX would lose.
    """
    x, y = real_array("X", features), real_array("y", targets)
    x = _matrix("X", x[:, None] if x.ndim == 1 and len(x) == y.size else x)
    if y.shape not in ((len(x),), (len(x), 1)):
        raise InputError(
            f"y must hold a value for each of X's {len(x):,} rows, got shape {y.shape}"
        )
    data = joined = np.column_stack([x, y]).astype(np.float64, copy=False)
    keeps_basis, span = x.shape[1] <= MAX_DENSE, None
    with progress.blocking(x.size * min(x.shape) > _SLOW_WORK):
        # Neither a rotation of the rows nor one of the columns changes the problem.
        if x.shape[0] > x.shape[1]:
            joined = np.asarray(np.linalg.qr(joined, mode="r"))
            square = joined[:, :-1]
        elif keeps_basis:
            span, upper = np.linalg.qr(joined[:, :-1].T)
            square = upper.T
        else:
            square = np.transpose(np.linalg.qr(joined[:, :-1].T, mode="r"))
        left, singular, right = np.linalg.svd(square, full_matrices=False)
    kept = singular > singular[0] * np.finfo(np.float64).eps * max(x.shape) ** 0.5 * 4
    along = left[:, kept].T @ joined[:, -1]
    if not np.linalg.norm(along) > 1e-14 * np.linalg.norm(joined[:, -1]):
        raise InputError("zero weights are already best: no column of X correlates with y")
    curvature, optimum = singular[kept] ** 2 / len(x), along / singular[kept]
    if not keeps_basis:
        return curvature, optimum, x.shape[1]
    vectors = right[kept].T if span is None else span @ right[kept].T
    return curvature, optimum, _in_weights(data, vectors, curvature, optimum)


def _in_weights(data: Floats, vectors: Floats, curvature: Floats, optimum: Floats) -> Dense:
    """`data` has y as its last column. A decomposition is accurate only beside the largest column,
    and adaptive optimizers see the smallest as well, so this goes back to the data."""
    x, y = data[:, :-1], data[:, -1]
    best = vectors @ optimum
    best += vectors @ ((y - x @ best) @ x / len(x) @ vectors / curvature)
    hessian = x.T @ x / len(x)
    return Dense(np.zeros(len(best)), best, -best, ((hessian + hessian.T) / 2)[None], vectors[None])
