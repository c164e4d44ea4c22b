"""MLflow's file store: a file for each metric, with lines of time, value and step."""

import re
from dataclasses import replace
from pathlib import Path

from fastequiv.checks import InputError
from fastequiv.readers.cells import Column
from fastequiv.readers.files import MAX_TEXT, check_size, text_of
from fastequiv.readers.logs import names
from fastequiv.readers.logs.source import Source, from_scalars

# The time is in milliseconds. A dataset's name and digest may follow the step.
_LINE = re.compile(r"(\d{13}) ([-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf)) (\d+)(?: \S+ \S+)?\s*")
_FOLDER = "metrics"


def is_metric_file(file: Path) -> bool:
    try:
        return file.is_file() and bool(_LINE.fullmatch(text_of(file, 1000).partition("\n")[0]))
    except InputError:  # a picture, say
        return False


def is_metric_folder(folder: Path) -> bool:
    return folder.name == _FOLDER and any(map(is_metric_file, folder.rglob("*")))


def folder_of(file: Path) -> Path | None:
    """The run's metrics, if the file lies among them. A name with slashes makes subfolders."""
    return next((one for one in file.absolute().parents[:3] if one.name == _FOLDER), None)


def read_metrics(folder: Path, chosen: Path | None = None) -> Source:
    """A run's metrics. Beside a `chosen` file, only those that give its steps and rates."""
    files = {
        file.relative_to(folder).as_posix(): file
        for file in sorted(folder.rglob("*"))
        if is_metric_file(file)
    }
    loss = chosen.absolute().relative_to(folder).as_posix() if chosen else None
    if loss:
        useful = "|".join((names.LOSSES, names.RATES, names.COUNTERS))
        files = {
            key: file for key, file in files.items() if key == loss or names.means(key, useful)
        }
    check_size(sum(file.stat().st_size for file in files.values()), MAX_TEXT)
    entries = []
    for key, file in files.items():
        for number, line in enumerate(text_of(file).splitlines(), 1):
            if found := _LINE.fullmatch(line):
                entries.append((int(found[1]), int(found[3]), key, float(found[2])))
            elif line.strip():
                raise InputError(f"line {number:,} of {key} is not a time, a value and a step")
    entries.sort(key=lambda entry: entry[:2])
    return from_scalars((entry[1:] for entry in entries), loss)


def from_columns(columns: list[Column], name: str) -> Source:
    """A metric's file that was copied out of its run, and read as a table."""
    loss = name if names.means(name, names.LOSSES) else "value"
    renamed = zip(columns, ("time", loss, "step"), strict=False)
    return Source([replace(one, name=role) for one, role in renamed], any_step=True)
