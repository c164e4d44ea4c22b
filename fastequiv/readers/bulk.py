"""A long table of plain numbers, through pandas. Its first lines give the layout."""

import io
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

from fastequiv import threads
from fastequiv.checks import InputError
from fastequiv.readers.cells import MISSING, Column
from fastequiv.readers.delimited import columns_of, delimiter_of

_BLOCK = 2**22  # bytes; one "nan" makes pandas keep a whole block of its column as text
_BLOCKS_AT_ONCE = 8


def bulk_columns(file: Path, head: str) -> list[Column] | None:
    """What `columns_of` would find, or None if the file needs its care."""
    from pandas.errors import ParserWarning

    head = head.rpartition("\n")[0]
    try:
        layout, delimiter = columns_of(head), delimiter_of(head.split("\n"))
    except InputError:
        return None
    lines = layout[0].lines
    if lines is None or lines[0] == lines[-1] or any(map(Column.may_group_by_points, layout)):
        return None
    expected = int(1.5 * head.count("\n") * file.stat().st_size / len(head))
    cell_stores = [_Store(expected) for _ in layout]
    gap_stores = [_Store(expected) for _ in layout]
    empties = _Store(expected)
    parse = partial(_parsed, layout, delimiter)
    try:
        with warnings.catch_warnings(action="error", category=ParserWarning):
            for texts in _blocks(file, lines[0] - 1):
                for block in threads.parallel_map(parse, texts):
                    empties.add(block.is_empty)
                    for index in range(len(layout)):
                        cell_stores[index].add(block.cells[index])
                        gap_stores[index].add(block.gaps[index])
    except (ValueError, ParserWarning):
        return None
    numbers: Any = range(lines[0], lines[0] + len(empties.values))
    if empties.values.any():
        numbers = np.flatnonzero(~empties.values)
        numbers += lines[0]
    return [
        Column(column.name, cells.values, numbers, gaps=gaps.values)
        for column, cells, gaps in zip(layout, cell_stores, gap_stores, strict=True)
    ]


def _blocks(file: Path, skipped_lines: int) -> Iterator[list[str]]:
    """Enough at a time to share among threads."""
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        for _ in range(skipped_lines):
            stream.readline()
        texts = []
        while text := _whole_rows(stream):
            texts.append(text)
            if len(texts) == _BLOCKS_AT_ONCE:
                yield texts
                texts = []
        yield texts


def _whole_rows(stream: TextIO) -> str:
    """About a block's worth. A cell in quotes may go on for several lines."""
    parts = [stream.read(_BLOCK) + stream.readline()]
    quotes = parts[0].count('"') if '"' in parts[0] else 0  # looking is faster than counting
    while quotes % 2 and (line := stream.readline()):
        parts.append(line)
        quotes += line.count('"')
    return "".join(parts)


class _Block(NamedTuple):
    """Each column's cells and gaps, in the rows that are not empty."""

    cells: list[np.ndarray]
    gaps: np.ndarray
    is_empty: np.ndarray


def _parsed(layout: list[Column], delimiter: str | None, text: str) -> _Block:
    """Raises a ValueError at a wide row, and at text among numbers."""
    import pandas as pd

    # A header that comes again, as after a restart, is an empty row.
    missing: Any = {
        index: [*MISSING] if column.name.isdigit() else [*MISSING, column.name]
        for index, column in enumerate(layout)
    }
    table = pd.read_csv(
        io.BytesIO(text.encode()),
        sep={" ": r"\s+", None: "\x1f"}.get(delimiter, delimiter),
        names=list(missing),
        index_col=False,
        skip_blank_lines=False,
        skipinitialspace=" " in text,  # which slows the parser
        keep_default_na=False,
        na_values=missing,
        low_memory=False,
    )
    gaps = table.isna().to_numpy().T
    is_empty = np.logical_and.reduce(gaps)
    kept = ~is_empty if is_empty.any() else slice(None)
    cells = [np.asarray(table[index])[kept] for index in missing]
    for index, column in enumerate(layout):
        if cells[index].dtype.kind not in "if" and column.is_numeric():
            cells[index] = cells[index].astype(np.float64)  # "nan" is the one text that passes
    return _Block(cells, gaps[:, kept], is_empty)


class _Store:
    """A growing array. Keeping the blocks to join them would touch twice the memory."""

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
