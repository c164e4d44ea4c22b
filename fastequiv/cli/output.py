"""What commands print, and the progress bar that they show meanwhile."""

import json
import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

import click

from fastequiv.checks import InputError, choice
from fastequiv.display import Plot, Section, Table
from fastequiv.engine import threads

_QUIET_SECONDS = 0.5


def print_json(value: Any) -> None:
    click.echo(json.dumps(_finite(value), indent=2, allow_nan=False, default=str))


def _finite(value: Any) -> Any:
    """JSON has no infinity: "never" stands for it, and null for NaN."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else "never"
    return value


def print_table(table: Table) -> None:
    title, _, body = table.text().partition("\n")
    click.secho(title, bold=True)
    click.echo(body)


def print_sections(sections: Iterable[Section]) -> None:
    for section in sections:
        click.secho(f"{section.title}\n{'=' * len(section.title)}\n", bold=True)
        for table in section.tables:
            print_table(table)
            click.echo()
        for finding in section.findings:
            click.echo(click.wrap_text(finding, 98, "- ", "  "))
        click.echo()


def check_outputs(plot: Path | None = None, report: Path | None = None) -> None:
    """Refuses before the work what could not be written after it."""
    if plot:
        choice("the ending of --plot", plot.suffix.lower(), (".png", ".svg", ".pdf"))
    for path in (plot, report):
        if path and not path.parent.is_dir():
            raise InputError(f"there is no folder {path.parent} to write {path.name} in")


def write_plot(path: Path, plots: Sequence[Plot]) -> None:
    from fastequiv.reports.page import figure_of

    figure_of(plots).savefig(path, dpi=150)


def write_report(path: Path, title: str, sections: Sequence[Section]) -> None:
    from fastequiv.reports.page import write_page

    write_page(path, title, sections)


@contextmanager
def progress_bar(unit: str) -> Iterator[Callable[[int, int | None], None]]:
    """Gives a function to call with the work done and the total. The bar, and Rich with it, loads
    only on a terminal and once the work has gone on for a while."""
    began, lock = time.monotonic(), Lock()
    shown: list[Any] = []
    with ExitStack() as stack:

        def update(done: int, total: int | None) -> None:
            if time.monotonic() - began < _QUIET_SECONDS or not sys.stderr.isatty():
                return
            with lock:
                if not shown:
                    bar = stack.enter_context(_new_bar(unit))
                    shown.extend((bar, bar.add_task("", total=total, completed=done)))
                shown[0].update(shown[1], completed=done, total=total)

        yield update


def _new_bar(unit: str) -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    columns = (
        *(BarColumn(), TaskProgressColumn(), f"{{task.completed:,.0f}} {unit},"),
        *(TimeRemainingColumn(), "left"),
    )
    return Progress(*columns, console=Console(stderr=True), transient=True)


@contextmanager
def showing_steps(unit: str = "steps") -> Iterator[None]:
    """A bar for the runs inside the block."""
    with progress_bar(unit) as update, threads.reporting(update):
        yield
