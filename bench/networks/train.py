"""Trains the small networks and saves their logs: `python -m bench.networks.train FOLDER`."""

from pathlib import Path

import click

from bench.networks import logs
from bench.networks.experiments import EXPERIMENTS
from bench.networks.trainer import Trainer


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--models",
    multiple=True,
    type=click.Choice([experiment.name for experiment in EXPERIMENTS]),
    help="Train only this model. Repeat the option for several.",
)
@click.option("--quick", is_flag=True, help="Two short runs a model, saved under FOLDER/quick.")
def main(folder: Path, models: tuple[str, ...], quick: bool) -> None:
    """Train small networks, and write their loss logs to FOLDER/<set>/<model>.npz."""
    if quick:
        folder = folder / "quick"
    for experiment in EXPERIMENTS:
        if models and experiment.name not in models:
            continue
        trainer = Trainer(experiment.network, experiment.make_data(), experiment.evaluated)
        runs = experiment.quick_runs() if quick else experiment.runs()
        records = [
            trainer.train(run, trainer.draw_batches(run, seed)) for seed, run in enumerate(runs)
        ]
        path = folder / experiment.set / f"{experiment.name}.npz"
        logs.save(path, trainer.start.size, runs, records)
        click.echo(f"{path}: {len(runs)} runs, {trainer.start.size:,} parameters")


if __name__ == "__main__":
    main()
