"""From a path to columns: which kind of file or folder it is, and what each kind holds."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fastequiv.checks import InputError
from fastequiv.problems.eigen import real_array
from fastequiv.readers import files
from fastequiv.readers.bulk import bulk_columns
from fastequiv.readers.cells import Column
from fastequiv.readers.delimited import columns_of
from fastequiv.readers.logs import folders, mlflow, names, tensorboard
from fastequiv.readers.logs.printed import is_printed, printed_columns
from fastequiv.readers.logs.source import Source

_HEAD = 2**15  # characters, which give a table's layout
_LONG = 2**20  # bytes from which pandas repays its import
_JSON_START = re.compile(r'[\s\[]*\{\s*("|$)|\s*\[[-+\d\s.,eE\[\]]*$')
_UNIX_TIME = 1e9


def read_source(path: Path) -> Source:
    if path.is_dir():
        log = folders.find_log(path)
        source = _read_folder(log) if log.is_dir() else _read_file(log)
        if log.samefile(path):
            return source
        return replace(source, notes=(f"The log is {log}.", *source.notes))
    return _read_file(path)


def _read_folder(folder: Path) -> Source:
    if mlflow.is_metric_folder(folder):
        return mlflow.read_metrics(folder)
    return tensorboard.read_events(folder)


def _read_file(file: Path) -> Source:
    if tensorboard.is_event_file(file):
        return tensorboard.read_events(file)
    if not files.is_text(file):
        return _from_objects(files.read_binary(file), file)
    size = file.stat().st_size
    files.check_size(size, files.MAX_TEXT)
    if (folder := mlflow.folder_of(file)) and mlflow.is_metric_file(file):
        return mlflow.read_metrics(folder, file)
    printed = is_printed(files.excerpts_of(file))
    if size > _LONG and not printed:
        head = files.text_of(file, _HEAD)
        if not files.may_be_json(file, head) and (columns := bulk_columns(file, head)):
            return _from_table(columns, file)
    text = files.text_of(file)
    if source := _from_json(text, file):
        return source
    if printed:
        return Source(printed_columns(text), printed=True)
    return _from_table(columns_of(text), file)


def _from_json(text: str, file: Path) -> Source | None:
    """One document, or an object on most lines."""
    if "{" not in text and not text.lstrip().startswith("["):
        return None
    try:
        document = files.parsed_json(text)
    except InputError:
        source = _from_json_lines(text)
        # Output may begin with a line of settings in JSON; a document cut short has no such end.
        is_cut_short = _JSON_START.match(text) and not re.match(r"\s*\{.*\}\s*\n", text)
        if is_cut_short and not source:
            raise
        return source
    return _from_objects(document, file)


def _from_json_lines(text: str) -> Source | None:
    records, numbers, others = [], [], []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                record = json.loads(line) if line.lstrip().startswith(("{", "[")) else None
            except (ValueError, RecursionError):
                record = None
            if isinstance(record, list):
                record = {str(place): cell for place, cell in enumerate(record, 1)}
            if isinstance(record, dict):
                records.append(_flattened(record))
                numbers.append(number)
            else:
                others.append(number)
    if len(records) <= len(others):
        return None
    columns = [replace(one, lines=numbers) for one in files.record_columns(records)]
    if not others:
        return Source(columns)
    note = f"Left out lines that are not JSON: {len(others):,}, from line {others[0]:,}."
    return Source(columns, notes=(note,))


def _flattened(record: dict[str, Any]) -> dict[str, Any]:
    """`{"val": {"loss": 1}}` as `{"val/loss": 1}`."""
    flat: dict[str, Any] = {}
    for name, value in record.items():
        if isinstance(value, dict):
            flat |= {f"{name}/{inner}": cell for inner, cell in value.items()}
        else:
            flat[name] = value
    return flat


def _from_objects(found: Any, file: Path) -> Source:
    """Parsed JSON, or arrays."""
    if isinstance(found, np.ndarray) and found.dtype.names:
        found = {name: found[name] for name in found.dtype.names}
    if isinstance(found, dict):
        if "log_history" in found:
            if not files.is_records(found["log_history"]):
                raise InputError("its log_history is empty: nothing was logged before it was saved")
            return replace(_from_objects(found["log_history"], file), trainer=True)
        columns = _from_lists(_flattened(found))
        histories = [value for value in found.values() if files.is_records(value)]
        if len(histories) != 1 or names.matching(filter(Column.is_numeric, columns), names.LOSSES):
            return Source(columns)
        found = histories[0]
    if files.is_records(found):
        return Source(list(files.record_columns(list(map(_flattened, found)))))
    table = np.atleast_1d(_as_numbers(found).squeeze())
    if table.ndim > 2:
        raise InputError(f"it must hold a column or a table of numbers, got shape {table.shape}")
    table = table.reshape(len(table), -1)
    by_column = table if len(table) == 2 < table.shape[1] else table.T
    columns = [Column(str(place), cells) for place, cells in enumerate(by_column[:1000], 1)]
    return _from_table(columns, file)


def _as_numbers(found: Any) -> np.ndarray:
    """Unlike a spectrum, a log may hold NaN."""
    try:
        array = np.asarray(found)
    except ValueError:
        return real_array("the losses", found)
    return array if array.dtype.kind == "f" and array.size else real_array("the losses", found)


def _from_lists(found: dict[str, Any]) -> list[Column]:
    lists = {
        name: cells
        for name, cells in found.items()
        if isinstance(cells, list) or (isinstance(cells, np.ndarray) and cells.ndim == 1)
    }
    longest = max(map(len, lists.values()), default=0)
    if all(len(cells) == longest for cells in lists.values()):
        return [Column(name, cells) for name, cells in lists.items()]
    if any(names.means(name, names.COUNTERS) for name in lists):
        raise InputError(f"the lists {files.listed(lists)} differ in length")
    # They are separate series, each counted by its own entries.
    return [
        Column(name, [*cells, *[None] * (longest - len(cells))]) for name, cells in lists.items()
    ]


def _from_table(columns: list[Column], file: Path) -> Source:
    """Gives names to the columns of a table without a header, where their order is a convention."""
    if [one.name for one in columns] != [str(place + 1) for place in range(len(columns))]:
        is_export = [names.words(one.name) for one in columns] == ["wall time", "step", "value"]
        return Source(columns, any_step=is_export)
    first = columns[0]
    is_timed = first.is_numeric() and first.filled[0] and first.first_number() > _UNIX_TIME
    if len(columns) == 2 and not is_timed:
        return Source([replace(first, name="step"), columns[1]])
    if not is_timed:
        return Source(columns)
    if (
        len(columns) in (3, 5)
        and first.first_number() > 1000 * _UNIX_TIME
        and columns[2].is_whole()
    ):
        return mlflow.from_columns(columns, file.name)
    time = replace(first, name="time")
    if len(columns) == 3:
        return Source([time, replace(columns[1], name="step"), columns[2]], any_step=True)
    return Source([time, *columns[1:]])
