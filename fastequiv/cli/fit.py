from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from fastequiv.checks import InputError
from fastequiv.cli import logs, options, output
from fastequiv.display import Plot, Section, Table, loss_span
from fastequiv.endpoints import Endpoint
from fastequiv.loss_log import LossLog
from fastequiv.optimizers import SGD, Optimizer
from fastequiv.optimizers.base import refuse_unknown
from fastequiv.optimizers.notation import parse_optimizer
from fastequiv.predictors.fit.fit import Fit, fit_runs
from fastequiv.predictors.fit.forecast import Forecast
from fastequiv.predictors.fit.rates import highest_rate
from fastequiv.predictors.fit.runs import LoggedRun

_LIKE_RATES = 10  # logs whose rate is further than this from --optimizer's may well be another's
_SCHEDULES_SHOWN = 8


def _floor(text: str) -> float | str:
    try:
        return text if text == "fit" else float(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is neither a loss nor the word fit") from None


@click.command()
@logs.paths
@logs.reading
@logs.averaged
@options.written_optimizer
@click.option("--batch-size", type=float, help="The new run's.  [default: the first log's]")
@click.option(
    "--reference",
    "references",
    metavar="NAME",
    multiple=True,
    help="The optimizer that wrote the logs, written like --optimizer; or one for each log.",
)
@click.option(
    "--reference-lr",
    "rates",
    type=float,
    multiple=True,
    help="Its rate, unless the log holds it. Without --reference, that of plain SGD.",
)
@click.option(
    "--reference-batch-size", "sizes", type=float, multiple=True, help="Its batch size, likewise."
)
@logs.gradient
@click.option("--q", type=float, help="The fraction of the first loss to reach.")
@click.option("--target", type=float, help="Instead: the loss to reach.  [default: the log's last]")
@click.option(
    "--steps", type=options.COUNT, help="Also give the loss here.  [default: the schedule's end]"
)
@click.option("--best-schedule", is_flag=True, help="Also rank schedules for that many --steps.")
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
    paths: tuple[Path, ...],
    reading: dict[str, Any],
    averaged: bool | None,
    written: dict[str, Any],
    batch_size: float | None,
    references: tuple[str, ...],
    rates: tuple[float, ...],
    sizes: tuple[float, ...],
    gradient: dict[str, Any],
    q: float | None,
    target: float | None,
    steps: int | None,
    best_schedule: bool,
    floor: Any,
    endpoint: Endpoint,
    plot: Path | None,
    no_plot: bool,
    report: Path | None,
    as_json: bool,
) -> None:
    """Forecast a run's steps and loss from the logs of others.

    A LOG is CSV, JSON, NumPy, printed output, a file of TensorBoard or MLflow, or a run's folder.
    --reference says what the logs were trained with. Leave it out if they were all trained with
    the adaptive --optimizer, and hold their own rates. Without --lr, the new run has the first
    log's. A plot shows the logs, their fit, and the forecast with its band.

    \b
    fastequiv fit a.csv b.csv --optimizer 'AdamW(3e-4, schedule=cosine(50000))' --target 3.0
    fastequiv fit a.csv b.csv --reference 'AdamW(weight_decay=0.1)' --steps 5e4 --best-schedule
    fastequiv fit loss.csv --reference-lr 0.1 --lr 0.1 --momentum 0.9
    """
    if not paths:
        raise InputError("give a LOG to fit, or several")
    if not (plot or no_plot or report or as_json):
        plot = Path(f"{paths[0].absolute().stem}-fit.png")
    output.check_outputs(plot, report)
    named = {"--reference": references, "--reference-lr": rates, "--reference-batch-size": sizes}
    stated = zip(*(logs.for_each(*item, len(paths)) for item in named.items()), strict=True)
    read = logs.read(paths, as_json, **reading, averaged=averaged)
    runs = []
    for path, log, (name, lr, size) in zip(paths, read, stated, strict=True):
        writer, label = _writer(path, log, name, lr, written), str(path) if paths[1:] else None
        runs.append(LoggedRun(log, writer, batch_size=size, name=label, **gradient))
    optimizer = _new_optimizer(written, runs[0])
    steps = _end_of_decay(optimizer) if steps is None else steps
    if best_schedule and steps is None:
        raise InputError("--best-schedule needs --steps, the budget to rank the schedules for")

    with output.showing_steps():
        fitted = fit_runs(runs, floor=floor)
        forecast = fitted.predict(
            optimizer, q, target=target, endpoint=endpoint, batch_size=batch_size
        )
        final = None if steps is None else _final(fitted, forecast, steps)
        ranking = None
        if best_schedule and steps is not None:
            ranking = fitted.rank_schedules(steps, optimizer, batch_size=batch_size)

    tables = [_forecast_table(fitted, forecast, final)]
    if ranking:
        whole = ranking.table()
        tables.append(replace(whole, rows=whole.rows[:_SCHEDULES_SHOWN]))
    if as_json:
        more = {"column": read[0].column, "fit": fitted.to_dict(), "final": final}
        output.print_json(forecast.to_dict() | more | {"schedules": ranking and ranking.to_dict()})
    else:
        for table in tables:
            click.echo()
            output.print_table(table)
    if plot or report:
        from fastequiv.plots import fitted_curve

        caption = "The logs, their fit, and the forecast with its band."
        plots = [Plot("fit", caption, lambda ax: fitted_curve(fitted, forecast, ax, steps=steps))]
        if plot:
            output.write_plot(plot, plots)
            click.echo(f"\nThe plot is in {plot}.", err=as_json)
        if report:
            findings = [f"{path.name}: {log}" for path, log in zip(paths, read, strict=True)]
            section = Section("The forecast", findings, [*tables, fitted.table()], plots)
            names = ", ".join(path.name for path in paths)
            output.write_report(report, f"{optimizer}, predicted from {names}", [section])


def _writer(
    path: Path, log: LossLog, name: str | None, lr: float | None, written: dict[str, Any]
) -> Optimizer:
    """What a log was trained with, which is never guessed."""
    changes = {} if lr is None else {"lr": lr}
    option = "--reference-lr" + (" (--lr is the new run's)" if "lr" in written else "")
    if name is not None:
        return logs.writer_of(path, log, name, option, **changes)
    new = options.built_optimizer(**written)
    if isinstance(new, SGD) and (lr is not None or log.logged_rates is None):
        return logs.writer_of(path, log, "SGD", option, **changes)
    # With momentum, the usual question is about a log without it.
    is_stated = "optimizer" in written and not (isinstance(new, SGD) and new.momentum)
    if is_stated and lr is None and log.logged_rates is not None:
        peak = highest_rate(log.logged_rates)
        if not _has_rate(written) or 1 / _LIKE_RATES <= peak / new.settings["lr"] <= _LIKE_RATES:
            return new.replace(lr=peak, schedule=None)
    raise InputError(
        f"say what {path} was trained with, such as --reference SGD or "
        "--reference 'AdamW(lr=3e-4, weight_decay=0.1)'; the rate may be left out if it is logged"
    )


def _has_rate(written: dict[str, Any]) -> bool:
    return "lr" in written or logs.states_a_rate(written.get("optimizer"))


def _new_optimizer(written: dict[str, Any], first: LoggedRun) -> Optimizer:
    """Without a name it is SGD after a log of SGD, and otherwise the log's own with the changes.
    Without a rate it has the log's, if that means the same to it."""
    logged, changes = first.optimizer, dict(written)
    name = changes.pop("optimizer", "SGD" if isinstance(logged, SGD) else None)
    if name is None:
        refuse_unknown(logged.name, changes, list(logged.arguments))
        return logged.replace(**changes)
    new = parse_optimizer(name, **changes)
    if _has_rate(written) or isinstance(new, SGD) != isinstance(logged, SGD):
        return new
    return new.replace(lr=first.peak_rate)


def _end_of_decay(optimizer: Optimizer) -> int | None:
    schedule = optimizer.rate_schedule
    if schedule is None or not schedule.end:
        return None
    before, last = schedule.factors(schedule.end - 1, schedule.end + 1)
    return schedule.end if last < before else None


def _final(fitted: Fit, forecast: Forecast, steps: int) -> dict[str, float] | None:
    """None if the logs cannot bear on the optimizer, which the forecast then says."""
    if fitted.refusal_for(forecast.optimizer):
        return None
    asked = forecast.optimizer, [steps]
    [loss] = fitted.loss_curve(*asked, batch_size=forecast.batch_size)
    [low], [high] = fitted.loss_range(*asked, batch_size=forecast.batch_size)
    return {"step": int(steps), "loss": loss, "low": low, "high": high}


def _forecast_table(fitted: Fit, forecast: Forecast, final: dict[str, float] | None) -> Table:
    """It leaves out what was said on reading the logs."""
    said = {note for run in fitted.runs for note in run.notes}
    table = replace(forecast, notes=tuple(n for n in forecast.notes if n not in said)).table()
    if final is None:
        return table
    span = loss_span(final["low"], final["high"])
    line = f"The loss at step {final['step']:,} is {final['loss']:#.4g}, in a range of {span}."
    return replace(table, notes=[line, *table.notes])
