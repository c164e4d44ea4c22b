from pathlib import Path

import click

from fastequiv.cli import options, output
from fastequiv.study import PARTS, run_part


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@options.plot
@options.report
@options.as_json
def study(parts: tuple[str, ...], plot: Path | None, report: Path | None, as_json: bool) -> None:
    """Compute the study of equivalent training time afresh.

    Name some parts to run only those.
    """
    output.check_outputs(plot, report)
    sections = {}
    for name in parts or PARTS:
        with output.showing_steps():
            sections[name] = run_part(name)
        if not as_json:
            output.print_sections([sections[name]])
    if as_json:
        output.print_json(
            {name: {"findings": part.findings, **part.data} for name, part in sections.items()}
        )
    if plot:
        output.write_plot(plot, [one for part in sections.values() for one in part.plots])
    if report:
        output.write_report(report, "Where equivalent training time holds", list(sections.values()))
