"""A Hessian, or the data of a linear model, from NumPy, JSON, CSV or plain text."""

from typing import Any

import numpy as np

from fastequiv.checks import Floats, InputError
from fastequiv.problems.eigen import real_array
from fastequiv.readers.cells import Column
from fastequiv.readers.files import PathLike, contents, is_records, listed, record_columns

_ROW_LABELS = ("", "unnamed: 0", "index")  # as pandas and R head them
_Y_NAMES = ("y", "target")


def read_hessian(path: PathLike) -> Any:
    """The matrix in a file, without the labels of its rows and columns."""
    with contents(path) as found:
        if isinstance(found, dict):
            names = [name for name in found if name.lower() in ("hessian", "h")] or list(found)
            if len(names) != 1:
                raise InputError(
                    f"it must hold one array, or name one 'hessian'; got {listed(found)}"
                )
            found = found[names[0]]
        if not isinstance(found, tuple):
            return real_array("hessian", found)
        columns = _without_row_labels(found)
        if len(columns) == len(columns[0].cells) + 1 and not columns[0].is_numeric():
            columns = columns[1:]
        matrix = _stacked(columns)
        is_headed = len(matrix) == len(columns) + 1 and _begins_by_counting(columns)
        return matrix[1:] if is_headed else matrix


def read_least_squares(path: PathLike, y_column: str | int | None = None) -> tuple[Any, Any]:
    """X and y, from arrays with those names or from a table with a row for each example."""
    with contents(path) as found:
        if isinstance(found, dict):
            arrays = {name.lower(): array for name, array in found.items()}
            if y_column is None and {"x", "y"} <= set(arrays):
                return arrays["x"], arrays["y"]
            columns = {name: real_array(name, array) for name, array in found.items()}
            if len({array.shape for array in columns.values()}) != 1 or any(
                array.ndim != 1 for array in columns.values()
            ):
                raise InputError(
                    "it must name its arrays 'X' and 'y', as in numpy.savez(file, X=..., y=...), "
                    f"or hold columns of one length; got {listed(found)}"
                )
            return _split(np.column_stack([*columns.values()]), list(columns), y_column)
        if is_records(found):
            found = record_columns(found)
        if isinstance(found, tuple):
            return _from_columns(_without_row_labels(found), y_column)
        table = real_array("the table", found)
        if table.ndim != 2:
            raise InputError(f"it must hold a row for each example, got shape {table.shape}")
        return _split(table, _numbered(table.shape[1]), y_column)


def _from_columns(columns: tuple[Column, ...], y_column: str | int | None) -> tuple[Any, Any]:
    names = [column.name for column in columns]
    if names == _numbered(len(names)) and _begins_by_counting(columns):
        raise InputError(
            f"{columns[0].line(0)} may be an example, or the numbers of the columns; "
            "give the file a header line with names"
        )
    return _split(_stacked(columns), names, y_column)


def _split(table: Floats, names: list[str], y_column: str | int | None) -> tuple[Floats, Floats]:
    if len(names) < 2:
        raise InputError("it needs a column for y and at least one for X, got one column")
    if y_column is None and names == _numbered(len(names)):
        y_column = names[-1]
    wanted = _Y_NAMES if y_column is None else (str(y_column).lower(),)
    places = [place for place, name in enumerate(names) if name.lower() in wanted]
    if len(places) != 1:
        got = "" if y_column is None else f", got {y_column!r}"
        raise InputError(f"y_column (--y-column) must name the one to fit, of {listed(names)}{got}")
    return np.delete(table, places[0], axis=1), table[:, places[0]]


def _numbered(count: int) -> list[str]:
    """The names of columns without a header."""
    return [str(number) for number in range(1, count + 1)]


def _without_row_labels(columns: tuple[Column, ...]) -> tuple[Column, ...]:
    return columns[1:] if len(columns) > 1 and columns[0].name.lower() in _ROW_LABELS else columns


def _begins_by_counting(columns: tuple[Column, ...]) -> bool:
    """As pandas heads columns that have no names."""
    return all(column.cells[0] == str(place) for place, column in enumerate(columns))


def _stacked(columns: tuple[Column, ...]) -> Floats:
    rows = np.arange(len(columns[0].cells))
    return np.column_stack([column.numbers(rows) for column in columns])
