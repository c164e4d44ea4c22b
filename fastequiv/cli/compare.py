from pathlib import Path
from typing import Any

import click

from fastequiv import comparison
from fastequiv.cli import options, output
from fastequiv.optimizers import Optimizer
from fastequiv.problems import Quadratic


@click.command()
@options.problem
@options.optimizer
@options.reference
@options.run
@options.judging
@options.methods
@options.plot
@options.report
@options.as_json
def compare(
    problem: Quadratic,
    optimizer: Optimizer,
    reference: Optimizer,
    run: dict[str, Any],
    judging: dict[str, Any],
    methods: tuple[str, ...],
    plot: Path | None,
    report: Path | None,
    as_json: bool,
) -> None:
    """Run two optimizers and judge the conversion between them.

    \b
    fastequiv compare --curvature 0.001,0.5 --share 0.02,0.98 --lr 0.1 --momentum 0.9 --q 0.01
    fastequiv compare --power-law 1e5 --optimizer adam --lr 0.01 --reference-lr 1 --q 0.01
    """
    output.check_outputs(plot, report)
    with output.showing_steps():
        result = comparison.compare(
            problem, reference, optimizer, methods=methods or None, **run, **judging
        )
    if as_json:
        output.print_json(result.to_dict())
    else:
        output.print_table(result.table())
    if plot or report:
        from fastequiv.reports.comparison import comparison_section

        section = comparison_section(result)
        if plot:
            output.write_plot(plot, section.plots)
        if report:
            output.write_report(report, f"{optimizer} against {reference}", [section])
