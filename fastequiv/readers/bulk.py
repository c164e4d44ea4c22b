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
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            with pd.read_csv(file, chunksize=_CHUNK, **options) as reader:
                chunks = list(reader)
            parts = [
                _joined([chunk[index] for chunk in chunks], column)
                for index, column in enumerate(layout)
            ]
    except (ValueError, pd.errors.ParserWarning):
        return None
    numbers: Any = range(lines[0], lines[0] + len(parts[0][0]))
    empty = np.logical_and.reduce([gaps for _, gaps in parts])
    if empty.any():
        kept = np.flatnonzero(~empty)
        parts, numbers = [(cells[kept], gaps[kept]) for cells, gaps in parts], kept + lines[0]
    return [
        Column(column.name, cells, numbers, gaps=gaps)
        for column, (cells, gaps) in zip(layout, parts, strict=True)
    ]


def _joined(chunks: list[Any], start: Column) -> tuple[Any, np.ndarray]:
    """A column's cells and its gaps. Text in what starts as numbers is a ValueError."""
    gaps = np.concatenate([chunk.isna().to_numpy() for chunk in chunks])
    arrays = [np.asarray(chunk) for chunk in chunks]
    if start.is_numeric():
        arrays = [one if one.dtype.kind in "if" else one.astype(np.float64) for one in arrays]
    return np.concatenate(arrays), gaps
