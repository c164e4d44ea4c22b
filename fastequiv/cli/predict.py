from typing import Any

import click

from fastequiv import prediction
from fastequiv.cli import options, output
from fastequiv.display import Table, count
from fastequiv.endpoints import Endpoint
from fastequiv.optimizers import Optimizer
from fastequiv.readers.descriptions import described_problem


@click.command()
@click.option("--t0", type=options.COUNT, required=True, help="The steps that the reference took.")
@options.optimizer
@options.written_reference
@options.methods
@click.option("--q", type=float, help="The fraction of the loss that the reference reached.")
@click.option(
    "--grad",
    type=float,
    help="The gradient's size in ONE coordinate, for an adaptive clock. It is not the norm: for "
    "that, give --grad-norm and --parameters.",
)
@options.parameters
@options.endpoint
@options.written_problem
@options.as_json
def predict(
    t0: int,
    optimizer: Optimizer,
    reference: dict[str, Any],
    methods: tuple[str, ...],
    q: float | None,
    grad: float | None,
    parameters: int | None,
    endpoint: Endpoint,
    problem: dict[str, Any],
    as_json: bool,
) -> None:
    """Convert one optimizer's step count into another's.

    Adaptive optimizers need the gradient: --grad-norm with --parameters, as a training script logs
    it; --grad, in one coordinate; or a problem. To predict from a loss log, use `fit`.

    \b
    fastequiv predict --t0 3466 --lr 0.1 --momentum 0.9
    fastequiv predict --t0 45 --q 0.01 --lr 0.1 --momentum 0.9
    fastequiv predict --t0 23025 --optimizer adam --lr 0.1 --grad 0.003
    fastequiv predict --t0 9000 --reference-lr 0.1 --optimizer adam --grad-norm 1.2 --parameters 1e6
    """
    logged = options.built_reference(optimizer, **reference)
    norm = problem.pop("grad_norm") if problem.keys() == {"grad_norm"} else None
    gradient = grad, norm, parameters
    quadratic = described_problem(**problem) if problem else None
    asked = prediction.question(t0, logged, optimizer, q, quadratic, gradient, None, endpoint)
    size = asked.grad
    with output.showing_steps():
        predicted = prediction.predictions(asked, methods or None)
    if as_json:
        pair = {"reference": logged, "optimizer": optimizer}
        return output.print_json({"t0": int(t0), **pair, "predicted": predicted, "grad": size})
    rows = [(name, count(steps)) for name, steps in predicted.items()]
    notes = [] if size is None else [f"The gradient's size in one coordinate is {size:.3g}."]
    if grad is not None:
        notes.append("If that is its norm, give --grad-norm and --parameters instead of --grad.")
    title = f"{optimizer} for {int(t0):,} steps of {logged}"
    output.print_table(Table(title, ("method", "steps"), rows, notes))
