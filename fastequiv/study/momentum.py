"""Momentum against plain SGD under 28 conditions, beside the reference figures."""

import csv
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from itertools import groupby
from typing import Any

from fastequiv.comparison import Comparison, compare
from fastequiv.display import Plot, Section, Table, count, percent
from fastequiv.optimizers import SGD
from fastequiv.problems import Quadratic
from fastequiv.study.rotated import ROTATIONS, rotated_counts
from fastequiv.verdicts import Verdict

LR = 0.1
PLAIN, HEAVY = SGD(LR), SGD(LR, momentum=0.9)
METHODS = ("steady", "startup", "curvature", "fit")
HORIZON = 40_000
GRADIENT_SIZES = (0.003, 0.01)
COUNTS = ("t0", "first", "sustained", "steady", "startup")
CLOCKS = ("steady", "startup")


@dataclass(frozen=True)
class Condition:
    experiment: str
    curvature: tuple[float, ...]
    shares: tuple[float, ...]
    q: float
    reference: tuple[int, ...]  # the COUNTS to reproduce

    def problem(self, grad_norm: float | None = None) -> Quadratic:
        return Quadratic.from_shares(self.curvature, self.shares, grad_norm=grad_norm)


@dataclass(frozen=True)
class Trial:
    condition: Condition
    grad_norm: float
    result: Comparison

    @property
    def counts(self) -> tuple[Any, ...]:
        run, predicted = self.result.run, self.result.predicted
        return self.result.t0, run.first, run.sustained, *(predicted[name] for name in CLOCKS)

    @property
    def verdict(self) -> Verdict:
        """A condition holds or fails when both predictions do."""
        steady, startup = (self.result.verdict[name] for name in CLOCKS)
        return steady if steady and steady == startup else Verdict.BETWEEN

    def error(self, method: str) -> float:
        return self.result.error[method] or 0.0


def conditions() -> list[Condition]:
    lines = files(__package__).joinpath("reference.csv").read_text().splitlines()
    return [
        Condition(
            row["experiment"],
            tuple(map(float, row["curvature"].split())),
            tuple(map(float, row["share"].split())),
            float(row["q"]),
            tuple(int(row[name]) for name in COUNTS),
        )
        for row in csv.DictReader(lines)
    ]


def run_trials() -> list[Trial]:
    judge = partial(compare, methods=METHODS, max_steps=HORIZON)
    return [
        Trial(one, size, judge(one.problem(size), PLAIN, HEAVY, one.q))
        for one in conditions()
        for size in GRADIENT_SIZES
    ]


def run_rotated(trials: list[Trial]) -> list[dict[str, Any]]:
    """The one-direction trials again, in eight dimensions under each rotation."""
    single = [trial for trial in trials if len(trial.condition.curvature) == 1]
    cases = [(trial.condition.q, trial.condition.curvature[0]) for trial in single]
    counts = rotated_counts(cases, (PLAIN, HEAVY), single[0].grad_norm, HORIZON).tolist()
    return [
        {
            **{"q": q, "curvature": curvature, "rotation": rotation},
            **{"t0": t0, "first": first, "sustained": sustained},
            "same": (t0, first, sustained) == trial.counts[:3],
        }
        for trial, (q, curvature), runs in zip(single, cases, counts, strict=True)
        for rotation, ((_, t0), (first, sustained)) in enumerate(runs)
    ]


def run() -> Section:
    trials = run_trials()
    shown = [trial for trial in trials if trial.grad_norm == GRADIENT_SIZES[0]]
    experiments = groupby(shown, lambda trial: trial.condition.experiment)
    rotated = run_rotated(shown)
    return Section(
        f"Momentum against plain SGD: {HEAVY}, {HORIZON:,} steps",
        _findings(trials, shown, rotated),
        [*(_table(name, list(members)) for name, members in experiments), _predictors(shown)],
        [
            Plot("error-by-h", "One direction: error against h.", lambda ax: _by_h(shown, ax)),
            Plot(
                "error-by-alpha",
                "Two directions: error against α.",
                lambda ax: _by_alpha(shown, ax),
            ),
        ],
        {"conditions": [_record(trial) for trial in trials], "rotated": rotated},
    )


def _record(trial: Trial) -> dict[str, Any]:
    return {
        **vars(trial.condition),
        "grad_norm": trial.grad_norm,
        **dict(zip(COUNTS, trial.counts, strict=True)),
        "reference": dict(zip(COUNTS, trial.condition.reference, strict=True)),
        "predicted": trial.result.predicted,
        "error": trial.result.error,
        "verdict": trial.verdict,
    }


def _table(experiment: str, trials: list[Trial]) -> Table:
    example = trials[0].condition
    single = len(example.curvature) == 1
    rows = [
        (
            f"{LR * trial.condition.curvature[0] if single else trial.condition.shares[0]:g}",
            *(
                f"{count(a)} ({b:,})"
                for a, b in zip(trial.counts, trial.condition.reference, strict=True)
            ),
            *(percent(trial.error(name)) for name in CLOCKS),
            trial.verdict,
        )
        for trial in trials
    ]
    spectrum = "" if single else f", curvature {list(example.curvature)}"
    title = f"{experiment}{spectrum}, q = {example.q:g}: computed (reference)"
    header = ("h" if single else "alpha", *COUNTS, "E steady", "E startup", "verdict")
    return Table(title, header, rows)


def _predictors(trials: list[Trial]) -> Table:
    rows = [
        (name, *(str(sum(t.result.verdict[name] is one for t in trials)) for one in Verdict))
        for name in METHODS
    ]
    return Table(f"The four predictors on the {len(trials)} conditions", ("", *Verdict), rows)


def _tally(outcomes: Iterable[bool]) -> str:
    listed = list(outcomes)
    return f"{sum(listed)} of {len(listed)}"


def _findings(trials: list[Trial], shown: list[Trial], rotated: list[dict[str, Any]]) -> list[str]:
    def of(experiment: str, among: list[Trial] = shown) -> list[Trial]:
        return [trial for trial in among if trial.condition.experiment == experiment]

    def by_alpha(experiment: str, above: float, verdict: Verdict, high: bool = True) -> str:
        chosen = (t for t in of(experiment) if (t.condition.shares[0] > above) == high)
        return _tally(trial.verdict is verdict for trial in chosen)

    early = [t for t in of("one-direction-early", trials) if t.condition.curvature[0] <= 0.01]
    exact = _tally(trial.error("startup") == 0 for trial in early)
    worse, worse_both = (
        _tally(t.error("startup") > t.error("steady") for t in of("one-direction-late", among))
        for among in (shown, trials)
    )
    counts = {trial.condition: trial.counts for trial in shown}
    holds, fails = Verdict.HOLDS, Verdict.FAILS
    return [
        f"{_tally(t.counts == t.condition.reference for t in shown)} conditions match the "
        "reference figures to the step.",
        f"Early (q = 0.9, h <= 0.001) the start-up prediction is exact in {exact} runs, counting "
        f"both gradient sizes. Late (q = 0.01) it is worse than the steady one in {worse_both} "
        f"runs, which is {worse} curvatures.",
        "With two directions a condition holds or fails when both predictions do. On [0.001, 0.5] "
        f"at q = 0.01, {by_alpha('slow-share', 0.01, holds)} high alphas hold and "
        f"{by_alpha('slow-share', 0.01, fails, high=False)} low ones fail.",
        f"With the fast direction at 0.05, {by_alpha('milder-fast-direction', 0.01, holds)} high "
        f"alphas hold and {by_alpha('milder-fast-direction', 0.01, fails, high=False)} low ones "
        "fail.",
        f"At q = 0.001, {by_alpha('lower-target', 0.001, holds)} alphas from 0.005 up hold, and "
        f"{by_alpha('lower-target', 0.001, holds, high=False)} at alpha = q. Spectrum, alpha and q "
        "decide together.",
        f"An initial gradient of {GRADIENT_SIZES[0]} or {GRADIENT_SIZES[1]} gives the same counts "
        f"in {_tally(t.counts == counts[t.condition] for t in trials if t not in shown)} "
        "conditions.",
        f"In eight dimensions under {ROTATIONS} random rotations, "
        f"{_tally(run['same'] for run in rotated)} one-direction runs give the same counts.",
    ]


def _by_h(trials: list[Trial], ax: Any) -> None:
    single = [trial for trial in trials if len(trial.condition.curvature) == 1]
    points = [(LR * t.condition.curvature[0], f"q = {t.condition.q:g}", t) for t in single]
    _draw(ax, "h = lr × curvature", points)


def _by_alpha(trials: list[Trial], ax: Any) -> None:
    pairs = [(trial.condition, trial) for trial in trials if len(trial.condition.curvature) == 2]
    points = [(c.shares[0], f"fast {c.curvature[1]:g}, q = {c.q:g}", t) for c, t in pairs]
    _draw(ax, "α, the slow direction's share", points)


def _draw(ax: Any, axis: str, points: list[tuple[float, str, Trial]]) -> None:
    from fastequiv.plots.errors import error_lines

    lines = {}
    for label, members in groupby(points, lambda point: point[1]):
        own = list(members)
        errors = {name: [trial.error(name) for *_, trial in own] for name in CLOCKS}
        lines[label] = [x for x, *_ in own], errors
    error_lines(lines, axis, ax)
