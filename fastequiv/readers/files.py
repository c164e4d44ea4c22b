"""A file's contents by its kind: arrays, JSON or columns of text. Nothing is unpickled."""

import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from fastequiv import checks
from fastequiv.checks import InputError
from fastequiv.readers.cells import Column
from fastequiv.readers.delimited import columns_of

PathLike = str | os.PathLike[str]

MAX_TEXT = 5 * 10**8  # bytes
MAX_ARRAYS = 2 * 10**9
_PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")


@contextmanager
def contents(path: PathLike) -> Iterator[Any]:
    """An array, a dict of arrays, parsed JSON, or a tuple of Columns. An InputError in the block
    gains the file's name."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must name a file, got {checks.shown(path)}")
    file = Path(path)
    if not file.is_file():
        raise InputError(f"there is no file {file}")
    try:
        yield _read(file)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _check_size(size: int, most: int) -> None:
    if size > most:
        raise InputError(f"it holds {size:,} bytes, and at most {most:,} can be read")


def _read(file: Path) -> Any:
    suffix = file.suffix.lower()
    if suffix in _PICKLES:
        raise InputError("a pickle can run code, so it is never opened; use numpy.save or CSV")
    if suffix in (".npy", ".npz"):
        return _arrays(file)
    if ".tfevents." in file.name:
        raise InputError("it is a TensorBoard event file; download the scalar there as CSV")
    if suffix in (".xls", ".xlsx", ".ods"):
        raise InputError("it is a workbook; save the sheet as 'CSV UTF-8'")
    _check_size(file.stat().st_size, MAX_TEXT)
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError("it is UTF-16 or binary, not UTF-8 text; save it as 'CSV UTF-8'")
    if suffix not in (".json", ".jsonl") and not text.lstrip().startswith(("[", "{")):
        return tuple(columns_of(text))
    try:
        if suffix == ".jsonl":
            return [json.loads(line) for line in text.split("\n") if line.strip()]
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid JSON: {error}") from None


def _arrays(file: Path) -> Any:
    _check_size(file.stat().st_size, MAX_ARRAYS)
    try:
        with file.open("rb") as stream:
            loaded = np.load(stream, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded
            _check_size(sum(member.file_size for member in loaded.zip.infolist()), MAX_ARRAYS)
            return dict(loaded)
    except InputError:
        raise
    except (ValueError, EOFError, MemoryError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        if "pickle" in str(error):
            raise InputError(
                "it is not plain NumPy arrays, and a pickle is never opened; save arrays of "
                "numbers, as with numpy.savez(file, name=array)"
            ) from None
        raise InputError(f"it is not a readable NumPy file: {error}") from None


def record_columns(records: list[dict[str, Any]]) -> tuple[Column, ...]:
    names = dict.fromkeys(name for record in records for name in record)
    return tuple(Column(name, [record.get(name) for record in records]) for name in names)


def is_records(found: Any) -> bool:
    return isinstance(found, list) and bool(found) and all(isinstance(r, dict) for r in found)


def listed(names: Any) -> str:
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:30]) + f" and {len(quoted) - 30:,} more" * (len(quoted) > 30) or "none"
