"""Columns of cells, and the numbers that people and spreadsheets mean by them."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastequiv.checks import Floats, InputError, shown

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
    return bool(_NUMBER.fullmatch(_tidy(cell)))


@dataclass(frozen=True)
class Column:
    name: str
    cells: Sequence[Any]  # text or numbers; "" or None where there is none
    lines: Sequence[int] | None = None  # in a text file
    semicolons: bool = False  # such files come from places where 1.000 may be a thousand

    def place(self, row: int) -> str:
        where = f"entry {row + 1:,}" if self.lines is None else f"line {self.lines[row]:,}"
        return f"{where}, column {self.name!r}"

    def filled(self) -> np.ndarray:
        if isinstance(self.cells, np.ndarray):
            return np.ones(len(self.cells), bool)
        return np.array([cell is not None and cell != "" for cell in self.cells], bool)

    def is_numeric(self) -> bool:
        rows = np.flatnonzero(self.filled())[:20]
        return any(is_number(str(self.cells[row])) for row in rows)

    def numbers(self, rows: np.ndarray, whole: bool = False) -> Floats:
        """The finite numbers in these rows. Among `whole` ones, a comma can only group digits."""
        if isinstance(self.cells, np.ndarray):
            values = self.cells[rows].astype(np.float64)
        else:
            texts = [str(self.cells[row]) for row in rows.tolist()]
            try:
                values = np.array(self._ungrouped(texts) if whole else texts, np.float64)
            except ValueError:
                values = self._as_typed(texts, rows, whole)
        wrong = ~np.isfinite(values) | (whole & ((values != np.floor(values)) | (values < 0)))
        if wrong.any():
            row = rows[wrong.argmax()]
            wanted = "a count" if whole else "a finite number"
            raise InputError(f"{self.place(row)}: {shown(self.cells[row])} is not {wanted}")
        return values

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
