"""The learning rate in a log."""

import numpy as np

from fastequiv.loss_log import LoggedRates
from fastequiv.readers.cells import Column
from fastequiv.readers.logs import names
from fastequiv.readers.logs.counters import Counter
from fastequiv.readers.logs.history import rate_history
from fastequiv.readers.logs.printed import REDUCED_RATE
from fastequiv.readers.logs.source import Source


def find_rates(
    source: Source, loss: Column, counter: Counter, name: str | None
) -> tuple[LoggedRates | None, list[str]]:
    """The rates, and notes on them. Among parameter groups, the first whose rate changes."""
    if name is None:
        columns = names.matching(names.of_run(source.columns, loss), names.RATES)
        columns = [one for one in columns if one is not loss and one.is_numeric()]
        columns.sort(key=lambda one: not names.means(one.name, names.PLAIN_RATES))
    else:
        columns = [names.named(source.columns, name)]
    groups = [rates for one in columns if (rates := _read(one, loss, counter))]
    if not groups:
        return None, []
    rates = next((one for one in groups if one.changes), groups[0])
    notes = []
    if rates.changes:
        notes.append(f"Column {rates.column!r} shows a rate that changes.")
    if any(not np.array_equal(one.values, rates.values) for one in groups if one is not rates):
        notes.append(f"Its rates differ by group; those of {rates.column!r} were read.")
    return rates, notes


def _read(column: Column, loss: Column, counter: Counter) -> LoggedRates | None:
    rows = loss.rows if np.array_equal(column.filled, loss.filled) else column.rows
    if counter.column and (counted := column.filled & counter.column.filled).any():
        # Settings that are printed before training give the peak of a schedule, not its start.
        rows = rows[np.searchsorted(rows, counted.argmax()) :]
    elif rows[-1] < loss.filled.argmax():
        return None
    values = column.numbers(rows, finite=False)
    if not (finite := np.isfinite(values)).all():
        rows, values = rows[finite], values[finite]
    if not values.any():  # too few digits were printed
        return None
    history = rate_history(counter.updates(rows), values)
    steps, values = history.steps, history.values
    if column.name == REDUCED_RATE and steps[0] > 0:
        steps, values = np.append(0, steps), np.append(np.nan, values)
    return LoggedRates(column.name, steps, values)
