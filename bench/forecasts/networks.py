"""Forecasts from one log of a small network: python -m bench.forecasts.networks FOLDER [SET]

`python -m bench.networks.train FOLDER` writes the logs. The set is held_out unless named; the
constants of the range were chosen on the other one, calibration.

Each optimizer's log is taken at the middle batch size, and at its best rate, a quarter of that and
a sixteenth. The goals are its losses after 100, 400 and 1,200 steps. Each is asked of every run at
a constant rate in the same family, SGD or AdamW: at the log's batch size from half its rate to 32
times, momentum's gain included, and at the other batch sizes from half to twice.

Then runs of 2,000 steps under some schedules predict the last loss of the others, half of which
are twice as long.
"""

import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

import fastequiv as fe
from bench.forecasts.scoring import Answer, Truth, as_number, median_width, print_row, share
from bench.networks.logs import Log, load

_RUNGS_BELOW_BEST = {4: "a sixteenth of the best rate", 2: "a quarter of it", 0: "the best rate"}
_GOAL_STEPS = (100, 400, 1200)
_LEAST_FALL = 0.93  # a goal above this part of the first loss is no question
_LADDER = 12


@dataclass(frozen=True)
class Question:
    below_best: int
    rise: float  # of the rate
    is_near: bool  # one change, of up to 2x, in the rate or the batch size
    answer: Answer
    by_clock: Answer


def rate(log: Log) -> float:
    return log.optimizer.lr / (1 - log.optimizer.settings.get("momentum", 0))


def references(logs: list[Log]) -> Iterator[tuple[int, Log]]:
    middle = sorted({log.batch_size for log in logs})[1]
    for name, momentum in (("SGD", 0), ("SGD", 0.9), ("AdamW", 0)):
        ladder = [
            log
            for log in logs
            if (log.batch_size, log.optimizer.name) == (middle, name)
            and log.optimizer.settings.get("momentum", 0) == momentum
        ][:_LADDER]
        best = int(np.nanargmin([log.eval_losses[-20:].mean() for log in ladder]))
        yield from ((below, ladder[best - below]) for below in _RUNGS_BELOW_BEST if below <= best)


def questions(logs: list[Log]) -> Iterator[Question]:
    truths = {log: Truth(log.eval_steps, log.eval_losses) for log in logs}
    for below, known in references(logs):
        run = fe.LoggedRun(
            known.eval_losses, known.optimizer, known.eval_steps, batch_size=known.batch_size
        )
        fit, goals = fe.fit_runs(run), [truths[known].loss_at(step) for step in _GOAL_STEPS]
        for log in logs:
            rise, batch = rate(log) / rate(known), log.batch_size / known.batch_size
            is_kin = log is not known and log.optimizer.name == known.optimizer.name
            if not is_kin or not 0.45 < rise < (33 if batch == 1 else 2.2):
                continue
            only_rate = log.optimizer.replace(lr=known.optimizer.lr) == known.optimizer
            is_near = only_rate and abs(math.log2(rise)) + abs(math.log2(batch)) < 1.01
            for goal in (goal for goal in goals if goal < _LEAST_FALL * known.eval_losses[0]):
                true, t0 = truths[log].steps_to(goal), round(truths[known].steps_to(goal))
                asked = {"target": goal, "endpoint": "first", "batch_size": log.batch_size}
                forecast = fit.predict(log.optimizer, **asked)
                counts = map(as_number, (forecast.steps, forecast.low, forecast.high))
                clock = as_number(fe.predict_steps(t0, known.optimizer, log.optimizer, grad=1.0))
                answers = Answer(true, log.steps, *counts), Answer(true, log.steps, clock)
                # Which questions count must not depend on the forecast that is being judged.
                if answers[1].is_testable:
                    yield Question(below, rise, is_near, *answers)


def report(label: str, asked: list[Question], chosen: Callable[[Question], bool]) -> None:
    some = list(filter(chosen, asked))
    near = [one.answer for one in some if one.is_near]
    print_row(
        label,
        f"{len(some):,}",
        share([one.answer.is_within(0.2) for one in some]),
        share([one.by_clock.is_within(0.2) for one in some]),
        share([one.answer.is_held for one in some]),
        share([one.is_held for one in near]),
        median_width(near) if near else "-",
    )


def across_schedules(logs: list[Log], names: tuple[str, ...]) -> Iterator[tuple[float, bool]]:
    """From short runs under these schedules, the others' last losses: each one's relative error,
    and whether its band holds it."""

    def setting(log: Log) -> tuple[str, str, float]:
        return log.model, log.optimizer.name, log.optimizer.lr

    for _, group in groupby(sorted(logs, key=setting), key=setting):
        runs = list(group)
        shortest = min(log.steps for log in runs)
        known = [log for log in runs if log.steps == shortest and log.schedule in names]
        fit = fe.fit_runs(fe.LoggedRun(k.eval_losses, k.optimizer, k.eval_steps) for k in known)
        for log in (log for log in runs if log not in known):
            steps, true = log.eval_steps[-5:], log.eval_losses[-5:].mean()
            low, high = (edge.mean() for edge in fit.loss_range(log.optimizer, steps))
            yield abs(fit.loss_curve(log.optimizer, steps).mean() / true - 1), low <= true <= high


def main(folder: str, which: str = "held_out") -> None:
    constant = (log for log in load(folder, which) if log.schedule == "none")
    asked = [
        one
        for _, logs in groupby(constant, key=lambda log: log.model)
        for one in questions(list(logs))
    ]
    print_row("Log at", "Questions", "Within 20%", "The clock", "In range", "Up to 2x", "Width")
    for below, label in _RUNGS_BELOW_BEST.items():
        report(label, asked, lambda one, below=below: one.below_best == below)
    report("all three", asked, lambda one: True)
    for low, high in ((0, 2.2), (2.2, 9), (9, 33)):
        label = f"all three; the new rate up to {high:.0f} times"
        report(label, asked, lambda one, low=low, high=high: low < one.rise <= high)

    print()
    print_row("From", "Runs", "Median error of the last loss", "In its band")
    scheduled = [log for log in load(folder, which) if log.schedule != "none"]
    for names in (("constant", "cosine_to_0.1", "drop"), ("cosine_to_0.1",), ("constant",)):
        errors, held = zip(*across_schedules(scheduled, names), strict=True)
        print_row(", ".join(names), len(errors), f"{np.median(errors):.1%}", share(held))


if __name__ == "__main__":
    main(*sys.argv[1:])
