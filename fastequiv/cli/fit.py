from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from fastequiv.cli import options, output
from fastequiv.display import Plot, Section
from fastequiv.endpoints import Endpoint
from fastequiv.optimizers import Optimizer
from fastequiv.predictors.fit.fit import fit_loss_curve
from fastequiv.readers.logs import read_loss_log


def _floor(text: str) -> float | str:
    try:
        return text if text == "fit" else float(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is neither a loss nor the word fit") from None


@click.command()
@click.argument("log", type=options.FILE)
@click.option("--column", help="The column of losses, if there are several.")
@click.option("--step-column", help="The column of steps, if it has an unusual name.")
@click.option("--every", type=options.COUNT, help="Updates between rows, or in a logged step.")
@options.optimizer
@options.reference
@click.option("--q", type=float, help="The fraction of the first loss to reach.")
@click.option("--target", type=float, help="Instead: the loss to reach.  [default: the log's last]")
@click.option(
    "--floor",
    type=_floor,
    default="0",
    metavar="LOSS|fit",
    help="Measure q above this loss, or above the level where the curve flattens.  [default: 0]",
)
@options.endpoint
@click.option("--plot", type=options.FILE, help="A PNG, SVG or PDF file.  [default: ./LOG-fit.png]")
@click.option("--no-plot", is_flag=True, help="Skip that default, as --json and --report do.")
@options.report
@options.as_json
def fit(
    log: Path,
    column: str | None,
    step_column: str | None,
    every: int | None,
    optimizer: Optimizer,
    reference: Optimizer,
    q: float | None,
    target: float | None,
    floor: Any,
    endpoint: Endpoint,
    plot: Path | None,
    no_plot: bool,
    report: Path | None,
    as_json: bool,
) -> None:
    """Predict an optimizer's steps from the reference's loss log.

    LOG is CSV, text, JSON or NumPy. Both optimizers are SGD at a constant rate. If the log does
    not support a prediction, this says why. A plot shows the log, its fit and the predicted curve.

    \b
    fastequiv fit loss.csv --reference-lr 0.1 --lr 0.1 --momentum 0.9
    fastequiv fit metrics.csv --column train_loss --reference 'SGD(0.1, 0.9)' --lr 0.3 --q 0.05
    """
    if not (plot or no_plot or report or as_json):
        plot = Path(f"{log.stem}-fit.png")
    output.check_outputs(plot, report)
    logged = read_loss_log(log, column, step_column=step_column, every=every)
    fitted = fit_loss_curve(logged.losses, reference, steps=logged.steps, floor=floor)
    forecast = fitted.predict(optimizer, q, target=target, endpoint=endpoint)
    forecast = replace(forecast, notes=(*forecast.notes, *logged.notes))
    source = (
        f"{len(logged.steps):,} losses in column {logged.column!r}, "
        f"from step {logged.steps[0]:,} to {logged.steps[-1]:,}"
    )
    if as_json:
        output.print_json({**forecast.to_dict(), "column": logged.column, "fit": fitted.to_dict()})
    else:
        click.echo(f"Read {source}.\n")
        output.print_table(forecast.table())
    if plot or report:
        from fastequiv.plots import fitted_curve

        caption = "The log, its fit and the predicted curve. The band is the range of steps."
        plots = [Plot("fit", caption, lambda ax: fitted_curve(fitted, forecast, ax))]
        if plot:
            output.write_plot(plot, plots)
            click.echo(f"\nThe plot is in {plot}.", err=as_json)
        if report:
            section = Section(source, (), [forecast.table(), fitted.table()], plots)
            output.write_report(report, f"{optimizer}, predicted from {log.name}", [section])
