"""A sweep's output folder, which keeps finished work and belongs to one question.

Format 2: `sweep.json` holds the question's digests, any spec, the predictors if they were the
defaults, and the versions. `chunks/B-E.npy` holds cells B to E − 1 of the work in the layout of
`table.record_type`, and for a user's family then a second array, the digests of their problems. At
the end come `results.csv`, and its types in `columns.json`. Every file is renamed into place when
whole.
"""

import fcntl
import io
import json
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fastequiv import progress
from fastequiv.checks import InputError, shown
from fastequiv.engine import Records, get_instruction_set
from fastequiv.files import PARTIAL, written_whole
from fastequiv.sweeps import format_1, text
from fastequiv.sweeps.identity import question_of
from fastequiv.sweeps.job import Digests, Job
from fastequiv.sweeps.pace import Backlog
from fastequiv.sweeps.spec import Spec
from fastequiv.sweeps.table import Results, record_type
from fastequiv.version import __version__

FORMAT = 2
RESULTS, REPORT = "results.csv", "report.html"
_MANIFEST, _COLUMNS = "sweep.json", "columns.json"


def _read_manifest(path: Path) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads((path / _MANIFEST).read_bytes())
        found = manifest["format"]
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} is not a sweep's folder, since it has no valid {_MANIFEST}; "
            "for a new sweep, choose a new or empty folder"
        ) from None
    if found not in (1, FORMAT):
        raise InputError(f"{path} has format {found}, and this release reads {FORMAT}: upgrade it")
    return manifest


def _write_json(path: Path, value: Any) -> None:
    with written_whole(path) as file:
        file.write(json.dumps(value, indent=2).encode())


def _versions() -> dict[str, str]:
    return {
        "fastequiv": __version__,
        "python": platform.python_version(),
        **{name: version(name) for name in ("numpy", "numba", "pandas")},
        "instruction_set": get_instruction_set(),
    }


class Folder:
    """A folder whose saved work is found to answer this job. A refusal changes nothing in it.

    Attributes:
        results: The saved cells.
        backlog: The cells that the chunks lack.
    """

    def __init__(self, path: Path, job: Job, spec: Spec | None) -> None:
        self._path, self._chunks, self._job = path, path / "chunks", job
        job.keep_digests()
        self._manifest = self._checked_manifest(spec)
        self.results = Results(job)
        self.backlog = Backlog(job.grid.size, self._load_chunks())
        if _versions() not in self._manifest["versions"]:
            self._manifest["versions"].append(_versions())
        if spec:
            self._manifest["spec"] = spec.text
        _write_json(path / _MANIFEST, self._manifest)
        self._chunks.mkdir(exist_ok=True)
        for chunk in self._chunks.glob("*.npy"):
            if chunk.stem.isdecimal():  # of format 1, and copied by now
                chunk.unlink()

    def _fresh_manifest(self) -> dict[str, Any]:
        job = self._job
        return {
            "format": FORMAT,
            "question": question_of(job),
            "cells": job.grid.size,
            "spec": None,
            "default_predictors": job.predictor_names if job.has_default_predictors else None,
            "versions": [],
        }

    def _checked_manifest(self, spec: Spec | None) -> dict[str, Any]:
        path, job = self._path, self._job
        if all(entry.name == _MANIFEST + PARTIAL for entry in path.iterdir()):
            return self._fresh_manifest()
        manifest = _read_manifest(path)
        if not (path / RESULTS).exists() and not any(self._chunks.glob("*.npy")):
            return self._fresh_manifest()
        if manifest["format"] == 1:
            job.keep_defaults(format_1.DEFAULT_PREDICTORS)
            format_1.check_question(path, manifest, job, spec)
            for begin, chunk in format_1.usable_chunks(path, manifest, job):
                self.save(begin, chunk, job.digests(begin, begin + len(chunk)))
            return self._fresh_manifest() | {key: manifest[key] for key in ("spec", "versions")}
        job.keep_defaults(manifest.get("default_predictors"))
        for part, digest in question_of(job).items():
            if manifest["question"].get(part) != digest:
                raise InputError(
                    f"{path} holds the results of another spec or call: {part} has changed; "
                    "choose a new folder"
                )
        return manifest

    def _load_chunks(self) -> Iterator[tuple[int, int]]:
        """Gives the stretch of each. One that is damaged is simply computed again."""
        stretches = (chunk.stem.split("-") for chunk in self._chunks.glob("*-*.npy"))
        numbered = (ends for ends in stretches if len(ends) == 2 and all(map(str.isdecimal, ends)))
        for begin, end in sorted((int(begin), int(end)) for begin, end in numbered):
            try:
                with (self._chunks / f"{begin}-{end}.npy").open("rb") as file:
                    chunk = np.load(file)
                    digests = np.load(file) if self._job.has_users_family else None
            except (ValueError, EOFError):
                continue
            if (chunk.dtype, chunk.shape) == (record_type(self._job), (end - begin,)):
                if digests is not None:
                    self._check_problems(begin, digests)
                self.results.add(begin, chunk)
                yield begin, end

    def _check_problems(self, begin: int, saved: Digests) -> None:
        job, end = self._job, begin + len(saved)
        progress.report(begin, job.grid.size, "cells")
        if (changed := np.flatnonzero(job.digests(begin, end) != saved)).size:
            cell = job.grid.cell_at(begin + changed[0])
            arguments = {name: cell[axis] for axis, name in job.owned["problem"].items()}
            raise InputError(
                f"{self._path} holds the results of other problems: the problem's function now "
                f"returns another one for {arguments or 'the same call'}. Its code or the data "
                "that it reads has changed, or it is random and has no seed; choose a new folder"
            )

    def save(self, begin: int, chunk: Records, digests: Digests | None) -> None:
        buffer = io.BytesIO()  # NumPy's own writes to a file lose the reason when a disk is full
        np.save(buffer, chunk)
        if digests is not None:
            np.save(buffer, digests)
        with written_whole(self._chunks / f"{begin}-{begin + len(chunk)}.npy") as file:
            file.write(buffer.getbuffer())

    def finish(self, table: pd.DataFrame) -> None:
        _write_json(self._path / _COLUMNS, text.layout_of(table))
        text.write_table(self._path / RESULTS, table)


def as_path(folder: str | os.PathLike[str]) -> Path:
    if not isinstance(folder, str | os.PathLike) or folder == "":
        raise InputError(f"folder must be a path, got {shown(folder)}")
    return Path(folder)


@contextmanager
def claimed(path: Path, job: Job, spec: Spec | None = None) -> Iterator[Folder]:
    """The system drops the lock with the process, so a killed run leaves none behind."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file; the output must be a folder")
    path.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another sweep is running in {path}") from None
        yield Folder(path, job, spec)
    finally:
        os.close(descriptor)


def read_sweep(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """Reads the table of a finished sweep.

    Args:
        folder: What was given to `sweep` as `folder`, or to `fastequiv sweep` as `--out`.

    Returns:
        The table, with its types restored.

    Raises:
        InputError: If the folder holds no finished sweep.
    """
    path = as_path(folder)
    _read_manifest(path)
    if not (path / RESULTS).exists():
        raise InputError(f"the sweep in {path} has not finished; run it again")
    return text.read_table(path / RESULTS, json.loads((path / _COLUMNS).read_bytes()))
