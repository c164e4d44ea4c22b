from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from fastequiv import comparison
from fastequiv.checks import InputError
from fastequiv.cli import logs, options, output
from fastequiv.display import Plot, Section
from fastequiv.judged import Judged
from fastequiv.readers.descriptions import described_problem

_Compared = tuple[Judged, str, Callable[[], Section]]  # with a title, and a section on request


@click.command()
@logs.paths
@options.written_problem
@options.written_optimizer
@options.written_reference
@options.run
@options.judging
@options.methods
@logs.reading
@logs.averaged
@click.option("--reference-batch-size", type=float, help="The first log's, with --batch-size.")
@options.parameters
@options.plot
@options.report
@options.as_json
def compare(
    paths: tuple[Path, ...], plot: Path | None, report: Path | None, as_json: bool, **typed: Any
) -> None:
    """Run two optimizers, or read two logs, and judge the conversion between them.

    Of two logs, the first is the --reference's and the second the --optimizer's. Both must be
    named; a rate may be left out if it is logged. Between SGD and an adaptive optimizer, give the
    first log's --grad-norm and --parameters.

    \b
    fastequiv compare --curvature 0.001,0.5 --share 0.02,0.98 --lr 0.1 --momentum 0.9 --q 0.01
    fastequiv compare --power-law 1e5 --optimizer adam --lr 0.01 --reference-lr 1 --q 0.01
    fastequiv compare a.csv b.csv --reference 'SGD(0.1)' --optimizer 'SGD(0.1, 0.9)' --target 0.5
    """
    output.check_outputs(plot, report)
    with output.showing_steps():
        result, title, section = _of_logs(paths, as_json, typed) if paths else _on_problem(typed)
    if as_json:
        output.print_json(result.to_dict())
    else:
        output.print_table(result.table())
    if plot:
        output.write_plot(plot, section().plots)
    if report:
        output.write_report(report, title, [section()])


def _on_problem(typed: dict[str, Any]) -> _Compared:
    of_logs = ("averaged", "reference_batch_size", "parameters")
    _refuse("need two logs", [*typed["reading"], *(n for n in of_logs if typed[n] is not None)])
    problem = described_problem(**typed["problem"])
    optimizer = options.built_optimizer(**typed["written"])
    reference = options.built_reference(optimizer, **typed["reference"])
    how = {"methods": typed["methods"] or None, **typed["run"], **typed["judging"]}
    result = comparison.compare(problem, reference, optimizer, **how)

    def section() -> Section:
        from fastequiv.reports.comparison import comparison_section

        return comparison_section(result)

    return result, f"{optimizer} against {reference}", section


def _of_logs(paths: tuple[Path, ...], quiet: bool, typed: dict[str, Any]) -> _Compared:
    from fastequiv.predictors.fit.runs import LoggedRun
    from fastequiv.run_comparison import compare_runs

    if len(paths) != 2:
        raise InputError(f"compare takes two logs or none, got {len(paths)}")
    problem, run, written = (dict(typed[name]) for name in ("problem", "run", "written"))
    gradient = {"grad_norm": problem.pop("grad_norm", None), "parameters": typed["parameters"]}
    sizes = typed["reference_batch_size"], run.pop("batch_size", None)
    goal: dict[str, Any] = {
        name: _one(name, run.pop(name)) for name in ("q", "target") if name in run
    }
    _refuse("do not go with logs", [*problem, *run, *(["method"] if typed["methods"] else [])])
    if not typed["reference"] or not written:
        raise InputError("say what each log was trained with: give --reference and --optimizer")

    first, second = logs.read(paths, quiet, **typed["reading"], averaged=typed["averaged"])
    name, lr = (typed["reference"].get(key) for key in ("reference", "reference_lr"))
    rate = {} if lr is None else {"lr": lr}
    reference = logs.writer_of(paths[0], first, name or "SGD", "--reference-lr", **rate)
    optimizer = logs.writer_of(paths[1], second, written.pop("optimizer", "SGD"), "--lr", **written)
    result = compare_runs(
        LoggedRun(first, reference, batch_size=sizes[0], name=str(paths[0]), **gradient),
        LoggedRun(second, optimizer, batch_size=sizes[1], name=str(paths[1])),
        **goal,
        **typed["judging"],
    )

    def section() -> Section:
        from fastequiv.plots import logged_losses, speed_up

        plots = [
            Plot("losses", "Both runs' losses.", partial(logged_losses, result)),
            Plot("speed-up", "The speed-up against the loss.", partial(speed_up, result)),
        ]
        return Section("Two real runs", (), [result.table()], plots)

    return result, f"{paths[1].name} against {paths[0].name}", section


def _one(name: str, values: list[float]) -> float:
    if len(values) != 1:
        raise InputError(f"compare takes one --{name}, got {len(values)}")
    return values[0]


def _refuse(reason: str, names: list[str]) -> None:
    if names:
        listed = ", ".join("--" + name.replace("_", "-") for name in names)
        raise InputError(f"these options {reason}: {listed}")
