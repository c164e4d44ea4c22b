"""Which column holds the losses, with rows of other runs and other data kept apart."""

from dataclasses import replace

import numpy as np

from fastequiv.checks import InputError
from fastequiv.readers.cells import Column
from fastequiv.readers.files import listed
from fastequiv.readers.logs import names

_MOST_LABELS = 200
_NOT_LOSSES = "|".join((names.BOOKKEEPING, names.COUNTERS, names.BATCHES, names.RATES))


def separated(columns: list[Column]) -> list[Column]:
    """Where a column labels the rows, a series for each label: `val/loss`, or `run - loss`."""
    values = names.matching(columns, "value")
    for labels in names.matching(columns, names.METRIC_NAMES)[: len(values)]:
        rest = [one for one in columns if one not in (labels, values[0])]
        columns = rest + [_part(values[0], label, rows) for label, rows in _rows_of(labels).items()]
    for labels in list(columns):
        if names.means(labels.name, names.RUNS):
            parts, mark = _rows_of(labels), names.RUN_MARK
            if labels.is_numeric():
                parts = {f"{labels.name} {label}": rows for label, rows in parts.items()}
            if len(parts) < 2:
                continue
        elif _labels_splits(labels):
            parts, mark = {}, "/"
            for label, rows in _rows_of(labels).items():
                parts[names.words(label)] = rows | parts.get(names.words(label), False)
            if not labels.filled.all():
                parts[""] = ~labels.filled
        else:
            continue
        columns = [
            series for one in columns if one is not labels for series in _split(one, parts, mark)
        ]
    return columns


def _labels_splits(column: Column) -> bool:
    """Whether it is text that says of some rows that they are not training."""
    if column.is_numeric() or not column.filled.any():
        return False
    labels = set(map(str, column.cells_in(column.rows)))
    return len(labels) <= 10 and any(names.means(label, names.HELD_OUT) for label in labels)


def _rows_of(labels: Column) -> dict[str, np.ndarray]:
    texts = np.array(list(map(str, labels.cells)), object)
    distinct = dict.fromkeys(texts[labels.filled])
    if len(distinct) > _MOST_LABELS:
        raise InputError(
            f"column {labels.name!r} names {len(distinct):,} series, and at most {_MOST_LABELS} "
            "can be read; keep the rows of one"
        )
    return {label: texts == label for label in distinct}


def _split(column: Column, parts: dict[str, np.ndarray], mark: str) -> list[Column]:
    is_shared = names.means(column.name, f"{names.COUNTERS}|{names.BATCHES}")
    is_shared &= not names.means(column.name, names.LOSSES)
    # Training and validation have one rate, and each run has its own.
    if (
        is_shared
        or not column.is_numeric()
        or (mark == "/" and names.means(column.name, names.RATES))
    ):
        return [column]
    series = []
    for label, rows in parts.items():
        if (column.filled & rows).any():
            run, run_mark, name = column.name.rpartition(names.RUN_MARK)
            name = f"{label}{mark}{name}" if label else name
            if mark == names.RUN_MARK and run:
                run_mark = ", "
            series.append(_part(column, f"{run}{run_mark}{name}", rows))
    return series


def _part(column: Column, name: str, rows: np.ndarray) -> Column:
    return replace(column, name=name, gaps=~(column.filled & rows))


def _candidates(columns: list[Column]) -> list[Column]:
    """Those that could be the loss. A single value beside a series is only a summary."""
    numeric = [one for one in columns if one.is_numeric()]
    series = [one for one in numeric if np.count_nonzero(one.filled) > 1]
    for pool in (series, numeric):
        if found := names.matching(pool, names.LOSSES):
            return found
    unknown = [one for one in series or numeric if not names.means(one.name, _NOT_LOSSES)]
    fractional = [one for one in unknown if not one.is_whole()]
    return names.matching(unknown, "value") or fractional or unknown


def choose_loss(columns: list[Column]) -> Column:
    """The only loss, or else the only one that is plainly the training loss."""
    candidates = _candidates(columns)
    if not candidates:
        raise InputError(f"no column holds losses; there are {listed(c.name for c in columns)}")
    runs = {one.name.rpartition(names.RUN_MARK)[0] for one in candidates}
    training = [one for one in candidates if not names.means(one.name, names.HELD_OUT)]
    main = (names.matching(candidates, pattern) for pattern in names.MAIN_LOSSES)
    best = next(filter(None, main), training or candidates)
    if len(best) > 1 or len(runs) > 1:
        raise InputError(
            f"the loss may be any of {listed(one.name for one in candidates)}: "
            "choose with column (--column)"
        )
    return best[0]
