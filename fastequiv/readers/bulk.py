"""A long table of plain numbers, through pandas. Its first lines give the layout."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from fastequiv.checks import InputError
from fastequiv.readers.cells import MISSING, Column
from fastequiv.readers.delimited import columns_of, delimiter_of

_CHUNK = 2**18  # rows; one "nan" makes pandas keep a whole chunk of its column as text


def bulk_columns(file: Path, head: str) -> list[Column] | None:
    """What `columns_of` would find, or None if the file needs its care."""
    import pandas as pd

    head = head.rpartition("\n")[0]
    try:
        layout, delimiter = columns_of(head), delimiter_of(head.split("\n"))
    except InputError:
        return None
    lines = layout[0].lines
    if lines is None or lines[0] == lines[-1] or any(map(Column.may_group_by_points, layout)):
        return None
    # A header that comes again, as after a restart, is an empty row.
    missing = {
        index: [*MISSING] if column.name.isdigit() else [*MISSING, column.name]
        for index, column in enumerate(layout)
    }
    options: dict[str, Any] = {
        "sep": {" ": r"\s+", None: "\x1f"}.get(delimiter, delimiter),
        "names": list(missing),
        "index_col": False,
        "skiprows": lines[0] - 1,
        "skip_blank_lines": False,
        "skipinitialspace": True,
        "keep_default_na": False,
        "na_values": missing,
        "encoding_errors": "replace",
        "low_memory": False,
    }
    expected = int(1.5 * head.count("\n") * file.stat().st_size / len(head))
    stores = [_Store(expected) for _ in layout]
    gap_stores = [_Store(expected) for _ in layout]
    numeric = [column.is_numeric() for column in layout]
    empties = []
    try:
        with (
            warnings.catch_warnings(action="error", category=pd.errors.ParserWarning),
            pd.read_csv(file, chunksize=_CHUNK, **options) as reader,
        ):
            for chunk in reader:
                gaps = chunk.isna().to_numpy().T
                empties.append(np.logical_and.reduce(gaps))
                kept = ~empties[-1] if empties[-1].any() else slice(None)
                for index in range(len(layout)):
                    cells = np.asarray(chunk[index])[kept]
                    if numeric[index] and cells.dtype.kind not in "if":
                        cells = cells.astype(np.float64)  # a ValueError, unless it is "nan"
                    stores[index].add(cells)
                    gap_stores[index].add(gaps[index][kept])
    except (ValueError, pd.errors.ParserWarning):
        return None
    empty = np.concatenate(empties)
    numbers: Any = range(lines[0], lines[0] + len(empty))
    if empty.any():
        numbers = np.flatnonzero(~empty)
        numbers += lines[0]
    return [
        Column(column.name, cells.values, numbers, gaps=gaps.values)
        for column, cells, gaps in zip(layout, stores, gap_stores, strict=True)
    ]


class _Store:
    """A growing array. Keeping the chunks to join them would touch twice the memory."""

    def __init__(self, capacity: int) -> None:
        self._array, self._length = np.empty(capacity, bool), 0

    @property
    def values(self) -> np.ndarray:
        return self._array[: self._length]

    def add(self, values: np.ndarray) -> None:
        end, kind = self._length + len(values), np.result_type(self._array, values)
        if end > len(self._array) or kind != self._array.dtype:
            larger = np.empty(max(2 * end, len(self._array)), kind)
            larger[: self._length] = self.values
            self._array = larger
        self._array[self._length : end] = values
        self._length = end
