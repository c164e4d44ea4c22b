from functools import partial
from pathlib import Path
from typing import Any

import click

from fastequiv.checks import InputError
from fastequiv.cli import options, output
from fastequiv.display import Plot
from fastequiv.endpoints import ENDPOINTS
from fastequiv.optimizers.notation import parse_optimizer
from fastequiv.problems import Quadratic


@click.command()
@options.problem
@click.option(
    "--optimizer",
    "written",
    metavar="NAME",
    multiple=True,
    default=["SGD"],
    help="One to tune, such as adam or 'SGD(momentum=0.9)'; repeat to rank several. Its momentum "
    "or beta1 is tuned too, if it has any.  [default: SGD]",
)
@click.option("--lr", type=options.NUMBERS, help="Rates to try, instead of a search.")
@click.option("--momentum", type=options.NUMBERS, help="Momenta to try.")
@click.option(
    "--over",
    "others",
    metavar="NAME=x,y,...",
    multiple=True,
    help="Values to try for another setting, such as beta2=0.99,0.999, in the optimizers that "
    "have it; repeat for several.",
)
@options.run
@click.option("--batch-sizes", type=options.SIZES, help="Tune at each of these batch sizes.")
@click.option("--endpoint", type=click.Choice(ENDPOINTS), help="[default: sustained]")
@options.plot
@options.as_json
def tune(
    problem: Quadratic,
    written: tuple[str, ...],
    others: tuple[str, ...],
    run: dict[str, Any],
    batch_sizes: list[float] | None,
    endpoint: Any,
    plot: Path | None,
    as_json: bool,
    **axes: list[float] | None,
) -> None:
    """Find the settings that reach q soonest, and the critical batch size.

    \b
    fastequiv tune --power-law 1000 --q 0.01 --optimizer sgd --optimizer 'SGD(momentum=0.9)'
    fastequiv tune --power-law 1000 --q 0.01 --optimizer sgd --optimizer adam --over beta2=0.9,0.99
    fastequiv tune --power-law 1e4 --noise curvature --target 0.01 --batch-sizes 16,1024,65536
    """
    from fastequiv import tuning

    output.check_outputs(plot)
    optimizers = [parse_optimizer(text) for text in written]
    run |= {"over": _over(axes, others), "endpoint": endpoint}
    if batch_sizes is None:
        if plot:
            raise InputError("--plot draws steps against batch size, so it needs --batch-sizes")
        with output.showing_steps("cells"):
            ranking = tuning.tune(problem, optimizers, **run)
        if as_json:
            return output.print_json(ranking.to_dict()["tuned"])
        result = ranking if len(ranking) > 1 else ranking[ranking.order[0]]
        return output.print_table(result.table())
    if "batch_size" in run:
        raise InputError("give --batch-size or --batch-sizes, not both")
    with output.showing_steps("settings tuned"):
        study = tuning.tune_batch_sizes(problem, optimizers, batch_sizes, **run)
    if as_json:
        output.print_json(study.to_dict())
    else:
        output.print_table(study.table())
    if plot:
        from fastequiv.plots import steps_against_batch_size

        output.write_plot(plot, [Plot("batch-size", "", partial(steps_against_batch_size, study))])


def _over(axes: dict[str, list[float] | None], others: tuple[str, ...]) -> dict[str, list[float]]:
    over = {name: values for name, values in axes.items() if values}
    for text in others:
        name, _, values = (part.strip() for part in text.partition("="))
        if not name or not values:
            raise InputError(f"--over must be written like beta2=0.99,0.999, got {text!r}")
        if name in over:
            raise InputError(f"the values to try for {name} are given twice")
        over[name] = options.NUMBERS.convert(values, click.Option(["--over"]), None)
    return over
