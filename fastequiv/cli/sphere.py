from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from fastequiv import checks
from fastequiv import sphere as clock
from fastequiv.checks import InputError
from fastequiv.cli import options, output
from fastequiv.display import Plot, Section, Table
from fastequiv.optimizers import Optimizer
from fastequiv.optimizers.notation import parse_optimizer
from fastequiv.sphere.theory import VARIED, WITHIN

_Answer = tuple[Table, dict[str, Any]]


def _run(**given: Any) -> tuple[int | None, int | None]:
    """The steps of the run, and of an epoch if the schedule counts those."""
    if given.keys() == {"epochs", "steps_per_epoch"}:
        epochs, length = (checks.integer(name, given[name], 1, 10**9) for name in sorted(given))
        return epochs * length, length
    if given.keys() - {"steps"}:
        raise InputError("give either --steps, or both --epochs and --steps-per-epoch")
    return given.get("steps"), None


@click.command()
@options.optimizer
@options.group(
    "sizes",
    dict,
    unit_gradient={"type": float, "help": "|g|·|w|, for SGD's norm and for Adam with L2."},
    dimension={
        "type": options.COUNT,
        "help": "The number of weights, for Adam's and AdamW's norm.",
    },
)
@click.option("--drop", type=float, help="The wait after the rate was divided by this, to --lr.")
@click.option("--within", type=float, default=0.05, help="The angle's tolerance.  [default: 0.05]")
@click.option("--match", metavar="NAME", help="Give this angle to another optimizer.")
@click.option(
    "--vary", type=click.Choice(VARIED), help="By changing this.  [default: weight_decay]"
)
@click.option("--batch-factor", type=options.COUNT, help="Test the linear scaling rule at this k.")
@options.group(
    "run",
    _run,
    steps={"type": options.COUNT, "help": "Check the schedule over this many steps."},
    epochs={"type": options.COUNT, "help": "Instead: this many epochs, which --schedule counts."},
    steps_per_epoch={"type": options.COUNT, "help": "With --epochs."},
)
@click.option("--start", type=float, help="The initial norm over its equilibrium.  [default: 1]")
@click.option("--simulate", is_flag=True, help="Also simulate the run, under random gradients.")
@options.group(
    "simulation",
    dict,
    rescale={"is_flag": True, "help": "Simulate with rescaling at each change of rate."},
    correlation={"type": float, "help": "Of each simulated gradient with the next.  [default: 0]"},
    seed={"type": options.COUNT, "help": "The simulation's seed.  [default: 0]"},
)
@options.plot
@options.report
@options.as_json
def sphere(
    optimizer: Optimizer,
    sizes: dict[str, Any],
    drop: float | None,
    within: float,
    match: str | None,
    vary: str | None,
    batch_factor: int | None,
    run: tuple[int | None, int | None],
    start: float | None,
    simulate: bool,
    simulation: dict[str, Any],
    plot: Path | None,
    report: Path | None,
    as_json: bool,
) -> None:
    """Find the angle that normalised weights turn in a step.

    Weights that feed a normalisation settle at an angle that rate, decay and momentum decide.

    \b
    fastequiv sphere --lr 0.1 --momentum 0.9 --weight-decay 1e-4 --match 'AdamW(lr=1e-3)'
    fastequiv sphere --lr 1e-3 --momentum 0.9 --weight-decay 1e-4 --drop 10
    fastequiv sphere --lr 0.1 --momentum 0.9 --weight-decay 1e-4 \\
        --schedule 'step([30, 60, 80])' --epochs 90 --steps-per-epoch 5000 --plot angle.png
    """
    output.check_outputs(plot, report)
    checks.number("within", within, WITHIN)
    steps, epoch = run
    if steps is None and (optimizer.schedule or simulate or start is not None):
        raise InputError("--schedule, --start and --simulate need --steps, or --epochs")
    if simulation and not simulate:
        raise InputError(f"--{next(iter(simulation))} needs --simulate")
    if vary and not match:
        raise InputError("--vary needs --match")
    if epoch and optimizer.schedule:
        optimizer = optimizer.replace(schedule=clock.per_epoch(optimizer.schedule, epoch))
    if simulate:
        model = clock.RandomGradients(**sizes, correlation=simulation.pop("correlation", 0.0))
        sizes = {"unit_gradient": model.unit_gradient, "dimension": model.dimension}
    start = 1.0 if start is None else checks.number("start", start, checks.POSITIVE)

    steady, answers = optimizer.replace(schedule=None), dict[str, _Answer]()
    statements, check, trace = list[str](), None, None

    @contextmanager
    def within_theory() -> Iterator[None]:
        """That the formulas do not apply is an answer too, and the other questions still stand."""
        try:
            yield
        except clock.OutsideTheory as reason:
            if (statement := f"No prediction: {reason}.") not in statements:
                statements.append(statement)

    with output.showing_steps():
        with within_theory():
            answers["equilibrium"] = _equilibrium(steady, sizes)
        if drop is not None:
            with within_theory():
                answers["recovery"] = _recovery(steady, drop, within, sizes)
        if match:
            with within_theory():
                answers["match"] = _match(steady, parse_optimizer(match), vary, sizes)
        if batch_factor is not None:
            with within_theory():
                answers["linear_scaling"] = _linear_scaling(steady, batch_factor, sizes)
        if steps is not None:
            with within_theory():
                check = clock.check_schedule(optimizer, steps, within, start=start, **sizes)
                answers["schedule"] = check.table(), check.to_dict()
        if simulate and steps is not None:
            norm = start
            with suppress(clock.OutsideTheory):
                norm *= clock.equilibrium(steady, **sizes).norm or 1.0
            trace = clock.simulate(model, optimizer, steps, norm=norm, **simulation)
            answers["simulation"] = trace.table(), trace.to_dict()

    plots = []
    if check:
        label = "simulated, rescaled" if simulation.get("rescale") else "simulated"
        plots.append(_plot("schedule_angles", check, {label: trace} if trace else None))
    elif trace:
        plots.append(_plot("simulated_series", trace))
    if "recovery" in answers or ("equilibrium" in answers and not plots):
        plots.append(_plot("recovery", steady, drop or 10, within, **sizes))
    if plot and not plots:
        raise InputError(f"there is nothing to plot without --simulate. {statements[0]}")
    tables = [table for table, _ in answers.values()]
    section = Section("The angular clock", statements, tables, plots)
    if as_json:
        data = {name: data for name, (_, data) in answers.items()}
        output.print_json({"optimizer": optimizer, **data, "statements": statements})
    else:
        output.print_sections([section])
    if plot:
        output.write_plot(plot, plots)
    if report:
        output.write_report(report, str(optimizer), [section])


def _plot(name: str, *arguments: Any, **named: Any) -> Plot:
    def draw(ax: Any) -> None:
        from fastequiv import plots

        function: Callable[..., object] = getattr(plots, name)
        function(*arguments, **named, ax=ax)

    what = "after the rate changes" if name == "recovery" else "turned in a step"
    return Plot(name.replace("_", "-"), f"The angle {what}.", draw)


def _listed(title: str, rows: dict[str, str]) -> Table:
    return Table(title, ("quantity", "value"), list(rows.items()))


def _equilibrium(optimizer: Optimizer, sizes: dict[str, Any]) -> _Answer:
    found = clock.equilibrium(optimizer, **sizes)
    return found.table(), {name: v for name, v in vars(found).items() if name != "optimizer"}


def _recovery(optimizer: Optimizer, drop: float, within: float, sizes: dict[str, Any]) -> _Answer:
    steps = clock.recovery_steps(optimizer, drop, within, **sizes)
    factors, lr = clock.rescaling(optimizer, drop), optimizer.arguments["lr"]
    rows = {
        f"steps to come within {100 * within:g}%": f"{steps:,}",
        "or multiply the weights by": f"{factors.weights:.4g}",
        "and the momentum by": f"{factors.momentum:.4g}",
    }
    if optimizer.rule == "adam":
        rows["and the second moment by"] = f"{factors.second_moment:.4g}"
    data = {"drop": drop, "within": within, "steps": steps, "rescaling": vars(factors)}
    return _listed(f"After the rate goes from {lr * drop:g} to {lr:g}", rows), data


def _match(ours: Optimizer, other: Optimizer, vary: str | None, sizes: dict[str, Any]) -> _Answer:
    matched = clock.match_angle(ours, other, vary or "weight_decay", **sizes)
    values = {name: matched.arguments[name] for name in VARIED}
    rows = {name: f"{value:.4g}" for name, value in values.items()}
    return _listed(f"The same angle under {matched.name}", rows), {"optimizer": matched, **values}


def _linear_scaling(optimizer: Optimizer, k: int, sizes: dict[str, Any]) -> _Answer:
    found = clock.linear_scaling(optimizer, k, **sizes)
    rows = {
        f"angle of {k:g} small steps": f"{found.small_steps:.4g}",
        "angle of one large step": f"{found.large_step:.4g}",
        "ratio": f"{found.ratio:.4g}",
    }
    return _listed(f"Batch and rate times {k:g}", rows), {"k": int(k), **vars(found)}
