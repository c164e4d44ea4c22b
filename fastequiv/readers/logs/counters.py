"""How many updates were done when a row was written."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastequiv import checks
from fastequiv.checks import InputError, Integers
from fastequiv.counts import LAST_STEP
from fastequiv.readers.cells import Column
from fastequiv.readers.logs import names
from fastequiv.readers.logs.printed import PROGRESS, TOTAL
from fastequiv.readers.logs.source import Source

_SAMPLE = 10**5  # rows that show how a counter behaves


@dataclass(frozen=True)
class Counter:
    """A way to count the updates at any row."""

    updates: Callable[[Integers], Integers]
    column: Column | None = None  # a row needs this one, or takes it from a row above
    epochs: Column | None = None  # if the rows also give their epoch
    epoch_length: int | None = None  # if each row stands at the end of an epoch
    note: str | None = None


def find_counter(source: Source, loss: Column, name: str | None, every: int | None) -> Counter:
    """`name` is the column that the user chose."""
    columns = [one for one in names.of_run(source.columns, loss) if one is not loss]
    rows = loss.rows[:_SAMPLE]
    usable = [one for one in columns if 2 * one.filled[rows].sum() > len(rows) and one.is_numeric()]
    steps = _step_column(usable, rows) if name is None else names.named(source.columns, name)
    epochs = _first(usable, names.EPOCHS)
    if source.printed:
        above = [one for one in columns if np.count_nonzero(one.filled) > 1]
        if not steps and not epochs:
            steps = _step_column(above, rows)
        epochs = epochs or _first(above, names.EPOCHS)
    if steps and names.means(steps.name, names.EPOCHS):
        return _by_epochs(steps, columns, loss, every)
    counts_calls = steps is not None and name is None and _counts_calls(steps, columns, rows)
    if steps and not counts_calls:
        if epochs and _restarts_with(steps, epochs, rows):
            return _within_epochs(epochs, steps, columns, every)
        if name is None and _counts_epochs(source, steps, epochs, loss, rows):
            return _by_epochs(steps, columns, loss, every)
        return _by_steps(steps, epochs, every)
    if not epochs:
        return _by_rows(source, columns, loss, rows, every, steps)
    batches = _first(usable, f"{names.BATCHES}|{PROGRESS}")
    # A validation loop counts its own batches.
    if batches and not names.means(loss.name, names.HELD_OUT) and np.ptp(values_at(batches, rows)):
        if batches.name != PROGRESS and _runs_through(batches, epochs, rows):
            return _by_steps(batches, epochs, every)
        return _within_epochs(epochs, batches, columns, every)
    return _by_epochs(epochs, columns, loss, every)


def values_at(column: Column, rows: Integers, whole: bool = True) -> np.ndarray:
    """A counter in these rows, or in the nearest row above that has it. Before any, its first."""
    if not column.filled.all():
        rows = column.rows[(np.searchsorted(column.rows, rows, "right") - 1).clip(0)]
    return column.counts(rows) if whole else column.numbers(rows)


def _first(columns: list[Column], pattern: str) -> Column | None:
    return next(iter(names.matching(columns, pattern)), None)


def _times(counts: Integers, every: int) -> Integers:
    checks.integer("the last step", int(counts.max()) * every, 0, LAST_STEP)
    return counts if every == 1 else counts * every


def _step_column(columns: list[Column], rows: Integers) -> Column | None:
    columns = [one for one in columns if not names.means(one.name, names.LOSSES)]
    if updates := _first(columns, names.UPDATES):
        return updates
    calls = [one for one in columns if _is_wandb_step(one, columns)]
    others = [one for one in columns if one not in calls]
    steps, iterations = _first(others, names.STEPS), _first(others, names.ITERATIONS)
    if steps and iterations:
        return _one_of(steps, iterations, rows)
    likely = _first([one for one in others if one.is_whole()], names.LIKELY_STEPS)
    return steps or iterations or likely or next(iter(calls), None)


def _one_of(steps: Column, iterations: Column, rows: Integers) -> Column:
    """Either may count within an epoch. Steps may count rows, and iterations micro-batches."""
    by_step, by_iteration = values_at(steps, rows), values_at(iterations, rows)
    step_gaps, iteration_gaps = np.diff(by_step), np.diff(by_iteration)
    if (falls := (step_gaps < 0).sum() - (iteration_gaps < 0).sum()) != 0:
        return iterations if falls > 0 else steps
    counts_rows = np.array_equal(step_gaps, np.diff(rows)) or (step_gaps == 1).all()
    if not counts_rows or not (iteration_gaps > step_gaps).any():
        return steps
    if values_at(steps, np.zeros(1, np.int64))[0] == 0:
        return iterations
    raise InputError(
        f"either {steps.name!r} or {iterations.name!r} may count the updates: "
        "choose with step_column (--step-column)"
    )


def _is_wandb_step(column: Column, columns: list[Column]) -> bool:
    """Unless a program sets it, this one counts the calls to `log`."""
    is_chart = column.name == "Step" and any(one.name.endswith("__MIN") for one in columns)
    return is_chart or column.name.rpartition(names.RUN_MARK)[2].lower() == "_step"


def _counts_calls(steps: Column, columns: list[Column], rows: Integers) -> bool:
    if len(rows) > 1 and np.ptp(values_at(steps, rows)) == 0:  # a logger's default
        return True
    if not _is_wandb_step(steps, columns):
        return False
    gaps = np.abs(np.diff(steps.counts(steps.rows[:_SAMPLE])))
    return bool(2 * np.count_nonzero(gaps == 1) > len(gaps))


def _restarts_with(steps: Column, epochs: Column, rows: Integers) -> bool:
    next_epoch = np.diff(np.floor(values_at(epochs, rows, whole=False))) > 0
    falls = np.diff(values_at(steps, rows))[next_epoch] < 0
    return bool(2 * np.count_nonzero(falls) > len(falls))


def _runs_through(batches: Column, epochs: Column, rows: Integers) -> bool:
    several = np.ptp(values_at(epochs, rows, whole=False)) > 0
    return bool(several) and not _restarts_with(batches, epochs, rows)


def _counts_epochs(
    source: Source, steps: Column, epochs: Column | None, loss: Column, rows: Integers
) -> bool:
    """Whether what is called a step is the number of an epoch."""
    counts = values_at(steps, rows)
    if len(counts) < 2 or source.trainer:
        return False
    if epochs:
        return bool(np.ptp(counts - values_at(epochs, rows, whole=False)) == 0)
    if not source.any_step or np.median(np.diff(counts)) != 1:
        return False
    # Nobody validates after every update.
    validated = [
        one.filled.sum()
        for one in names.matching(source.columns, names.HELD_OUT)
        if one.is_numeric()
    ]
    return "epoch" in names.words(loss.name) or 2 * max(validated, default=0) > loss.filled.sum()


def _epoch_length(every: int | None, fault: str, columns: list[Column]) -> int:
    if every is not None:
        return every
    hint = ""
    if totals := [one for one in columns if one.name == PROGRESS + TOTAL]:
        hint = f" ({totals[0].first_number():,.0f}, if that total counts updates)"
    raise InputError(f"{fault}: give every (--every), the steps in one epoch{hint}")


def _first_epoch(epochs: Column, columns: list[Column]) -> int:
    """0 or 1. An epoch 0 with a validation loss alone is a validation before training."""
    losses = names.matching(columns, names.LOSSES)
    trained = [one for one in losses if not names.means(one.name, names.HELD_OUT)]
    counted = [epochs]
    if trained and len(trained) < len(losses):
        counted = trained
    rows = max((one.rows for one in counted), key=len)[:_SAMPLE]
    numbers = np.unique(values_at(epochs, rows if len(rows) else epochs.rows))
    return 0 if numbers[0] == 0 or counts_from_zero(numbers) else 1


def counts_from_zero(counts: Integers) -> bool:
    """Whether they are like 9, 19, 29: every tenth of something that is counted from 0."""
    stride = int(np.gcd.reduce(counts[:_SAMPLE] + 1))
    return len(counts) > 1 and stride > 2


def _by_steps(steps: Column, epochs: Column | None, every: int | None) -> Counter:
    return Counter(lambda rows: _times(values_at(steps, rows), every or 1), steps, epochs)


def _by_epochs(epochs: Column, columns: list[Column], loss: Column, every: int | None) -> Counter:
    length = _epoch_length(every, f"column {epochs.name!r} counts epochs, not steps", columns)
    if not epochs.is_whole():

        def by_fractions(rows: Integers) -> Integers:
            steps = np.round(values_at(epochs, rows, whole=False) * length)
            return checks.integers("steps", steps, 0, LAST_STEP)

        return Counter(by_fractions, epochs, epochs)
    first = _first_epoch(epochs, [loss, *columns])
    note = f"Column {epochs.name!r} counts epochs of {length:,} steps, from {first}."
    if first > epochs.first_number():
        note += " Epoch 0 has no training loss, so it stands before training."
    return Counter(
        lambda rows: _times(values_at(epochs, rows) + 1 - first, length),
        epochs,
        epoch_length=length,
        note=note,
    )


def _within_epochs(
    epochs: Column, inner: Column, columns: list[Column], every: int | None
) -> Counter:
    """A bare `640/60000` may count examples, so it only gives the part of the epoch done."""
    totals = next((one for one in columns if one.name == inner.name + TOTAL), None)
    if every is None and totals and inner.name != PROGRESS:
        every = int(totals.first_number())
    length = _epoch_length(every, f"column {inner.name!r} counts within each epoch", columns)
    first = min(int(epochs.counts(epochs.rows).min()), 1)

    def updates(rows: Integers) -> Integers:
        done: Integers = values_at(inner, rows)
        if totals:
            done = np.round(done / values_at(totals, rows).clip(1) * length).astype(np.int64)
        elif done.max() > length:
            raise InputError(
                f"every must be the steps in one epoch, so at least {done.max():,}, got {length:,}"
            )
        return _times(values_at(epochs, rows) - first, length) + done

    note = f"Column {inner.name!r} counts within epochs of {length:,} steps."
    return Counter(updates, inner, note=note)


def _by_rows(
    source: Source,
    columns: list[Column],
    loss: Column,
    rows: Integers,
    every: int | None,
    calls: Column | None,
) -> Counter:
    ask = "give every (--every), the steps between rows"
    losses = {one.name for one in names.matching([loss, *columns], names.LOSSES)}
    if every is None:
        if rising := [one for one in columns if one is not calls and _may_count(one, rows)]:
            raise InputError(
                f"column {rising[0].name!r} may count the steps: say so with step_column "
                f"(--step-column), or {ask}"
            )
        if calls:
            raise InputError(f"column {calls.name!r} does not count the updates: {ask}")
        if source.printed or len(losses) > 1:
            raise InputError(f"it does not count the steps: {ask}")
    length = every or 1

    def before(at: Integers) -> Integers:
        """The number of the latest loss, from 0."""
        numbers: Integers = np.searchsorted(loss.rows, at, "right") - 1
        return numbers.clip(0)

    if not calls and not source.printed and {"loss", "val_loss"} <= losses:  # Keras's History
        note = f"Each row is an epoch of {length:,} steps."
        return Counter(lambda at: _times(before(at) + 1, length), epoch_length=length, note=note)
    note = f"Nothing counts the steps, so the rows are steps 0, {length:,}, {2 * length:,}, ..."
    if calls or source.printed:
        return Counter(lambda at: _times(before(at), length), note=note)
    return Counter(lambda at: _times(at, length), note=note)


def _may_count(column: Column, rows: Integers) -> bool:
    """Whether it holds numbers that rise as a counter's do, perhaps inside text as in `ckpt-50`.
    The rows' own numbers say nothing new."""
    if names.means(column.name, f"{names.TIMES}|{names.RATES}|{names.LOSSES}"):
        return False
    rows = rows[column.filled[rows]][:100]
    texts = list(map(str, column.cells_in(rows)))
    if column.is_whole():
        texts = [re.sub(r"[,' ]", "", text) for text in texts]
    found = [re.search(r"\d+(\.\d+)?(e\+?\d\d?)?", text) for text in texts]
    numbers = np.array([float(number[0]) for number in found if number])
    if len(numbers) < 2 or np.array_equal(numbers, rows) or not np.isfinite(numbers).all():
        return False
    gaps = np.diff(numbers)
    if (numbers == np.floor(numbers)).all():
        return bool((gaps > 0).sum() > 2 * (gaps < 0).sum())
    return len(gaps) > 2 and gaps[0] > 0 and np.allclose(gaps, gaps[0], rtol=0.05, atol=0)
