"""The recorded runs as a picture: a panel for each benchmark, and a line for each machine."""

import math
from collections.abc import Sequence
from datetime import datetime

from matplotlib import dates
from matplotlib.figure import Figure

from bench.tools.machine import hardware
from bench.tools.records import Run
from bench.tools.table import duration, short_name
from fastequiv import plot_style as style

Point = tuple[datetime, float, str]  # when, seconds, commit

_COLUMNS = 4


def series(runs: Sequence[Run], matching: str = "") -> dict[str, dict[str, list[Point]]]:
    """By benchmark, then by machine: a host, a processor, an instruction set and a thread count."""
    found: dict[str, dict[str, list[Point]]] = {}
    for run in sorted(runs, key=lambda run: run["datetime"]):
        machine = f"{run['machine_info']['node']}: {hardware(run['machine_info']['fastequiv'])}"
        commit = run["commit_info"]["id"][:7] + "+" * run["commit_info"]["dirty"]
        for benchmark in run["benchmarks"]:
            if matching.lower() in (name := short_name(benchmark["fullname"])).lower():
                point = datetime.fromisoformat(run["datetime"]), benchmark["stats"]["min"], commit
                found.setdefault(name, {}).setdefault(machine, []).append(point)
    return found


def draw(panels: dict[str, dict[str, list[Point]]]) -> Figure:
    machines = list(dict.fromkeys(machine for lines in panels.values() for machine in lines))
    columns, rows = min(len(panels), _COLUMNS), math.ceil(len(panels) / _COLUMNS)
    size = max(3.6 * columns, 8), 2.3 * rows + 0.25 * len(machines) + 0.3
    figure, handles = Figure(size, layout="constrained"), {}
    for place, (name, lines) in enumerate(panels.items(), 1):
        ax = style.prepared(figure.add_subplot(rows, columns, place))
        for machine, points in lines.items():
            index, (times, seconds, commits) = machines.index(machine), zip(*points, strict=True)
            look = {"color": style.colour(index), "linestyle": style.dashes(index)}
            [handles[machine]] = ax.plot(times, seconds, marker="o", markersize=3, **look)
            for at in _worth_naming(seconds):
                place_of = {"xytext": (0, 4), "textcoords": "offset points", "ha": "center"}
                ax.annotate(commits[at], (times[at], seconds[at]), fontsize="x-small", **place_of)
        ax.set_title(style.plain(name), fontsize="small")
        ax.set_ylim(0, 1.25 * max(point[1] for points in lines.values() for point in points))
        ax.yaxis.set_major_formatter(lambda seconds, _: duration(seconds) if seconds else "0")
        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=2, maxticks=5))
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
        ax.tick_params(labelsize="small")
    labels = [style.plain(machine) for machine in handles]
    figure.legend(handles.values(), labels, loc="outside upper left", frameon=False)
    return figure


def _worth_naming(seconds: Sequence[float]) -> set[int]:
    """The last run, and the one after the steepest rise."""
    later = range(1, len(seconds))
    return {len(seconds) - 1, max(later, key=lambda at: seconds[at] / seconds[at - 1], default=0)}
