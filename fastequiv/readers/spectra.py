"""Eigenvalues, or Lanczos nodes with their weights, from NumPy, JSON, CSV or plain text."""

import re
from typing import Any

import numpy as np

from fastequiv.checks import Floats, InputError
from fastequiv.problems.eigen import density, real_array
from fastequiv.readers.cells import Column
from fastequiv.readers.files import PathLike, contents, is_records, listed, record_columns

_WEIGHTS = r".*(weight|multiplicit).*|density|counts?|mass|prob.*|w"
_NODES = r".*(eig|node|curvature|ritz|lambda|spectrum).*|e?val(ue)?s?|λ"
_NEITHER = r"|index|unnamed: 0|i|j|rank|run|.*vec.*"
_UNNAMED = (
    "does not say which numbers are eigenvalues: name them 'eigenvalues' and 'weights', in a "
    "header line or as in numpy.savez(file, eigenvalues=..., weights=...)"
)
# Allowances for numbers that were saved in single precision, or printed with a few digits.
_ROUNDING, _SUM_ERROR, _GRID_ERROR = 1e-6, 1e-3, 0.02


def read_spectrum(path: PathLike, *, drop_negative: bool = False) -> tuple[Floats, Floats | None]:
    """The curvatures in a file, and their multiplicities if it gives weights.

    Args:
        path: A NumPy, JSON, CSV or text file of eigenvalues, or of nodes and weights. Without
            names, nodes come first; a pair that may be the other way round is refused.
        drop_negative: Leave out negative eigenvalues, which are otherwise refused.

    Returns:
        The curvatures, and the multiplicities or None.
    """
    with contents(path) as found:
        if is_records(found):
            found = record_columns(found)
        if isinstance(found, tuple):
            pair = _from_columns(found)
        elif isinstance(found, dict):
            pair = _from_names(found)
        else:
            pair = _from_array(found)
        return density(*pair, drop_negative)


def _is(pattern: str, name: str) -> bool:
    return bool(re.fullmatch(pattern, name, re.IGNORECASE))


def _roles(names: list[str]) -> tuple[str, str | None]:
    """The names of the eigenvalues and of the weights."""
    weights = [name for name in names if _is(_WEIGHTS, name)]
    rest = [name for name in names if name not in weights and not _is(_NEITHER, name)]
    nodes = [name for name in rest if _is(_NODES, name)] or rest
    # Numbers under an unknown name could be the weights.
    if len(nodes) != 1 or len(weights) > 1 or (len(rest) > 1 and not weights):
        raise InputError(
            "it must name one set of 'eigenvalues' and at most one of 'weights', "
            f"got {listed(names)}"
        )
    return nodes[0], weights[0] if weights else None


def _from_names(arrays: dict[str, Any]) -> tuple[Any, Any]:
    if list(arrays) == ["arr_0", "arr_1"]:
        first, second = (real_array(name, array) for name, array in arrays.items())
        return _ordered(first, second, needs_a_sign=True)
    nodes, weights = _roles([k for k, v in arrays.items() if isinstance(v, list | np.ndarray)])
    return _from_array(arrays[nodes]) if weights is None else (arrays[nodes], arrays[weights])


def _from_columns(columns: tuple[Column, ...]) -> tuple[Any, Any]:
    rows = np.arange(len(columns[0].cells)) if columns else np.arange(0)
    if [one.name for one in columns] == [str(n + 1) for n in range(len(columns))] and columns:
        return _from_array(np.column_stack([one.numbers(rows) for one in columns]))
    nodes, weights = _roles(
        [one.name for one in columns if one.is_numeric() or _is(_WEIGHTS, one.name)]
    )
    named = {one.name.lower(): one for one in columns}
    values = named[nodes.lower()].numbers(rows)
    if weights is None:
        return values, None
    runs = len(set(map(str, named["run"].cells))) if "run" in named else 1
    return values, named[weights.lower()].numbers(rows) / runs


def _from_array(found: Any) -> tuple[Any, Any]:
    array = real_array("the spectrum", found)
    if array.ndim == 3 and len(array) == 2:  # PyHessian's pair, with a row for each run
        return _ordered(*array)
    array = array.squeeze()
    if array.ndim <= 1:
        return array, None
    if array.ndim == 2:
        as_rows = len(array) == 2 and (_is_normalised(*array) or _is_normalised(*array[::-1]))
        counting = np.isin(array[0, 0], (0, 1)) and (np.diff(array[:, 0]) == 1).all()
        as_columns = array.shape[1] == 2 and (not counting or _is_normalised(*array.T[::-1]))
        if as_rows != as_columns:
            return _ordered(*(array if as_rows else array.T))
    raise InputError(f"a table of shape {array.shape} {_UNNAMED}")


def _ordered(first: Floats, second: Floats, needs_a_sign: bool = False) -> tuple[Floats, Floats]:
    """Nodes and weights from a pair without names. Nodes come first by convention, but programs
    save a density and its grid in either order."""
    if first.shape != second.shape:
        raise InputError(f"its two arrays differ in shape: {first.shape} and {second.shape}")
    first, second = np.atleast_1d(first, second)
    if _is_density(first, second) and not _is_normalised(second, first):
        return second, first
    as_given, swapped = _signs(first, second), _signs(second, first)
    is_clear = as_given > swapped and (any(as_given[:2]) or _is_grid(first))
    if as_given < swapped or (needs_a_sign and not is_clear):
        raise InputError(f"a pair without names {_UNNAMED}")
    return first, second


def _signs(nodes: Floats, weights: Floats) -> tuple[int, ...]:
    """What speaks for these roles, the strongest first."""
    looks = _is_grid(nodes) + _is_whole(weights)
    return _has_negative(nodes), _is_normalised(weights, nodes), looks


def _has_negative(values: Floats) -> bool:
    return bool(values.min() < -_ROUNDING * np.abs(values).max())


def _is_whole(values: Floats) -> bool:
    return bool((values == np.round(values)).all())


def _is_grid(values: Floats) -> bool:
    gaps = np.diff(values.ravel())
    if len(gaps) < 2 or gaps[0] == 0:
        return False
    return np.allclose(gaps, gaps.mean(), _GRID_ERROR, atol=0)


def _is_density(weights: Floats, nodes: Floats) -> bool:
    """Whether the weights integrate to 1 over evenly spaced nodes, as in a plot of a spectrum."""
    if _has_negative(weights) or not _is_grid(nodes):
        return False
    area = weights.sum() * np.ptp(nodes) / (nodes.size - 1)
    return bool(abs(area - 1) < _GRID_ERROR)


def _is_normalised(weights: Floats, nodes: Floats) -> bool:
    """Whether they add up to 1: in all, in each run, or as a density."""
    totals = weights.sum(), weights.sum(axis=-1)
    adds_up = any(np.allclose(total, 1, rtol=0, atol=_SUM_ERROR) for total in totals)
    return (adds_up and not _has_negative(weights)) or _is_density(weights, nodes)
