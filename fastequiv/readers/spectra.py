"""Eigenvalues, or Lanczos nodes with their weights, from NumPy, JSON, CSV or plain text."""

import re
from typing import Any

import numpy as np

from fastequiv.checks import Floats, InputError
from fastequiv.eigen import density, real_array
from fastequiv.readers.cells import Column
from fastequiv.readers.files import PathLike, contents, is_records, listed, record_columns

_WEIGHTS = r".*(weight|multiplicit).*|density|counts?|mass|prob.*|w"
_NODES = r".*(eig|node|curvature|ritz|lambda|spectrum).*|e?val(ue)?s?|λ"
_NEITHER = r"|index|unnamed: 0|i|j|rank|run|.*vec.*"


def read_spectrum(path: PathLike, *, drop_negative: bool = False) -> tuple[Floats, Floats | None]:
    """The curvatures in a file, and their multiplicities if it gives weights. Negative eigenvalues
    are refused unless `drop_negative` leaves them out."""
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
    if names == ["arr_0", "arr_1"]:
        return names[0], names[1]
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
        return array[0], array[1]
    array = array.squeeze()
    if array.ndim <= 1:
        return array, None
    if array.ndim == 2:
        as_rows = len(array) == 2 and abs(array[1].sum() - 1) < 1e-3
        counting = np.isin(array[0, 0], (0, 1)) and (np.diff(array[:, 0]) == 1).all()
        as_columns = array.shape[1] == 2 and (not counting or abs(array[:, 1].sum() - 1) < 1e-3)
        if as_rows != as_columns:
            return (array[0], array[1]) if as_rows else (array[:, 0], array[:, 1])
    raise InputError(
        f"a table of shape {array.shape} does not say which numbers are eigenvalues: "
        "name them 'eigenvalues' and 'weights', in a header line or with numpy.savez"
    )
