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
_EXCERPTS, _EXCERPT = 8, 2**11  # how many, and their bytes
_ARRAYS = (".npy", ".npz")
_WORKBOOKS = (".xls", ".xlsx", ".ods")


@contextmanager
def blamed_on(path: PathLike, folders: bool = False) -> Iterator[Path]:
    """The path, which exists. An InputError in the block gains its name."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must name a file, got {checks.shown(path)}")
    file = Path(path)
    if not file.is_file() and not (folders and file.is_dir()):
        raise InputError(f"there is no file {file}")
    try:
        yield file
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


@contextmanager
def contents(path: PathLike) -> Iterator[Any]:
    """An array, a dict of arrays, parsed JSON, or a tuple of Columns, within `blamed_on`."""
    with blamed_on(path) as file:
        yield _read_text(file) if is_text(file) else read_binary(file)


def check_size(size: int, most: int) -> None:
    if size > most:
        raise InputError(f"it holds {size:,} bytes, and at most {most:,} can be read")


def is_text(file: Path) -> bool:
    return file.suffix.lower() not in _PICKLES + _ARRAYS + _WORKBOOKS


def text_of(file: Path, characters: int = -1) -> str:
    """All of it, or its start."""
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        text = stream.read(characters)
    if "\0" in text:
        raise InputError("it is UTF-16 or binary, not UTF-8 text; save it as 'CSV UTF-8'")
    return text


def excerpts_of(file: Path) -> str:
    """Whole lines from all over a text file, or all of a short one."""
    size = file.stat().st_size
    if size <= _EXCERPTS * _EXCERPT:
        return text_of(file)
    lines = []
    with file.open("rb") as stream:
        for start in np.linspace(0, size - _EXCERPT, _EXCERPTS).astype(int).tolist():
            stream.seek(start)
            lines += stream.read(_EXCERPT).decode(errors="replace").splitlines()[1:-1]
    return "\n".join(lines)


def may_be_json(file: Path, text: str) -> bool:
    return file.suffix.lower() in (".json", ".jsonl") or text.lstrip().startswith(("[", "{"))


def parsed_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid JSON: {error}") from None


def _read_text(file: Path) -> Any:
    check_size(file.stat().st_size, MAX_TEXT)
    text = text_of(file)
    if file.suffix.lower() == ".jsonl":
        return [parsed_json(line) for line in text.split("\n") if line.strip()]
    return parsed_json(text) if may_be_json(file, text) else tuple(columns_of(text))


def read_binary(file: Path) -> Any:
    if file.suffix.lower() in _PICKLES:
        raise InputError("a pickle can run code, so it is never opened; use numpy.save or CSV")
    if file.suffix.lower() in _WORKBOOKS:
        raise InputError("it is a workbook; save the sheet as 'CSV UTF-8'")
    return _arrays(file)


def _arrays(file: Path) -> Any:
    check_size(file.stat().st_size, MAX_ARRAYS)
    try:
        with file.open("rb") as stream:
            loaded = np.load(stream, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded
            check_size(sum(member.file_size for member in loaded.zip.infolist()), MAX_ARRAYS)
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
    rest = f" and {len(quoted) - 30:,} more" if len(quoted) > 30 else ""
    return ", ".join(quoted[:30]) + rest or "none"
