"""`python -m bench`: compare two versions, record runs, draw them, and write the peers' tables."""

import sys
from pathlib import Path

import click

from bench.tools import page
from bench.tools.builds import ROOT, Version
from bench.tools.compare import compare as compare_versions
from bench.tools.compare import findings_table
from bench.tools.machine import PEERS
from bench.tools.records import RECORDS, read_run, run_benchmarks
from bench.tools.table import short_name, targets
from fastequiv.cli.info import versions_of
from fastequiv.cli.output import print_table
from fastequiv.files import written_whole

GROUPS = sorted(path.stem.removeprefix("test_") for path in (ROOT / "bench").glob("test_*.py"))

_GROUP = click.Choice(GROUPS)
_FOLDER = click.Path(file_okay=False, path_type=Path)


def _files(groups: tuple[str, ...]) -> list[str]:
    return [f"bench/test_{group}.py" for group in groups] or ["bench"]


def _selects(command):
    group = click.option("-g", "--group", "groups", type=_GROUP, multiple=True, help="Only these.")
    keyword = click.option("-k", "keyword", default="", help="Only what matches, as in pytest.")
    everything = click.option("--all", "everything", is_flag=True, help="Not just the quick set.")
    return group(keyword(everything(command)))


def _selection(groups: tuple[str, ...], keyword: str, everything: bool) -> list[str]:
    return [*_files(groups), f"-k={keyword}", "--no-peers" if everything else "--quick"]


def _variables(context, parameter, settings: tuple[str, ...]) -> dict[str, str]:
    if malformed := [setting for setting in settings if "=" not in setting[1:]]:
        raise click.BadParameter(f"expected NAME=VALUE, got {malformed[0]}")
    return dict(setting.split("=", 1) for setting in settings)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
def main() -> None:
    """fastequiv's benchmarks. docs/benchmarking.md is their manual."""


@main.command()
@click.argument("old", default="HEAD")
@click.argument("new", required=False)
@_selects
@click.option(
    "--threshold",
    type=click.FloatRange(0, min_open=True),
    default=0.1,
    help="The least slowdown that counts, as a fraction.",
)
@click.option(
    "--seconds", type=click.FloatRange(0, 3600), default=0.5, help="Time given to each benchmark."
)
@click.option(
    "--old-python",
    type=click.Path(exists=True, dir_okay=False),
    default=sys.executable,
    show_default=False,
    help="Run OLD in another environment, say with another Numba.",
)
@click.option(
    "--old-env",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_variables,
    help="Build and run OLD with this variable, such as CC=clang.",
)
def compare(old, new, threshold, seconds, old_python, old_env, **selected) -> None:
    """Time the revision NEW, by default the working tree, against OLD, by default HEAD.

    Exits with status 1 if a benchmark is really slower, or gives a wrong answer.
    """
    versions = Version(old, str(Path(old_python).absolute()), old_env), Version(new)
    findings = compare_versions(*versions, _selection(**selected), seconds, threshold)
    print_table(findings_table(f"Old is {old}, and new is {versions[1]}", findings, threshold))
    verdicts = {short_name(name): found.verdict(threshold) for name, found in findings.items()}
    if alarms := [name for name, verdict in verdicts.items() if verdict in ("SLOWER", "FAILED")]:
        raise click.ClickException(f"slower or failed: {', '.join(alarms)}")
    if set(verdicts.values()) == {"not compared"}:
        raise click.ClickException("no benchmark ran on both versions")


@main.command()
@_selects
@click.option("--folder", type=_FOLDER, default=RECORDS, help="Where the records are kept.")
def record(folder: Path, **selected) -> None:
    """Time the installed version, and keep the run with its commit, machine and libraries."""
    run_benchmarks(_selection(**selected), keep_in=folder)


@main.command()
@click.option("-k", "matching", default="", help="Only benchmarks whose names contain this.")
@click.option("--folder", type=_FOLDER, default=RECORDS, help="Where the records are kept.")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A PNG, SVG or PDF file.  [default: history.png beside the records]",
)
def history(matching: str, folder: Path, output: Path | None) -> None:
    """Draw the recorded runs, with a line for each machine."""
    from bench.tools.history import draw, series

    panels = series([read_run(path) for path in folder.rglob("*.json")], matching)
    if not panels:
        raise click.ClickException(f"no record in {folder} matches; run `python -m bench record`")
    output = output or folder / "history.png"
    try:
        draw(panels).savefig(output)
    except (OSError, ValueError) as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"Drew {output}")


@main.command()
@click.argument("groups", nargs=-1, type=_GROUP)
def peers(groups: tuple[str, ...]) -> None:
    """Time some groups, or all, beside their peers, and rewrite them in docs/performance.md."""
    if missing := set(PEERS) - versions_of(PEERS).keys():
        names = ", ".join(sorted(missing))
        raise click.ClickException(f"{names} missing: run `pip install -e '.[peers]'`")
    run, path = run_benchmarks(_files(groups)), ROOT / "docs" / "performance.md"
    text = page.updated(path.read_text("utf-8"), run, GROUPS)
    with written_whole(path) as file:
        file.write(text.encode())
    met = [
        all(found.values()) for one in run["benchmarks"] if (found := targets(one["extra_info"]))
    ]
    click.echo(f"Wrote {path}; {sum(met)} of {len(met)} rows with a target met it.")


if __name__ == "__main__":
    main(prog_name="python -m bench")
