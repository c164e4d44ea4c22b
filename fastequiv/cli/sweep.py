from importlib.resources import files
from pathlib import Path

import click

from fastequiv.checks import InputError
from fastequiv.cli import options, output


@click.command()
@click.argument("spec", type=options.FILE, required=False)
@click.option("-o", "--out", type=click.Path(path_type=Path), help="The folder for the results.")
@click.option("--example", is_flag=True, help="Print a commented spec, and stop.")
@click.option("--cluster", metavar="ADDRESS", help="Run on the Dask scheduler at this address.")
def sweep(spec: Path | None, out: Path | None, example: bool, cluster: str | None) -> None:
    """Run a grid of questions from a TOML file.

    Writes results.csv and report.html. Finished work is saved as it goes: after an interruption,
    the same command carries on.

    \b
    fastequiv sweep --example > spec.toml
    fastequiv sweep spec.toml -o out
    """
    if example:
        click.echo(files("fastequiv").joinpath("sweeps/example.toml").read_text(), nl=False)
    elif spec is None or out is None:
        raise InputError("give a spec and a folder, as in: fastequiv sweep spec.toml -o out")
    else:
        _run(spec, out, cluster)


def _run(path: Path, out: Path, cluster: str | None) -> None:
    from fastequiv.sweeps.folder import REPORT, RESULTS
    from fastequiv.sweeps.run import run_job
    from fastequiv.sweeps.spec import Spec

    spec = Spec(path)

    def announce(done: int) -> None:
        click.echo(f"{done:,} of {spec.job.grid.size:,} cells are done already.", err=True)

    with output.showing_steps("cells"):
        table = run_job(spec.job, cluster, out, spec, announce)

    from fastequiv.reports.sweep import sweep_sections

    sections = sweep_sections(spec.job, table)
    output.write_report(out / REPORT, spec.title, sections)
    output.print_sections(sections[:1])
    click.echo(f"Wrote {out / RESULTS} and {out / REPORT}.")
