"""A sweep's output folder, which keeps finished work and belongs to one spec.

Format 1: `sweep.json` holds the spec, its digest, the versions and the chunk length;
`chunks/N.npy` holds chunk N in the layout of `table.record_type`; `results.csv` and
`columns.json`, its types, appear at the end. Every file is renamed into place when whole.
"""

import csv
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

from fastequiv import __version__
from fastequiv.checks import InputError
from fastequiv.engine.native import Records, get_instruction_set
from fastequiv.files import PARTIAL, written_whole
from fastequiv.sweeps.spec import Spec
from fastequiv.sweeps.table import record_type

FORMAT = 1
_MANIFEST, _COLUMNS, RESULTS, REPORT = "sweep.json", "columns.json", "results.csv", "report.html"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def _read_manifest(path: Path) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads((path / _MANIFEST).read_bytes())
        found = manifest["format"]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} is not a sweep's folder, since it has no valid {_MANIFEST}; "
            "for a new sweep, choose a new or empty folder"
        ) from None
    if found != FORMAT:
        raise InputError(f"{path} has format {found}, and this release reads {FORMAT}: upgrade it")
    return manifest


def _write_json(path: Path, value: Any) -> None:
    with written_whole(path) as file:
        file.write(json.dumps(value, indent=2).encode())


class Folder:
    def __init__(self, path: Path, spec: Spec) -> None:
        self.path, self.job = path, spec.job
        if any(entry.name != _MANIFEST + PARTIAL for entry in path.iterdir()):
            manifest = _read_manifest(path)
            if manifest.get("digest") != spec.digest:
                raise InputError(
                    f"{path} holds the results of another spec, or of other input files; "
                    "choose a new folder"
                )
        else:
            manifest = {"format": FORMAT, "digest": spec.digest, "spec": spec.text, "versions": []}
            manifest |= {"cells": self.job.grid.size, "chunk_length": self.job.chunk_length}
        self.job.chunk_length = manifest["chunk_length"]
        versions = {
            "fastequiv": __version__,
            "python": platform.python_version(),
            **{name: version(name) for name in ("numpy", "numba", "pandas")},
            "instruction_set": get_instruction_set(),
        }
        if versions not in manifest["versions"]:
            manifest["versions"].append(versions)
            _write_json(path / _MANIFEST, manifest)
        (path / "chunks").mkdir(exist_ok=True)

    def _chunk_path(self, index: int) -> Path:
        return self.path / "chunks" / f"{index}.npy"

    def load(self, index: int) -> Records | None:
        """A chunk that is missing or damaged is simply computed again."""
        try:
            chunk: Records = np.load(self._chunk_path(index))
        except (FileNotFoundError, ValueError, EOFError):
            return None
        length = min(self.job.chunk_length, self.job.grid.size - index * self.job.chunk_length)
        return chunk if (chunk.dtype, chunk.shape) == (record_type(self.job), (length,)) else None

    def save(self, index: int, chunk: Records) -> None:
        buffer = io.BytesIO()  # NumPy's own writes to a file lose the reason when a disk is full
        np.save(buffer, chunk)
        with written_whole(self._chunk_path(index)) as file:
            file.write(buffer.getbuffer())

    def write_results(self, table: pd.DataFrame) -> None:
        types = {name: _stored_type(table[name]) for name in table}
        _write_json(self.path / _COLUMNS, {"attrs": table.attrs, "types": types})
        with written_whole(self.path / RESULTS) as file:
            file.write((",".join(map(_as_text, table)) + "\n").encode())  # type: ignore[arg-type]
            for begin in range(0, len(table), 100_000):
                part = table.iloc[begin : begin + 100_000]
                rows = zip(*(_cells(part[name]) for name in part), strict=True)
                file.write(("\n".join(map(",".join, rows)) + "\n").encode())


@contextmanager
def claimed(path: Path, spec: Spec) -> Iterator[Folder]:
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
        yield Folder(path, spec)
    finally:
        os.close(descriptor)


def _stored_type(column: "pd.Series[Any]") -> str | list[str]:
    return list(column.cat.categories) if column.dtype == "category" else str(column.dtype)


def _guarded(text: str) -> str:
    """A spreadsheet must not take a user's text for a formula."""
    return "'" + text if text.startswith(_FORMULA_STARTS) else text


def _as_text(text: str) -> str:
    line = io.StringIO()
    csv.writer(line).writerow([_guarded(text)])
    return line.getvalue().removesuffix("\r\n")


def _cells(column: "pd.Series[Any]") -> list[str]:
    """Formats each distinct value once, which is several times faster than `to_csv`."""
    codes, values = pd.factorize(column)
    texts = map(_as_text if column.dtype == "category" else repr, values.tolist())
    return np.array([*texts, ""], object)[codes].tolist()  # type: ignore[no-any-return]


def read_sweep(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """The table that `fastequiv sweep` wrote into a folder, with its types restored."""
    path = Path(folder)
    _read_manifest(path)
    if not (path / RESULTS).exists():
        raise InputError(f"the sweep in {path} has not finished; run its command again")
    stored = json.loads((path / _COLUMNS).read_bytes())
    types = stored["types"]
    labels = {name: kind for name, kind in types.items() if isinstance(kind, list)}
    guarded = {name: pd.CategoricalDtype([*map(_guarded, kind)]) for name, kind in labels.items()}
    # Python's own parser keeps the last bit of a float, which some releases of pandas do not.
    floats = [name for name, kind in types.items() if kind == "float64"]
    table = pd.read_csv(
        path / RESULTS,
        header=0,
        names=list(types),
        dtype=types | guarded | dict.fromkeys(floats, object),
        keep_default_na=False,
        na_values=[""],
    ).astype(dict.fromkeys(floats, float))
    for name, kind in labels.items():
        table[name] = table[name].cat.rename_categories(kind)
    table.attrs = stored["attrs"]
    return table
