"""CSV and plain text as columns, whatever separates them and whatever stands above the header."""

import csv
import re
from collections import Counter

from fastequiv.checks import InputError
from fastequiv.readers.cells import Column, is_number

_SAMPLE = 50
_SPLIT_DECIMAL = re.compile(r"[-−+]?\d+(,\d+([eE][-+]?\d+)?)?")


def columns_of(text: str) -> list[Column]:
    """Columns without a header are named by their number, from 1."""
    lines = text.split("\n")
    # A comment may be the header, as NumPy writes it, but is never data.
    body = [line.strip(" ") for line in lines if line.strip(" \t,;") and line[0] != "#"]
    if not body:
        raise InputError("it holds no numbers")
    delimiter = _delimiter(body)
    numbers, rows = _rows(lines, delimiter)
    comments = {at for at, number in enumerate(numbers) if lines[number - 1][0] == "#"}
    top = _header_row(rows, comments)
    header = [] if top is None else rows[top]
    kept = [
        at
        for at in range(0 if top is None else top + 1, len(rows))
        if at not in comments and rows[at] != header
    ]
    numbers, rows = [numbers[at] for at in kept], [rows[at] for at in kept]
    if not rows:
        raise InputError("it holds no numbers")
    if len(rows) == 1 and len(header) <= 1:  # one line of values
        numbers, rows = numbers * len(rows[0]), [[cell] for cell in rows[0]]
    width = len(header) or len(rows[0])
    for number, row in zip(numbers, rows, strict=True):
        if len(row) > width:
            raise InputError(f"line {number:,} has {len(row)} cells, where {width} are expected")
    return [
        Column(
            header[index] if header else str(index + 1),
            [row[index] if index < len(row) else "" for row in rows],
            numbers,
            delimiter == ";",
        )
        for index in range(width)
    ]


def _delimiter(body: list[str]) -> str | None:
    """None for a single column."""
    sample = [re.sub(r'"[^"]*"', "0", line) for line in body[-_SAMPLE:]]
    sample = [line for line in sample if re.search(r"\d", line)]
    for mark in "\t;|, ":
        if 2 * sum(mark in line for line in sample) <= len(sample):
            continue
        if mark == "," and all(_SPLIT_DECIMAL.fullmatch(line) for line in sample):
            titles = [line for line in body[:_SAMPLE] if not is_number(line)]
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


def _rows(lines: list[str], delimiter: str | None) -> tuple[list[int], list[list[str]]]:
    """The rows that hold something, without empty cells at their ends, and their line numbers."""
    bare = (line.lstrip("# ").rstrip() for line in lines)
    reader = csv.reader(bare, delimiter=delimiter or "\x1f", skipinitialspace=True)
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


def _header_row(rows: list[list[str]], comments: set[int]) -> int | None:
    """The fullest row of words above the first row that looks like the data."""
    sample = [
        row
        for at, row in enumerate(rows[-_SAMPLE:], max(len(rows) - _SAMPLE, 0))
        if at not in comments
    ]
    votes = Counter(index for row in sample for index, cell in enumerate(row) if is_number(cell))
    numeric = {index for index, count in votes.items() if 2 * count >= len(sample)}
    if rows[0] == ["", *map(str, range(len(rows[0]) - 1))]:  # pandas, for unnamed columns
        return 0
    titles = []
    for at, row in enumerate(rows[: 4 * _SAMPLE]):
        found = [is_number(cell) for cell in row]
        if not any(found):
            # A comment in prose names no columns.
            if at not in comments or len(row) == max(map(len, sample)):
                titles.append(at)
        elif at not in comments and all(i < len(row) and (found[i] or not row[i]) for i in numeric):
            break
    return max(reversed(titles), key=lambda at: sum(map(bool, rows[at])), default=None)
