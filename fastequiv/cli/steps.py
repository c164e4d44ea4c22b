from typing import Any

import click

from fastequiv.cli import options, output
from fastequiv.engine import Method
from fastequiv.measure import steps_to
from fastequiv.optimizers import Optimizer
from fastequiv.problems import Quadratic


@click.command()
@options.problem
@options.optimizer
@options.run
@click.option("--first-only", is_flag=True, help="Stop at the first crossing.")
@click.option(
    "--method",
    type=click.Choice(["auto", "step", "skip"]),
    default="auto",
    help="Force SGD to be stepped, or to skip ahead.",
)
@options.as_json
def steps(
    problem: Quadratic,
    optimizer: Optimizer,
    run: dict[str, Any],
    first_only: bool,
    method: Method,
    as_json: bool,
) -> None:
    """Count the steps that bring the loss down to q.

    `first` is the first step at or below q, and `sustained` the step from which the loss stays
    there. Several values of q are found in one pass.

    \b
    fastequiv steps --curvature 0.5 --lr 0.1 --momentum 0.9 --q 0.01
    fastequiv steps --power-law 1e5 --optimizer adam --lr 0.01 --q 0.1,0.01
    """
    with output.showing_steps():
        results: Any = steps_to(problem, optimizer, sustained=not first_only, method=method, **run)
    if as_json:
        found = [result.to_dict() for result in results]
        return output.print_json(found if len(found) > 1 else found[0])
    click.echo(f"{optimizer} on {problem}")
    for result in results:
        click.echo()
        output.print_table(result.table())
