import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from fastequiv.checks import InputError
from fastequiv.cli import options, output
from fastequiv.display import Plot, Section
from fastequiv.endpoints import Endpoint
from fastequiv.loss_log import LossLog
from fastequiv.optimizers import Optimizer
from fastequiv.optimizers.notation import parse_optimizer
from fastequiv.predictors.fit.fit import constant_rate, fit_loss_curve
from fastequiv.readers.logs import read_loss_log


def _floor(text: str) -> float | str:
    try:
        return text if text == "fit" else float(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is neither a loss nor the word fit") from None


def _states_a_rate(written: str | None) -> bool:
    """As in `SGD(0.1)` or `SGD(momentum=0.9, lr=0.1)`."""
    return bool(re.search(r"\(\s*[-+.\d]|\blr\s*=", written or ""))


def _with_rates(
    log: LossLog, reference: str, reference_lr: float | None, optimizer: Optimizer
) -> tuple[Optimizer, Optimizer]:
    """The log's rate is stated or logged. The new optimizer keeps it, unless it has its own."""
    typed = click.get_current_context().params
    has_own_rate = typed["lr"] is not None or _states_a_rate(typed["optimizer"])
    if reference_lr is None and not _states_a_rate(reference):
        reference_lr = constant_rate(log)
        if reference_lr is None:
            raise InputError(
                "the log does not hold its learning rate: give it as --reference-lr"
                + (" (--lr is the new optimizer's)" if has_own_rate else "")
            )
    changes: dict[str, Any] = {} if reference_lr is None else {"lr": reference_lr}
    logged = parse_optimizer(reference, **changes)
    return logged, optimizer if has_own_rate else optimizer.replace(lr=logged.arguments["lr"])


@click.command()
@click.argument("log", type=click.Path(path_type=Path))
@click.option("--column", help="The column of losses.  [default: the training loss]")
@click.option("--step-column", help="The column of steps, if it has an unusual name.")
@click.option("--rate-column", help="The column of learning rates, likewise.")
@click.option(
    "--every", type=options.COUNT, help="Updates in an epoch, in a logged step or between rows."
)
@click.option(
    "--averaged/--not-averaged",
    default=None,
    help="Whether each loss is a mean since the row before.  [default: as its writer does]",
)
@options.optimizer
@click.option(
    "--reference",
    metavar="NAME",
    default="SGD",
    help="The optimizer that wrote the log, written like --optimizer.  [default: SGD]",
)
@click.option("--reference-lr", type=float, help="Its learning rate, unless the log holds it.")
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
    rate_column: str | None,
    every: int | None,
    averaged: bool | None,
    optimizer: Optimizer,
    reference: str,
    reference_lr: float | None,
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

    LOG is CSV, JSON, NumPy, printed output, a file of TensorBoard or MLflow, or a run's folder.
    Both optimizers are SGD at a constant rate; without --lr, the new one keeps the log's. If the
    log does not support a prediction, this says why. A plot shows the log, its fit and the
    predicted curve.

    \b
    fastequiv fit loss.csv --reference-lr 0.1 --lr 0.1 --momentum 0.9
    fastequiv fit metrics.csv --column train_loss --reference 'SGD(0.1, 0.9)' --lr 0.3 --q 0.05
    """
    if not (plot or no_plot or report or as_json):
        plot = Path(f"{log.absolute().stem}-fit.png")
    output.check_outputs(plot, report)
    logged = read_loss_log(
        log,
        column,
        step_column=step_column,
        rate_column=rate_column,
        every=every,
        averaged=averaged,
    )
    if not as_json:
        click.echo(f"{logged}\n")
    writer, optimizer = _with_rates(logged, reference, reference_lr, optimizer)
    fitted = fit_loss_curve(logged, writer, floor=floor)
    forecast = fitted.predict(optimizer, q, target=target, endpoint=endpoint)
    if as_json:
        output.print_json({**forecast.to_dict(), "column": logged.column, "fit": fitted.to_dict()})
    else:
        unsaid = tuple(note for note in forecast.notes if note not in logged.notes)
        output.print_table(replace(forecast, notes=unsaid).table())
    if plot or report:
        from fastequiv.plots import fitted_curve

        caption = "The log, its fit and the predicted curve. The band is the range of steps."
        plots = [Plot("fit", caption, lambda ax: fitted_curve(fitted, forecast, ax))]
        if plot:
            output.write_plot(plot, plots)
            click.echo(f"\nThe plot is in {plot}.", err=as_json)
        if report:
            section = Section(logged.extent, (), [forecast.table(), fitted.table()], plots)
            output.write_report(report, f"{optimizer}, predicted from {log.name}", [section])
