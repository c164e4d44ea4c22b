"""A program's output, in which names are followed by numbers: `iter 50: loss 0.56`."""

import re
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from fastequiv.readers.cells import Column, is_number
from fastequiv.readers.logs import names

PROGRESS = "progress"  # the name of a bare `50/500`
REDUCED_RATE = "reduced lr"  # as schedulers announce it, without the rate before
TOTAL = " total"  # ends the name of the 500 in `step 50/500`

_NOISE = re.compile(
    r"\x1b\[[\d;]*[A-Za-z]"  # colours
    r"|(?<!\d)[\u00a0\u202f]|[\u00a0\u202f](?!\d)"  # hard spaces, unless they group digits
    r"|\d+%\|"  # a progress bar
    r"|\b\d{4}[-/]\d\d[-/]\d\d(?:T|\b)|\b\d\d/\d\d(?= \d\d:)"  # dates
    r"|(?<![\d.:])\d+:\d\d(?::\d\d(?:[.,]\d+)?)?\b(?!\.\d)"  # times
)
_NUMBER = re.compile(
    r"(?<![\w.])([-+−]?(?:\.?\d+(?:[.,_'’\u00a0\u202f]\d+)*(?:\.?e[-+]?\d+)?(?:[km]\b)?"
    r"|(?:nan|inf|infinity)\b))(?: */ *(\d+(?:,\d{3})*)\b)?",
    re.IGNORECASE,
)
_NAME = re.compile(
    r"(?:(?P<before>[^\W\d][\w/.-]*) )?(?P<name>[^\W\d][\w/.@-]*?)(?: ?\((?P<after>\w+)\))?"
    r"(?: (?:is|of|to|at))?(?:[\"']?\]?[ ]*[:=][ \t]*| +|(?=\[))"
    r"(?:(?:tensor|np\.float\d+|Array)\()?[\"'\[(# ]*$"
)
_SPLIT = re.compile(rf"(?<![\w/.-])(?:({names.VALIDATION})|{names.TRAINING})(?![\w/.-])", re.I)
_SPLIT_FIELD = re.compile(rf"\b(?:split|phase|mode|stage)\W+({names.VALIDATION})\b", re.I)
_REDUCTION = re.compile(
    r"\b(?:reduc|decay|lower|decreas)\w* (?:the )?(?:lr|learning.rate)\b[^=:]*? to\b", re.I
)
# Loss at step 50: 0.56
_LEAD = re.compile(rf"\b(?:(?:{names.VALIDATION}|{names.TRAINING}) )?\w*(?:loss|cost)\b", re.I)
_MAY_NAME_A_NUMBER = re.compile(r"[:=\s\[]")
_QUALIFIED = rf"{names.LOSSES}|{names.RATES}|{names.UPDATES}"
_COUNTER = rf"{names.COUNTERS}|{names.BATCHES}"
_LONGEST_NAME, _LONGEST_LINE, _MOST_COLUMNS = 80, 5000, 100


class _Label(NamedTuple):
    """What the text before a number says."""

    name: str  # empty if there is none
    split: str | None  # a word such as "val" for the rest of the line, or "" for training
    is_bare_loss: bool


def is_printed(sample: str) -> bool:
    """Whether more lines name their numbers than are rows of a table."""
    printed, others = 0, []
    for line in sample.split("\n"):
        if not _MAY_NAME_A_NUMBER.search(line):
            others.append(line)
            continue
        found = [name for name in _pairs(line) if not name.isdigit() and not name.endswith(TOTAL)]
        if len(found) > 1 or any(names.means(name, names.LOSSES) for name in found):
            printed += not line.startswith("#")
        elif not found:
            others.append(line)
    return printed > 0 and printed > sum(map(_is_row, others))


def _is_row(line: str) -> bool:
    cells = re.findall(r'[^\s,;|"]+', line[:_LONGEST_LINE])
    return 0 < len(cells) <= 2 * sum(map(is_number, cells))


def printed_columns(text: str) -> list[Column]:
    """A column for each of the commonest names, and a row for each line that holds a number."""
    lines, rows = [], []
    for number, line in enumerate(text.split("\n"), 1):
        # Backspaces rub out a progress bar's running mean.
        if not line.endswith("\b") and (pairs := _pairs(line)):
            lines.append(number)
            rows.append(pairs)
    counts = Counter(name for row in rows for name in row)
    common = {name for name, _ in counts.most_common(_MOST_COLUMNS)}
    losses = [name for name in counts if names.means(name, rf"{names.LOSSES}|{names.RATES}")]
    kept = common.union(losses[:_MOST_COLUMNS])
    return [Column(name, [row.get(name) for row in rows], lines) for name in counts if name in kept]


def _pairs(line: str) -> dict[str, str]:
    """The numbers on a line, by name. Those without a name go by their place, from 1."""
    line = _NOISE.sub(" ", line[:_LONGEST_LINE])
    parts = _NUMBER.split(_REDUCTION.sub(REDUCED_RATE, line) if " to" in line else line)
    field = _SPLIT_FIELD.search(line)
    split = field[1].lower() if field else ""
    pairs: dict[str, str] = {}
    for at in range(0, len(parts) - 1, 3):
        text, value, total = parts[at : at + 3]
        label = _label(text[-_LONGEST_NAME:], at == 0)
        split = split if label.split is None else label.split
        name = label.name or (PROGRESS if total else str(at // 3 + 1))
        if at and text.strip() in (":", "=") and (lead := _LEAD.search(parts[0])):
            name = lead[0].lower()
        if label.is_bare_loss and split:
            name = f"{split} {name}"
        elif _SPLIT.fullmatch(name) and total:  # Test: [3/48]
            name = PROGRESS
        elif _SPLIT.fullmatch(name) and parts[at + 3].strip() == "[":  # Train: 2 [50/500]
            name = "epoch"
        if name not in pairs:
            pairs[name] = value
            if total:
                pairs[name + TOTAL] = total
    return pairs


@lru_cache(maxsize=4096)
def _label(text: str, starts_line: bool) -> _Label:
    if not starts_line:
        text = re.sub(r"^(?:[a-zµ/]+\b| m?s\b(?![:=]))", "", text)  # the unit of the number before
    found = _NAME.search(text)
    name, context = "", text
    if found:
        name, before = found["name"], found["before"]
        if names.means(name, _COUNTER) or _SPLIT.fullmatch(name):
            is_qualified = before and names.means(before, "global|optimizer|warmup|max|best|per")
        else:
            is_qualified = before and (
                _SPLIT.fullmatch(before) or names.means(f"{before} {name}", _QUALIFIED)
            )
            context = text[: found.start() if is_qualified else found.start("name")]
        if is_qualified and not (before.isupper() and not name.isupper()):  # as in INFO loss
            name = f"{before} {name}"
        if found["after"] and names.means(name, names.LOSSES):
            name = f"{name} {found['after']}"
        name = name.lower()
    splits = [word.lower() for word in _SPLIT.findall(context)]
    is_bare_loss = names.means(name, names.LOSSES) and not names.means(
        name, rf"{names.HELD_OUT}|(.* )?({names.TRAINING})( .*)?"
    )
    return _Label(name, splits[-1] if splits else None, is_bare_loss)
