"""Loss logs from TensorBoard, Weights & Biases, Lightning, Hugging Face, NumPy or plain text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastequiv import checks
from fastequiv.checks import Floats, InputError, Integers
from fastequiv.counts import LAST_STEP
from fastequiv.problems.eigen import real_array
from fastequiv.readers.cells import Column
from fastequiv.readers.files import PathLike, contents, is_records, listed, record_columns

# Best first: beside a global step, a plain "step" counts calls to the logger.
_STEPS = (r"(.*[/ ])?global[_ ]?step", r"_?steps?", r"(iter(ation)?|update)s?|it|t", r".*[/_ ]step")
_EPOCHS = r"epochs?"
_RATES = r"(.*[/ ])?(lr(-\w+)?|learning[_ ]rate)"
_BOOKKEEPING = r"|index|unnamed: 0|_?(wall[_ ]?|run)?time(stamp)?|.*[_ ](min|max)"


@dataclass(frozen=True)
class LossLog:
    """The loss after each number of updates in `steps`, as read from `column`."""

    steps: Integers
    losses: Floats
    column: str
    notes: tuple[str, ...] = ()


def read_loss_log(
    path: PathLike,
    column: str | None = None,
    *,
    step_column: str | None = None,
    every: int | None = None,
) -> LossLog:
    """Reads CSV, text, JSON, `.npy` or `.npz`. `column` chooses among several losses. `every` is
    the updates in one unit of the step column, or between rows if the file has no such column."""
    with contents(path) as found:
        if trainer := isinstance(found, dict) and "log_history" in found:  # Hugging Face's
            found, column = found["log_history"], column or "loss"
        columns = _columns(found)
        counter = _step_column(columns, step_column, every)
        loss = _loss_column([one for one in columns if one is not counter], column)
        rows = np.flatnonzero(loss.filled())
        losses = loss.numbers(rows)
        counts = rows if counter is None else counter.numbers(rows, whole=True)
        stride = 1 if every is None else checks.integer("every", every, 1, LAST_STEP)
        steps = checks.integers("steps", counts, 0, LAST_STEP // stride) * stride
        order = _in_order(steps, losses, loss, rows)
        steps = _middles(steps[order]) if trainer and loss.name == "loss" else steps[order]
        return LossLog(steps, losses[order], loss.name, _notes(columns))


def _middles(steps: Integers) -> Integers:
    """Trainer's `loss` is a mean since the row before, of losses that each precede an update."""
    return (np.append(0, steps[:-1]) + steps - 1).clip(0) // 2  # type: ignore[no-any-return]


def _columns(found: Any) -> Sequence[Column]:
    if isinstance(found, tuple):
        return found
    if is_records(found):
        return record_columns(found)
    if isinstance(found, np.ndarray) and found.dtype.names:
        found = {name: found[name] for name in found.dtype.names}
    if isinstance(found, dict):
        return [
            Column(name, cells if isinstance(cells, list) else cells.tolist())
            for name, cells in found.items()
            if isinstance(cells, list) or np.ndim(cells) == 1
        ]
    table = np.atleast_1d(real_array("the losses", found).squeeze())
    if table.ndim > 2:
        raise InputError(f"it must hold a column or a table of numbers, got shape {table.shape}")
    table = table.reshape(len(table), -1)
    by_column = table if len(table) == 2 < table.shape[1] else table.T
    return [Column(str(index), cells) for index, cells in enumerate(by_column[:1000], 1)]


def _matching(columns: Sequence[Column], pattern: str) -> list[Column]:
    return [one for one in columns if re.fullmatch(pattern, one.name, re.IGNORECASE)]


def _named(columns: Sequence[Column], name: str) -> Column:
    found = [one for one in columns if one.name == str(name)]
    found = found or _matching(columns, re.escape(str(name)))
    if len(found) != 1:
        raise InputError(
            f"it has {len(found) or 'no'} columns named {name!r}; "
            f"there are {listed(one.name for one in columns)}"
        )
    if not found[0].filled().any():
        raise InputError(f"column {name!r} is empty")
    return found[0]


def _step_column(columns: Sequence[Column], name: str | None, every: int | None) -> Column | None:
    if len({len(one.cells) for one in columns}) > 1:
        # Lists of different lengths are separate series, so only one of them can be counted.
        if name is None and not _matching(columns, "|".join((*_STEPS, _EPOCHS))):
            return None
        raise InputError(f"the lists {listed(one.name for one in columns)} differ in length")
    if name is not None:
        return _named(columns, name)
    for pattern in _STEPS:
        if found := [one for one in _matching(columns, pattern) if "loss" not in one.name.lower()]:
            return found[0]
    if epochs := _matching(columns, _EPOCHS):
        if every is None:
            raise InputError("it counts epochs, not steps: give every (--every), the steps in one")
        return epochs[0]
    if len(columns) in (2, 3) and columns[-1].name == str(len(columns)):
        # No header: step and loss, or TensorBoard's time, step and value.
        return columns[-2] if len(columns) == 2 or _is_clock_time(columns[0]) else None
    if every is None and (counters := [one for one in columns if _counts_in_strides(one)]):
        raise InputError(
            f"column {counters[0].name!r} may count the steps: say so with step_column "
            "(--step-column), or give every (--every), the steps between rows"
        )
    return None


def _counts_in_strides(column: Column) -> bool:
    """Whether it begins with whole numbers that rise, other than by one a row."""
    first = [str(cell).removesuffix(".0") for cell in column.cells[:10]]
    if _matching([column], _BOOKKEEPING) or not all(re.fullmatch(r"\d{1,18}", c) for c in first):
        return False
    strides = np.diff(list(map(int, first)))
    return bool((strides > 0).all() and (strides > 1).any())


def _is_clock_time(column: Column) -> bool:
    return column.name == "1" and column.is_numeric() and column.numbers(np.arange(1))[0] > 1e9


def _loss_column(columns: Sequence[Column], name: str | None) -> Column:
    if name is not None:
        return _named(columns, name)
    other = {id(one) for one in _matching(columns, "|".join((_BOOKKEEPING, _EPOCHS, _RATES)))}
    usable = [one for one in columns if id(one) not in other and one.is_numeric()]
    if len(usable) > 1:
        usable = [one for one in usable if one.filled().sum() > 1 and not _is_clock_time(one)]
    candidates = _matching(usable, ".*loss.*") or _matching(usable, "value") or usable
    if not candidates:
        raise InputError(f"no column holds losses; there are {listed(c.name for c in columns)}")
    if len(candidates) > 1:
        raise InputError(
            f"the loss may be any of {listed(one.name for one in candidates)}: "
            "choose with column (--column)"
        )
    return candidates[0]


def _in_order(steps: Integers, losses: Floats, loss: Column, rows: np.ndarray) -> Integers:
    """Sorts by step, and drops rows that repeat."""
    order = np.argsort(steps, kind="stable")
    again = np.diff(steps[order]) == 0
    if (clash := np.flatnonzero(again & (np.diff(losses[order]) != 0))).size:
        later = order[clash[0] + 1]
        raise InputError(
            f"{loss.place(rows[later])}: step {steps[later]:,} already has another loss; "
            "the log joins several runs, or one that was resumed, so keep one row a step"
        )
    return order[np.append(True, ~again)]  # type: ignore[no-any-return]


def _notes(columns: Sequence[Column]) -> tuple[str, ...]:
    return tuple(
        f"Column {rate.name!r} shows a rate that changes, but a fit takes it to be constant."
        for rate in _matching(columns, _RATES)
        if len({str(rate.cells[row]) for row in np.flatnonzero(rate.filled()).tolist()}) > 1
    )
