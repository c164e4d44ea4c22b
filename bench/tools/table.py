"""Rows of measurements as tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from fastequiv.display import Table

Row = Mapping[str, Any]

_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_UNITS = ((3600, "h"), (60, "min"), (1, "s"), (1e-3, "ms"), (1e-6, "µs"))


def power(count: int) -> str:
    """A count for a title: 10⁶ if it is a power of ten, else 1,024."""
    exponent = len(str(count)) - 1
    is_power = count == 10**exponent and exponent > 2
    return f"10{str(exponent).translate(_SUPERSCRIPTS)}" if is_power else f"{count:,}"


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{float(f'{value:.3g}'):,.12g}"


def duration(seconds: float) -> str:
    units = _UNITS if seconds >= 120 else _UNITS[2:]
    size, unit = next((pair for pair in units if seconds >= pair[0]), units[-1])
    return f"{figure(seconds / size)} {unit}"


def rows_table(title: str, rows: Sequence[Row]) -> Table:
    """A column for each peer, and none that would be empty."""
    cells = [_cells(row) for row in rows]
    peers = dict.fromkeys(name for row in rows for name in row["peers"])
    order = ("Work", "Time", "Error", "10⁹ coordinate-steps/s", "Of limit", "Peak memory")
    header = [name for name in (*order, *peers, "Target") if any(row.get(name) for row in cells)]
    return Table(title, header, [[row.get(name, "") for name in header] for row in cells])


def targets(row: Row) -> dict[str, bool]:
    """Whether each target of a row is met. One that names several peers must hold for them all."""
    met: dict[str, bool] = {}
    for peer in row["peers"].values():
        if target := peer["target"]:
            label = f"{figure(target)}x"
            met[label] = met.get(label, True) and peer["seconds"] / row["seconds"] >= target
    if row["within"]:
        met[duration(row["within"])] = row["seconds"] <= row["within"]
    if memory := row.get("memory"):
        met[_size(memory["limit"], memory["each"])] = memory["bytes"] < memory["limit"]
    return met


def _cells(row: Row) -> dict[str, str]:
    seconds, memory = row["seconds"], row.get("memory")
    verdicts = (f"{label} {'met' if met else 'MISSED'}" for label, met in targets(row).items())
    return {
        "Work": row["title"],
        "Time": duration(seconds),
        "Error": _error(row["error"]),
        "10⁹ coordinate-steps/s": figure(row["work"] / seconds / 1e9) if row["work"] else "",
        "Of limit": f"{row['share']:.0%}" if "share" in row else "",
        "Peak memory": _size(memory["bytes"], memory["each"]) if memory else "",
        "Target": ", ".join(verdicts),
        **{name: _peer(peer, seconds) for name, peer in row["peers"].items()},
    }


def _peer(peer: Row, seconds: float) -> str:
    time = "≈" * peer["scaled"] + duration(peer["seconds"])
    return f"{figure(peer['seconds'] / seconds)}x ({time}, {_error(peer['error'])})"


def _error(error: float) -> str:
    return f"{error:.0e}".replace("e-0", "e-") if error else "0"


def _size(count: float, each: bool) -> str:
    return f"{figure(count)} B/coordinate" if each else f"{figure(count / 1e6)} MB"


def markdown(table: Table) -> str:
    grid = [table.header, ["---", *["---:"] * (len(table.header) - 1)], *table.rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in grid
    )


def short_name(name: str) -> str:
    """pytest's `bench/test_stepping.py::test_curve[SGD-1000]` as `stepping: curve[SGD-1000]`."""
    return name.removeprefix("bench/test_").replace(".py::test_", ": ")
