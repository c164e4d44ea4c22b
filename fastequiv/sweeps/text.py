"""A sweep's table as CSV, and back with every type and bit."""

import csv
import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fastequiv.checks import InputError
from fastequiv.files import written_whole

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def layout_of(table: pd.DataFrame) -> dict[str, Any]:
    """What the CSV cannot hold."""
    return {"attrs": table.attrs, "types": {name: _stored_type(table[name]) for name in table}}


def write_table(path: Path, table: pd.DataFrame) -> None:
    with written_whole(path) as file:
        file.write((",".join(map(_as_text, table)) + "\n").encode())  # type: ignore[arg-type]
        for begin in range(0, len(table), 100_000):
            part = table.iloc[begin : begin + 100_000]
            rows = zip(*(_cells(part[name]) for name in part), strict=True)
            file.write(("\n".join(map(",".join, rows)) + "\n").encode())


def read_table(path: Path, layout: dict[str, Any]) -> pd.DataFrame:
    try:
        table = _parsed(path, layout["types"])
    except ValueError as error:
        raise InputError(
            f"{path} is no longer as the sweep wrote it ({str(error).strip()}); "
            "run the sweep again to restore it"
        ) from None
    table.attrs = layout["attrs"]
    return table


def _parsed(path: Path, types: dict[str, Any]) -> pd.DataFrame:
    if list(pd.read_csv(path, nrows=0)) != [*map(_guarded, types)]:
        raise ValueError(f"its columns must be {', '.join(types)}")
    labels = {name: kind for name, kind in types.items() if isinstance(kind, list)}
    # Python's own parser keeps the last bit of a float, which some releases of pandas do not.
    floats = [name for name, kind in types.items() if kind == "float64"]
    table = pd.read_csv(
        path,
        header=0,
        names=list(types),
        dtype=types | dict.fromkeys(labels, "category") | dict.fromkeys(floats, object),
        keep_default_na=False,
        na_values={name: [""] for name in types if "" not in labels.get(name, ())},
    ).astype(dict.fromkeys(floats, float))
    for name, kind in labels.items():
        written = [*map(_guarded, kind)]
        if unknown := set(table[name].cat.categories) - set(written):
            raise ValueError(f"{name} cannot be {min(unknown)!r}")
        table[name] = table[name].cat.set_categories(written).cat.rename_categories(kind)
    return table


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
