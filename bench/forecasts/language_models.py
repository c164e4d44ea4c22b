"""Forecasts against the multi-power law: python -m bench.forecasts.language_models FOLDER

The folder holds AdamW's runs in two files. `losses.csv` has the columns group, run, step and loss.
`index.csv` has a row a run: group, run, role (fit or test), lr, steps, warmup, decay_from, final,
and shape (constant, drop, linear, sqrt, cosine or geometric). It may add weight_decay; the default
is 0.1. Each group's fit runs predict its test runs.
"""

import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fastequiv as fe
from bench.forecasts import law
from bench.forecasts.scoring import Answer, Truth, as_number, median_width, print_row, share
from fastequiv import schedules

_TARGETS = (0.25, 0.5, 0.75, 0.9)  # the losses that a run has at these parts of its log
_SINGLES = ("cosine", "constant")


@dataclass(frozen=True)
class Run:
    row: Any
    logged: fe.LoggedRun
    for_law: law.Schedule


def schedule_of(row: Any) -> schedules.ScheduleLike:
    decay = row.steps - row.decay_from
    if row.shape == "constant":
        return schedules.warmup(row.warmup)
    if row.shape == "drop":
        return schedules.step([row.decay_from], row.final, row.warmup)
    if row.shape == "geometric":
        left = schedules.warmup_stable_decay(row.steps, 0, decay).factors(0, row.steps + 1)
        return row.final ** (1 - left) * schedules.warmup(row.warmup).factors(0, row.steps + 1)
    return schedules.warmup_stable_decay(row.steps, row.warmup, decay, row.final, row.shape)


def read(folder: Path) -> dict[str, list[Run]]:
    losses = pd.read_csv(folder / "losses.csv", dtype={"group": str}).groupby(["group", "run"])
    groups: dict[str, list[Run]] = {}
    for row in pd.read_csv(folder / "index.csv", dtype={"group": str}).itertuples():
        log, decay = losses.get_group((row.group, row.run)), getattr(row, "weight_decay", 0.1)
        optimizer = fe.AdamW(row.lr, weight_decay=decay, schedule=schedule_of(row))
        logged = fe.LoggedRun(log["loss"], optimizer, log["step"])
        rates = row.lr * optimizer.rate_schedule.factors(0, logged.end)
        run = Run(row, logged, law.Schedule.of(rates, logged.steps))
        groups.setdefault(row.group, []).append(run)
    return groups


def errors(known: list[Run], tests: list[Run]) -> tuple[float, float]:
    """Ours and the law's: the mean over runs of the mean absolute error, in thousandths."""
    fit, losses = fe.fit_runs([run.logged for run in known]), [run.logged.losses for run in known]
    theirs = law.fitted([run.for_law for run in known], losses, known[0].row.lr)
    each = []
    for run in tests:
        curves = fit.loss_curve(run.logged.optimizer, run.logged.steps), run.for_law.losses(theirs)
        each.append([np.abs(curve - run.logged.losses).mean() for curve in curves])
    ours, laws = 1000 * np.mean(each, axis=0)
    return ours, laws


def answers(fit: fe.Fit, tests: list[Run]) -> list[Answer]:
    found = []
    for run in tests:
        truth = Truth(run.logged.steps, run.logged.losses)
        for step in np.quantile(run.logged.steps, _TARGETS):
            target = truth.loss_at(step)
            if target >= max(one.losses.max() for one in fit.runs):
                continue
            forecast = fit.predict(run.logged.optimizer, target=target, endpoint="first")
            counts = map(as_number, (forecast.steps, forecast.low, forecast.high))
            found.append(Answer(truth.steps_to(target), truth.end, *counts))
    return found


def losses_held(fit: fe.Fit, tests: list[Run]) -> list[bool]:
    """Whether the band holds each run's last loss."""
    bands = [fit.loss_range(run.logged.optimizer, run.logged.steps[-1:]) for run in tests]
    return [
        low[0] <= run.logged.losses[-1] <= high[0]
        for run, (low, high) in zip(tests, bands, strict=True)
    ]


def regret(fit: fe.Fit, runs: list[Run]) -> float:
    """At the worst budget, how far the real run that the fit ranks first ends above the best."""
    worst = 0.0
    for budget in {run.row.steps for run in runs}:
        rivals = [run.logged for run in runs if run.row.steps == budget]
        rivals = [run for run in rivals if run.end >= 0.98 * budget]
        if rivals:
            first = min(rivals, key=lambda run: fit.loss_curve(run.optimizer, [run.end])[0])
            worst = max(worst, first.losses[-1] - min(run.losses[-1] for run in rivals))
    return worst


def main(folder: Path) -> None:
    groups = read(folder)
    tests = {name: [run for run in runs if run.row.role == "test"] for name, runs in groups.items()}
    choices = {
        "All fit runs": {name: [r for r in groups[name] if r.row.role == "fit"] for name in groups}
    }
    for shape in _SINGLES:
        choices[f"One {shape} run"] = {
            name: [run for run in known if run.row.shape == shape][:1]
            for name, known in choices["All fit runs"].items()
        }

    print_row("Mean absolute error, in thousandths", *groups, "Mean")
    for label, known in choices.items():
        found = np.array([errors(known[name], tests[name]) for name in groups if known[name]])
        for who, column in zip(("fastequiv", "the law"), found.T, strict=True):
            print_row(f"{label}: {who}", *(f"{one:.1f}" for one in (*column, column.mean())))

    print()
    print_row("From", "Questions", "Within 5%", "In range", "Width", "Last loss in band", "Regret")
    for label, known in choices.items():
        fits = {n: fe.fit_runs([run.logged for run in known[n]]) for n in groups if known[n]}
        found = [one for name, fit in fits.items() for one in answers(fit, tests[name])]
        print_row(
            label,
            len(found),
            share([one.is_within(0.05) for one in found]),
            share([one.is_held for one in found]),
            median_width(found),
            share([held for name, fit in fits.items() for held in losses_held(fit, tests[name])]),
            f"{max(regret(fit, groups[name]) for name, fit in fits.items()):.4f}",
        )

    times = []
    for name, known in choices["All fit runs"].items():
        began, last = time.perf_counter(), tests[name][-1].logged
        fe.fit_runs([run.logged for run in known]).predict(last.optimizer, target=last.losses[-1])
        times.append(time.perf_counter() - began)
    print(f"\nA fit and a forecast take at most {max(times):.2f} s.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
