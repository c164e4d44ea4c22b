"""Columns of cells, and the numbers that people and spreadsheets mean by them."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastequiv.checks import Floats, InputError, Integers, shown
from fastequiv.counts import LAST_STEP

MISSING = ("", "NA", "N/A", "n/a", "None", "null", "-")

_SAMPLE = 20
_TIDY = str.maketrans({"−": "-", "’": " ", "'": " "})
_NUMBER = re.compile(
    r"[-+]?([.,]?\d[\d., ]*(e[-+]?\d+)?|nan|inf|infinity|#?n/a|#[\w/]+[!?])", re.IGNORECASE
)
_REAL_COMPLEX = re.compile(r"\((.+?)[-+]0(\.0*)?(e\+00)?j\)|(0)j")  # as NumPy and pandas write it
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([{decimal}]\d*)?")
    for mark, decimal in ((",", "."), (".", ","), (" ", ".,"))
}


def _tidy(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).translate(_TIDY).strip()
    return real[1] or real[4] if (real := _REAL_COMPLEX.fullmatch(text)) else text


def is_number(cell: str) -> bool:
    """Also true of a spreadsheet's error, which stands where a number should."""
    return bool(_NUMBER.fullmatch(cell) or _NUMBER.fullmatch(_tidy(cell)))


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    cells: Sequence[Any] | np.ndarray  # text or numbers; None or one of MISSING where there is none
    lines: Sequence[int] | None = None  # in a text file
    semicolons: bool = False  # such files come from places where 1.000 may be a thousand
    gaps: np.ndarray | None = None  # the rows without a value, if the cells do not show them

    def line(self, row: int) -> str:
        return f"entry {row + 1:,}" if self.lines is None else f"line {self.lines[row]:,}"

    def place(self, row: int) -> str:
        return f"{self.line(row)}, column {self.name!r}"

    @cached_property
    def filled(self) -> np.ndarray:
        if self.gaps is not None:
            return ~self.gaps
        if isinstance(self.cells, np.ndarray) or self._plain is not None:
            return np.ones(len(self.cells), bool)
        return np.array([cell is not None and cell not in MISSING for cell in self.cells], bool)

    @cached_property
    def _plain(self) -> np.ndarray | None:
        """Every cell's number, if each is one or is written as Python writes one."""
        if isinstance(self.cells, np.ndarray) and self.cells.dtype.kind in "iuf":
            return self.cells
        if self.semicolons or self.gaps is not None:
            return None
        try:
            return np.fromiter(map(float, map(str, self.cells)), np.float64, len(self.cells))
        except ValueError:
            return None

    @cached_property
    def rows(self) -> Integers:
        """Those that are filled."""
        return np.flatnonzero(self.filled)

    @cached_property
    def _first_rows(self) -> Integers:
        start = self.filled[:_SAMPLE]
        return np.flatnonzero(start) if start.all() else self.rows[:_SAMPLE]

    def cells_in(self, rows: Integers) -> list[Any]:
        if isinstance(self.cells, np.ndarray):
            return self.cells[rows].tolist()  # type: ignore[no-any-return]
        return [self.cells[row] for row in rows.tolist()]

    def first_number(self) -> float:
        return float(self.numbers(self._first_rows, finite=False)[0])

    def is_numeric(self) -> bool:
        return any(is_number(str(self.cells[row])) for row in self._first_rows)

    def is_whole(self) -> bool:
        """Whether it begins with counts."""
        try:
            return len(self.counts(self._first_rows)) > 0
        except InputError:
            return False

    def may_group_by_points(self) -> bool:
        pointed = [text for text in map(str, self.cells) if "." in text]
        return self.semicolons and bool(pointed) and all(map(_GROUPED["."].fullmatch, pointed))

    def numbers(self, rows: Integers, finite: bool = True) -> Floats:
        """The numbers in these rows, which must rise."""
        values = self._parsed(rows, whole=False).astype(np.float64, copy=False)
        if finite:
            self._check(rows, np.isfinite(values), "a finite number")
        return values

    def counts(self, rows: Integers) -> Integers:
        """The same for whole numbers, in which a comma can only group digits."""
        values = self._parsed(rows, whole=True)
        right = (values >= 0) & (values <= LAST_STEP)
        if values.dtype.kind == "f":
            right &= values == np.floor(values)
        self._check(rows, right, "a count")
        return values.astype(np.int64, copy=False)

    def _check(self, rows: Integers, right: np.ndarray, wanted: str) -> None:
        if not right.all():
            row = rows[right.argmin()]
            raise InputError(f"{self.place(row)}: {shown(self.cells[row])} is not {wanted}")

    def _parsed(self, rows: Integers, whole: bool) -> np.ndarray:
        if self._plain is not None:
            is_all = len(rows) == len(self.cells) and self.filled.all()
            values = self._plain if is_all else self._plain[rows]
            return values.astype(np.float64, copy=False) if values.dtype.kind == "f" else values
        texts = list(map(str, self.cells_in(rows)))
        try:
            return np.array(self._ungrouped(texts) if whole else texts, np.float64)
        except ValueError:
            return self._as_typed(texts, rows, whole)

    def _ungrouped(self, texts: list[str]) -> list[str]:
        if self.semicolons and all(_GROUPED["."].fullmatch(t) for t in texts if "." in t):
            return [text.replace(".", "") for text in texts]
        return texts

    def _as_typed(self, texts: list[str], rows: np.ndarray, whole: bool) -> Floats:
        texts = list(map(_tidy, texts))
        commas = [index for index, text in enumerate(texts) if "," in text and is_number(text)]
        grouping = all(_GROUPED[","].fullmatch(texts[index]) for index in commas)
        if commas and grouping and not whole and not any("." in text for text in texts):
            raise InputError(
                f"{self.place(rows[commas[0]])}: the comma in {texts[commas[0]]!r} may mark "
                "decimals or thousands; save the numbers with a decimal point and no grouping"
            )
        marks = ", " if grouping else ". "
        values = np.empty(len(texts))
        for index, text in enumerate(texts):
            for mark in marks:
                text = text.replace(mark, "") if _GROUPED[mark].fullmatch(text) else text
            try:
                # Beside decimal commas, a decimal point is a mistake of some kind.
                values[index] = float(
                    text if grouping else text.replace(".", "?").replace(",", ".")
                )
            except ValueError:
                cell = self.cells[rows[index]]
                fault = (
                    "the cell is empty" if cell in ("", None) else f"{shown(cell)} is not a number"
                )
                mixed = "" if grouping else f" like {texts[commas[0]]!r}"
                raise InputError(f"{self.place(rows[index])}: {fault}{mixed}") from None
        return values
