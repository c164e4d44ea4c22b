"""What commands print, and the progress bar that they show meanwhile."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from fastequiv.checks import InputError, choice
from fastequiv.display import Plot, Section, Table
from fastequiv.progress import Bar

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


def showing_steps(unit: str = "steps") -> Bar:
    """One bar for all the calls inside the block, which appears sooner than theirs would."""
    return Bar(unit, _QUIET_SECONDS)
