"""Which updates a logged loss covers. Writers do not say so, but their columns give them away."""

from dataclasses import dataclass

import numpy as np

from fastequiv.checks import Integers
from fastequiv.counts import LAST_STEP
from fastequiv.readers.cells import Column
from fastequiv.readers.logs import names
from fastequiv.readers.logs.counters import Counter, counts_from_zero, values_at
from fastequiv.readers.logs.source import Source

_SINCE_THE_ROW_BEFORE = LAST_STEP
_MMENGINE_WINDOW = 10  # LogProcessor's default


@dataclass(frozen=True)
class Windows:
    first: Integers
    last: Integers
    note: str | None = None


def windows_of(
    source: Source, loss: Column, counter: Counter, steps: Integers, averaged: bool | None
) -> Windows:
    """`steps` are the counter's rising values. A training loss is taken before its update, so a
    mean that is logged after 500 updates covers the losses after 0 to 499."""
    held_out = names.means(loss.name, names.HELD_OUT)
    if averaged is None:
        width = None if held_out else _usual_width(source, loss, counter, steps)
    else:
        width = (counter.epoch_length or _SINCE_THE_ROW_BEFORE) if averaged else None
    # Lightning writes the number of the last update, from 0, and so do many loops.
    from_zero = not counter.epoch_length and not source.trainer and counts_from_zero(steps)
    if width is None:
        if held_out and from_zero and counter.epochs:
            steps = steps + 1
        return Windows(steps, steps)
    ends = steps + 1 if from_zero or steps[0] == 0 else steps
    stride = int(np.median(np.diff(ends))) if len(ends) > 1 else ends[0]
    starts = np.append(max(ends[0] - stride, 0), ends[:-1])
    if width == _SINCE_THE_ROW_BEFORE:
        span = "since the row before"
    elif counter.epoch_length:
        starts, span = (ends - width).clip(np.append(0, ends[:-1])), "over its epoch"
    else:
        starts, span = (ends - width).clip(starts), f"over the last {width} steps"
    return Windows(starts, ends - 1, f"Each loss is a mean {span}.")


def _usual_width(source: Source, loss: Column, counter: Counter, steps: Integers) -> int | None:
    """The updates that a training loss averages, or None if it is that of one update."""
    if counter.epoch_length:
        return counter.epoch_length
    if source.trainer:
        return _SINCE_THE_ROW_BEFORE
    if steps[0] == 0:  # there was nothing to average yet
        return None
    found = {names.words(one.name).removeprefix("train ") for one in source.columns}
    if {"data time", "time", "lr"} <= found:
        return _MMENGINE_WINDOW
    is_trainers = {"learning rate", "epoch"} <= found and names.means(loss.name, "(train )?loss")
    if is_trainers and counter.epochs and not counter.epochs.is_whole():
        return _SINCE_THE_ROW_BEFORE
    if names.means(loss.name, names.MEANS) or _ends_each_epoch(loss, counter):
        return _SINCE_THE_ROW_BEFORE
    return None


def _ends_each_epoch(loss: Column, counter: Counter) -> bool:
    """Whether there is one row for each epoch, at its last step."""
    if not counter.epochs or not counter.epochs.is_whole() or names.means(loss.name, ".* step"):
        return False
    rows = loss.rows[:1000]
    epochs, steps = values_at(counter.epochs, rows, whole=False), counter.updates(rows)
    if len(rows) < 2 or epochs[1] - epochs[0] != 1 or steps[1] - steps[0] < 2:
        return False
    length = steps[1] - steps[0]
    is_regular = np.ptp(steps - length * epochs) == 0
    return bool(is_regular and (steps[0] + 1) % length <= 1)
