"""Training logs. A container gives columns; names say which are the loss, the counter and the rate;
and the rows become one loss for each step, with the window of updates that it covers."""

from dataclasses import replace

import numpy as np

from fastequiv import checks
from fastequiv.checks import MAX_SIZE, InputError, Integers
from fastequiv.counts import LAST_STEP
from fastequiv.loss_log import LoggedRates, LossLog
from fastequiv.readers.cells import Column
from fastequiv.readers.files import PathLike, blamed_on, listed
from fastequiv.readers.logs import names
from fastequiv.readers.logs.containers import read_source
from fastequiv.readers.logs.counters import Counter, find_counter
from fastequiv.readers.logs.history import History, loss_history
from fastequiv.readers.logs.rates import find_rates
from fastequiv.readers.logs.series import choose_loss, separated
from fastequiv.readers.logs.source import Source
from fastequiv.readers.logs.windows import windows_of


def read_loss_log(
    path: PathLike,
    column: str | None = None,
    *,
    step_column: str | None = None,
    rate_column: str | None = None,
    every: int | None = None,
    averaged: bool | None = None,
) -> LossLog:
    """The losses of a training run, each with the updates that it covers.

    Args:
        path: CSV, JSON, JSON lines, NumPy arrays, printed output, a file of MLflow or TensorBoard,
            or a folder that holds one run.
        column: The name of the losses. By default the training loss, or the only one.
        step_column: The name of the counter, if it is an unusual one.
        rate_column: The name of the learning rate, if it is an unusual one.
        every: The updates in an epoch, if the log counts epochs or within them. Otherwise those in
            one unit of the counter, or between rows if there is no counter.
        averaged: Whether each loss is the mean since the row before. By default the convention of
            the log's writer decides.

    Returns:
        The log. Printing it says what was read and what was left out.

    Raises:
        InputError: If the log cannot be read, or can be read in several ways. The message names
            the line, or the argument that would settle it.
    """
    every = None if every is None else checks.integer("every", every, 1, LAST_STEP)
    averaged = None if averaged is None else checks.flag("averaged", averaged)
    with blamed_on(path, folders=True) as file:
        source = read_source(file)
        if (length := max((len(one.cells) for one in source.columns), default=0)) > MAX_SIZE:
            raise InputError(f"it holds {length:,} rows, and at most {MAX_SIZE:,} can be read")
        source = replace(source, columns=separated(source.columns))
        given = [names.named(source.columns, one) for one in (step_column, rate_column) if one]
        column = source.loss if column is None else column
        if column is None:
            loss = choose_loss([one for one in source.columns if one not in given])
        else:
            loss = names.named(source.columns, column)
        counter = find_counter(source, loss, step_column, every)
        history = _history(source, loss, counter)
        rates, rate_notes = find_rates(source, loss, counter, rate_column)
        notes = [*source.notes, *rate_notes, *_unread(source, loss)]
        return _assembled(source, loss, counter, history, rates, averaged, notes)


def _unread(source: Source, loss: Column) -> list[str]:
    losses = names.matching(source.columns, names.LOSSES)
    if others := [one.name for one in losses if one is not loss and one.is_numeric()]:
        return [f"Left out {listed(others)}."]
    if source.printed or loss.filled.all():
        return []
    empty, first = len(loss.cells) - len(loss.rows), loss.line(int(loss.filled.argmin()))
    return [f"Left out rows without a loss: {empty:,}, from {first}."]


def _history(source: Source, loss: Column, counter: Counter) -> History:
    rows, notes = loss.rows, []
    if counter.column and not counter.column.filled.all():
        counted = counter.column.filled[rows]
        if not source.printed and not counted.all():
            raise InputError(f"{counter.column.place(rows[counted.argmin()])}: the cell is empty")
        if 2 * counted.sum() <= len(rows):  # the counter has lines of its own
            counted = rows >= counter.column.filled.argmax()
        if not counted.any():
            raise InputError(f"no loss follows a value of {counter.column.name!r}")
        if not counted.all():
            first = loss.line(rows[counted.argmin()])
            notes.append(f"Left out losses without a step: {(~counted).sum():,}, from {first}.")
            rows = rows[counted]
    losses = loss.numbers(rows, finite=False)
    history = loss_history(counter.updates(rows), losses, lambda index: loss.line(rows[index]))
    return replace(history, notes=(*notes, *history.notes))


def _assembled(
    source: Source,
    loss: Column,
    counter: Counter,
    history: History,
    rates: LoggedRates | None,
    averaged: bool | None,
    notes: list[str],
) -> LossLog:
    windows = windows_of(source, loss, counter, history.steps, averaged)
    first, last, losses = windows.first, windows.last, history.values
    at_losses = None if rates is None else _rates_at(rates, history.steps)
    notes = [*filter(None, (counter.note, windows.note)), *history.notes, *notes]
    diverged_at = None
    if not (finite := np.isfinite(losses)).all():
        if not finite.any():
            raise InputError(f"column {loss.name!r} holds no finite loss")
        diverged_at, left_out = _not_finite(first, finite)
        notes = left_out + notes
        first, losses = first[finite], losses[finite]
        last = first if windows.note is None else last[finite]
        at_losses = None if at_losses is None else at_losses[finite]
    steps = first if windows.note is None else first + (last - first) // 2
    return LossLog(
        steps, losses, first, last, at_losses, rates, loss.name, diverged_at, tuple(notes)
    )


def _rates_at(rates: LoggedRates, steps: Integers) -> np.ndarray:
    if np.array_equal(rates.steps, steps):
        return rates.values
    return np.interp(steps, rates.steps, rates.values)


def _not_finite(steps: Integers, finite: np.ndarray) -> tuple[int | None, list[str]]:
    """The step at which the run diverged, and notes on the losses that are not finite."""
    tail = int(finite[::-1].argmax())
    end = len(finite) - tail
    # Some writers put NaN wherever they have no value, and then a tail is no longer than a gap.
    is_sparse = 2 * np.count_nonzero(finite) <= end + 1
    if tail < 2 or (is_sparse and tail < np.diff(np.flatnonzero(finite), prepend=-1).max()):
        end = len(finite)
    notes = []
    if len(lone := np.flatnonzero(~finite[:end])):
        notes.append(
            f"Left out NaN or infinite losses: {len(lone):,}, from step {steps[lone[0]]:,}."
        )
    if end == len(finite):
        return None, notes
    notes.append(
        f"The run diverged: left out its last {tail:,} losses, "
        f"which are NaN or infinite from step {steps[end]:,}."
    )
    return int(steps[end]), notes
