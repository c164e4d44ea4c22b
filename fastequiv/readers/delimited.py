"""CSV and plain text as columns, whatever separates them and whatever stands above the header."""

import csv
import re
from collections.abc import Iterable
from itertools import islice, zip_longest

from fastequiv.checks import InputError
from fastequiv.readers.cells import Column, is_number

_SAMPLE = 50
_COMMENT = re.compile(r"#+(?!N/A|[\w/]+[!?])|```.*")
_SUMMARY = re.compile(r"(grand )?total|sum|mean|average", re.IGNORECASE)
_DIGIT, _QUOTED = re.compile(r"\d"), re.compile(r'"[^"\n]*"')
_SPLIT_DECIMAL = re.compile(r"[-−+]?\d+(,\d+([eE][-+]?\d+)?)?")


def columns_of(text: str) -> list[Column]:
    """Columns without a header are named by their number, from 1."""
    lines = text.split("\n")
    # A comment may be the header, as NumPy writes it, but is never data.
    comments = {
        number: mark.end()
        for number, line in enumerate(lines if "#" in text or "```" in text else (), 1)
        if (mark := _COMMENT.match(line))
    }
    delimiter = delimiter_of(lines)
    for number, end in comments.items():
        lines[number - 1] = lines[number - 1][end:]
    numbers, rows = _rows(lines, delimiter)
    top = _header_row(rows, [number in comments for number in numbers])
    header = [] if top is None else rows[top]
    kept = [
        at
        for at in range(0 if top is None else top + 1, len(rows))
        if numbers[at] not in comments and rows[at] != header
    ]
    if len(kept) > 1 and _SUMMARY.fullmatch(rows[kept[-1]][0].rstrip(":")):
        kept.pop()
    numbers, rows = [numbers[at] for at in kept], [rows[at] for at in kept]
    if not rows:
        raise InputError("it holds no numbers")
    if len(rows) == 1 and len(header) <= 1:  # one line of values
        numbers, rows = numbers * len(rows[0]), [[cell] for cell in rows[0]]
    width = len(header) or len(rows[0])
    by_column = list(zip_longest(*rows, fillvalue=""))
    if len(by_column) > width:
        at = next(at for at, row in enumerate(rows) if len(row) > width)
        raise InputError(
            f"line {numbers[at]:,} has {len(rows[at])} cells, where {width} are expected"
        )
    by_column += [("",) * len(rows)] * (width - len(by_column))
    return [
        Column(header[index] if header else str(index + 1), cells, numbers, delimiter == ";")
        for index, cells in enumerate(by_column)
    ]


def delimiter_of(lines: list[str]) -> str | None:
    """None for a single column."""
    last_lines = "\n".join(reversed(_first_lines(reversed(lines))))
    sample = list(filter(_DIGIT.search, _QUOTED.sub("0", last_lines).split("\n")))
    for mark in "\t;|, ":
        if 2 * sum(mark in line for line in sample) <= len(sample):
            continue
        if mark == "," and all(_SPLIT_DECIMAL.fullmatch(line) for line in sample):
            titles = [line for line in _first_lines(lines) if not is_number(line)]
            if titles:
                return "," if "," in titles[-1] else None
            firsts = [line.partition(",")[0] for line in sample]
            if len(set(firsts)) < len(firsts) and any(",0" in line for line in sample):
                return None
            raise InputError(
                f"{sample[-1]!r} may be two numbers or one with a decimal comma; "
                "add a header line that names the columns"
            )
        return mark
    return None


def _first_lines(lines: Iterable[str]) -> list[str]:
    """Of those that hold something and are no comments."""
    body = (line.strip(" ") for line in lines if line.strip(" \t,;") and not _COMMENT.match(line))
    return list(islice(body, _SAMPLE))


def _rows(lines: list[str], delimiter: str | None) -> tuple[list[int], list[list[str]]]:
    """The rows that hold something, without empty cells at their ends, and their line numbers."""
    reader = csv.reader(
        map(str.rstrip, lines), delimiter=delimiter or "\x1f", skipinitialspace=True
    )
    numbers, rows = [], []
    try:
        for cells in reader:
            row = list(map(str.strip, cells))
            while row and not row[-1]:
                row.pop()
            if row:
                numbers.append(reader.line_num)
                rows.append(row)
    except csv.Error as error:
        raise InputError(f"line {reader.line_num:,} is not CSV: {error}") from None
    return numbers, rows


def _header_row(rows: list[list[str]], is_comment: list[bool]) -> int | None:
    """The row with the most names, above the first row that looks like the data."""
    sample = [row for row, skip in zip(rows, is_comment, strict=True) if not skip][-_SAMPLE:]
    if not sample:
        return None
    if rows[0] == ["", *map(str, range(len(rows[0]) - 1))]:  # pandas, for unnamed columns
        return 0
    votes = [sum(map(is_number, cells)) for cells in zip_longest(*sample, fillvalue="")]
    most = max(votes)
    numeric = [index for index, count in enumerate(votes) if 2 * count > most]
    names = {}
    for at, row in enumerate(rows[: 4 * _SAMPLE]):
        found = [is_number(cell) for cell in row]
        if not any(found):
            # A comment in prose names no columns.
            if not is_comment[at] or len(row) == max(map(len, sample)):
                names[at] = sum(any(map(str.isalpha, cell)) for cell in row)
        elif not is_comment[at] and all(found[i] or not row[i] for i in numeric if i < len(row)):
            break
    return max(reversed(names), key=names.__getitem__, default=None)
