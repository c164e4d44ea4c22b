"""The one log in a run's folder."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from fastequiv.checks import InputError
from fastequiv.readers.files import listed, text_of
from fastequiv.readers.logs import mlflow, tensorboard

_TRAINER = "trainer_state.json"
_USUAL_NAMES = (_TRAINER, "metrics.csv", "results.csv", "summary.csv", "scalars.json")
_TEXT = (".csv", ".tsv", ".json", ".jsonl", ".log", ".out", ".txt")
_CHECKPOINT = re.compile(r"checkpoint-(\d+)")
_DEEPEST, _MOST_ENTRIES, _HEAD = 4, 50_000, 2**16


def find_log(folder: Path) -> Path:
    """A file, or a folder of TensorBoard's events or of MLflow's metrics."""
    files = list(_files(folder))
    usual = _latest_states([file for file in files if file.name.lower() in _USUAL_NAMES])
    runs = {file: _run_of(file) for file in usual if _mentions_a_loss(file)}
    for parent in {file.parent for file in files if tensorboard.is_event_file(file)}:
        is_part = parent != folder and tensorboard.is_part_of_a_run(parent)
        run = parent.parent if is_part else parent
        # A run often keeps its events beside a table, or below it.
        if not any(run.is_relative_to(other) for log, other in runs.items() if log.is_file()):
            runs[run] = run
    metrics = {mlflow.folder_of(file) for file in files} - {None}
    logs = [*runs, *(one for one in metrics if one and mlflow.is_metric_folder(one))]
    logs = logs or [one for one in files if one.suffix.lower() in _TEXT and _mentions_a_loss(one)]
    if not logs:
        raise InputError("the folder holds no log that can be recognised; name the file")
    if len(logs) > 1:
        paths = sorted(os.path.relpath(log, folder) for log in logs)
        raise InputError(f"the folder holds several logs; name one of {listed(paths)}")
    return logs[0]


def _files(folder: Path) -> Iterator[Path]:
    seen = 0
    for parent, children, files in os.walk(folder):
        seen += len(children) + len(files)
        if seen > _MOST_ENTRIES:
            raise InputError(f"the folder holds over {_MOST_ENTRIES:,} entries; name the file")
        deeper = len(Path(parent).relative_to(folder).parts) < _DEEPEST
        children[:] = [name for name in children if deeper and not name.startswith(".")]
        paths = (Path(parent, name) for name in sorted(files) if not name.startswith("."))
        yield from filter(Path.is_file, paths)


def _run_of(file: Path) -> Path:
    return file.parent.parent if _CHECKPOINT.fullmatch(file.parent.name) else file.parent


def _latest_states(files: list[Path]) -> list[Path]:
    """Each of Trainer's checkpoints holds the whole history so far."""

    def age(file: Path) -> float:
        checkpoint = _CHECKPOINT.fullmatch(file.parent.name)
        return int(checkpoint[1]) if checkpoint else float("inf")

    states = sorted((file for file in files if file.name == _TRAINER), key=age)
    latest = {_run_of(file): file for file in states}
    return [file for file in files if file.name != _TRAINER] + list(latest.values())


def _mentions_a_loss(file: Path) -> bool:
    """In a header or on several lines, and above numbers, unlike a file of settings."""
    try:
        head = text_of(file, _HEAD).lower()
    except InputError:
        return False
    below = head.partition("loss")[2]
    is_table = file.suffix.lower() in (".csv", ".tsv")
    mentions = len(re.findall(r"loss\W*\d", head))
    return bool(
        re.search(r"\d", below)
        and (is_table or mentions > 1 or file.name == _TRAINER or re.search(r'loss": ?\[', head))
    )
