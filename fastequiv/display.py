"""Results as small tables, in a terminal and in a notebook."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

DIGITS = 4
_DECIMAL = re.compile(r"(?<![\w.])\d+\.\d{4,}(?:e[-+]?\d+)?")


@dataclass(frozen=True)
class Table:
    """A result as rows of text.

    Attributes:
        title: The line above the table.
        header: The columns' names.
        rows: Each row's cells.
        notes: The lines below the table.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def text(self) -> str:
        """The table for a terminal.

        Returns:
            Its lines, with the first column to the left and the others to the right.
        """
        grid = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
        lines = (
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            for row in grid
        )
        return "\n".join([self.title, *(f"  {line}".rstrip() for line in lines), *self.notes])

    def html(self) -> str:
        """The table for a notebook or a page.

        Returns:
            A fragment of HTML, with every cell escaped.
        """
        from html import escape

        def row(cells: Sequence[str], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        return (
            f"<p><b>{escape(self.title)}</b></p><table><thead>{row(self.header, 'th')}</thead>"
            f"<tbody>{''.join(row(cells, 'td') for cells in self.rows)}</tbody></table>"
            + "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        )


@dataclass(frozen=True)
class Plot:
    name: str  # for its file
    caption: str
    draw: Callable[[Any], object]  # on Matplotlib axes


@dataclass(frozen=True)
class Section:
    """Part of a study or a report, which can be printed, put on a page or written as JSON."""

    title: str
    findings: Sequence[str] = ()
    tables: Sequence[Table] = ()
    plots: Sequence[Plot] = ()
    data: Mapping[str, Any] = field(default_factory=dict)


class Tabular(ABC):
    """A result that prints as its table."""

    @abstractmethod
    def table(self) -> Table:
        """The result as it prints.

        Returns:
            A `Table`, which has `text()` and `html()`.
        """

    def __repr__(self) -> str:
        return self.table().text()

    def _repr_html_(self) -> str:
        return self.table().html()


def count(steps: float | None) -> str:
    """A step count: a dash if it is missing, and "never" if it is infinite."""
    return "-" if steps is None else "never" if steps == math.inf else f"{steps:,}"


def loss_span(low: float, high: float) -> str:
    return f"{low:#.4g}" + (" or more" if high == math.inf else f" to {high:#.4g}")


def percent(fraction: float | None) -> str:
    return "-" if fraction is None or not math.isfinite(fraction) else f"{fraction:,.1%}"


def number(value: float, digits: int = DIGITS) -> str:
    """A setting to a few digits. Just below 1, as for a momentum, the gap to 1 keeps its own."""
    if 0.9 < value < 1:
        digits = max(digits, digits - 2 - math.floor(math.log10(1 - value)))
    return f"{float(f'{value:.{digits}g}'):.15g}"


def rounded(value: object, digits: int = DIGITS) -> str:
    """The value as it prints, with its long decimals rounded."""
    return _DECIMAL.sub(lambda found: number(float(found[0]), digits), str(value))


def rounded_apart(values: Sequence[object]) -> list[str]:
    """Each value rounded, to as many digits as it takes for those that differ to look different."""
    whole = [str(value) for value in values]
    for digits in range(DIGITS, 15):
        texts = [rounded(text, digits) for text in whole]
        if len(set(texts)) == len(set(whole)):
            return texts
    return whole
