import click

from fastequiv import prediction
from fastequiv.cli import options, output
from fastequiv.display import Table, count
from fastequiv.endpoints import Endpoint
from fastequiv.optimizers import Optimizer
from fastequiv.problems import Quadratic


@click.command()
@click.option("--t0", type=options.COUNT, required=True, help="The steps that the reference took.")
@options.optimizer
@options.reference
@options.methods
@click.option("--q", type=float, help="The fraction of the loss that the reference reached.")
@click.option("--grad", type=float, help="The gradient's size, for an adaptive optimizer's clock.")
@options.endpoint
@options.optional_problem
@options.as_json
def predict(
    t0: int,
    optimizer: Optimizer,
    reference: Optimizer,
    methods: tuple[str, ...],
    q: float | None,
    grad: float | None,
    endpoint: Endpoint,
    problem: Quadratic | None,
    as_json: bool,
) -> None:
    """Convert one optimizer's step count into another's.

    Adaptive optimizers need --grad, or a problem. To predict from a loss log, use `fit`.

    \b
    fastequiv predict --t0 3466 --lr 0.1 --momentum 0.9
    fastequiv predict --t0 45 --q 0.01 --lr 0.1 --momentum 0.9
    fastequiv predict --t0 23025 --optimizer adam --lr 0.1 --grad 0.003
    """
    asked = prediction.question(t0, reference, optimizer, q, problem, grad, None, endpoint)
    with output.showing_steps():
        predicted = prediction.predictions(asked, methods or None)
    if as_json:
        return output.print_json(
            {"t0": int(t0), "reference": reference, "optimizer": optimizer, "predicted": predicted}
        )
    rows = [(name, count(steps)) for name, steps in predicted.items()]
    title = f"{optimizer} for {int(t0):,} steps of {reference}"
    output.print_table(Table(title, ("method", "steps"), rows))
