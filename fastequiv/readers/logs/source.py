"""A log as columns, whatever held it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from fastequiv.readers.cells import Column
from fastequiv.readers.files import record_columns


@dataclass(frozen=True)
class Source:
    """Columns of one length, with what their container says about them."""

    columns: list[Column]
    loss: str | None = None  # the column that the path itself points to
    printed: bool = False  # a counter holds for the lines below it
    any_step: bool = False  # the format calls its counter "step", even if it counts epochs
    trainer: bool = False  # it is the state of Hugging Face's Trainer
    notes: tuple[str, ...] = ()


def from_scalars(scalars: Iterable[tuple[int, str, float]], loss: str | None = None) -> Source:
    """From (step, name, value) in the order of writing. Neighbours at one step share a row."""
    rows: list[dict[str, Any]] = []
    for step, name, value in scalars:
        name = "logged step" if name == "step" else name
        if not rows or rows[-1]["step"] != step or name in rows[-1]:
            rows.append({"step": step})
        rows[-1][name] = value
    return Source(list(record_columns(rows)), loss, any_step=True)
