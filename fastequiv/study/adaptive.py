"""The four adaptive clocks against true step counts, over a grid of conditions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from fastequiv.counts import Steps, encoded
from fastequiv.display import Plot, Section, Table
from fastequiv.measure import steps_to
from fastequiv.optimizers import BUILT_IN, SGD
from fastequiv.predictors.clocks.convert import Converter
from fastequiv.problems import Quadratic
from fastequiv.verdicts import VERDICTS, Bounds, Verdict

NAMES = ("Adam", "AdamW", "RMSprop", "Adagrad")
REFERENCE = SGD(lr=0.001)  # so slow that its own clock is all but exact
HORIZON = 200_000
AXES: dict[str, Sequence[float]] = {
    "q": (0.95, 0.9, 0.8, 0.5, 0.1, 0.01),
    "directions": (1, 32),
    "lr": (1e-4, 1e-3, 1e-2, 1e-1),
    "curvature": (0.001, 0.01, 0.1),
    "gradient": (0.001, 0.01, 0.1),
}
LONG_ENOUGH = 20  # steps; in a shorter run, one step is more than the 5% allowed


@dataclass(frozen=True)
class Trial:
    optimizer: str
    q: float
    directions: int
    lr: float
    curvature: float
    gradient: float
    observed: int
    predicted: Steps | None
    verdict: Verdict


def problem_for(directions: int, curvature: float, gradient: float) -> Quadratic:
    """Weights start at 0, as the clocks assume, with equal shares of the loss. The steepest
    direction has this curvature and gradient, and the flattest a hundredth of the curvature."""
    spectrum = np.geomspace(curvature, curvature / 100, directions)
    return Quadratic(spectrum, 0, gradient / np.sqrt(curvature * spectrum))


def run_trials() -> list[Trial]:
    """The conditions that have a verdict: q is reached in time, whatever the rounding."""
    trials = []
    for size, curvature, gradient in product(
        *(AXES[a] for a in ("directions", "curvature", "gradient"))
    ):
        problem = problem_for(int(size), curvature, gradient)
        converter, references = Converter(problem), steps_to(problem, REFERENCE, AXES["q"])
        for name, lr in product(NAMES, AXES["lr"]):
            optimizer = BUILT_IN[name](lr=lr)  # type: ignore[call-arg]
            runs = steps_to(problem, optimizer, AXES["q"], max_steps=HORIZON, sustained=False)
            for reference, run in zip(references, runs, strict=True):
                if reference.first is None or run.first is None or run.first_sensitive:
                    continue
                predicted = converter.convert(reference.first, REFERENCE, optimizer)
                _, codes = Bounds().judge(np.array([encoded(predicted)]), np.array([run.first]))
                verdict = VERDICTS[codes[0]]
                condition = run.q, int(size), lr, curvature, gradient
                trials.append(Trial(name, *condition, run.first, predicted, verdict))
    return trials


def overestimate(q: Any) -> Any:
    """Predicted over true steps, for a rule whose step keeps its size along one direction. The
    clock has the error fall exponentially to √q, where it really falls in a line."""
    return -np.log(np.sqrt(q)) / (1 - np.sqrt(q))


def run() -> Section:
    trials = run_trials()
    long = [trial for trial in trials if trial.observed >= LONG_ENOUGH]
    return Section(
        f"The adaptive clocks against {REFERENCE}, first crossing within {HORIZON:,} steps",
        _findings(trials, long),
        [
            _table("Predictions that hold, of those judged", trials, [[axis] for axis in AXES]),
            _table(
                f"The same for runs of {LONG_ENOUGH} steps or more", long, [["directions", "q"]]
            ),
        ],
        [
            Plot("adaptive-one-direction", _CAPTION.format("One direction"), _drawing(long, 1)),
            Plot("adaptive-32-directions", _CAPTION.format("32 directions"), _drawing(long, 32)),
        ],
        {"trials": [vars(trial) for trial in trials]},
    )


_CAPTION = "{}: predicted over true steps, as the median and the middle half of the longer runs."


def _passes(trials: Iterable[Trial], verdict: Verdict = Verdict.HOLDS, **where: object) -> str:
    chosen = [t for t in trials if all(getattr(t, key) == value for key, value in where.items())]
    return f"{sum(trial.verdict is verdict for trial in chosen)} of {len(chosen)}"


def _table(title: str, trials: list[Trial], groups: list[list[str]]) -> Table:
    cells = [
        dict(zip(axes, values, strict=True))
        for axes in groups
        for values in product(*(AXES[axis] for axis in axes))
    ]
    rows = [
        (
            ", ".join(f"{axis} {value:g}" for axis, value in where.items()) or "all",
            *(_passes(trials, Verdict.HOLDS, optimizer=name, **where) for name in NAMES),
        )
        for where in [{}, *cells]
    ]
    return Table(title, ("", *NAMES), rows)


def _findings(trials: list[Trial], long: list[Trial]) -> list[str]:
    def each(among: list[Trial], verdict: Verdict = Verdict.HOLDS) -> str:
        return ", ".join(f"{name} {_passes(among, verdict, optimizer=name)}" for name in NAMES)

    conditions = len(NAMES) * np.prod([len(values) for values in AXES.values()])
    missed = [trial for trial in trials if trial.verdict is not Verdict.HOLDS]
    too_many = sum(encoded(trial.predicted) > trial.observed for trial in missed)
    return [
        f"Of {conditions:,} conditions, {len(trials):,} reach q in time and are judged. The clock "
        f"holds in: {each(trials)}.",
        f"Early (q >= 0.9), in runs of {LONG_ENOUGH} steps or more, it holds in: "
        f"{each([trial for trial in long if trial.q >= 0.9])}.",
        f"Late (q <= 0.1) it fails in: {each([t for t in trials if t.q <= 0.1], Verdict.FAILS)}.",
        f"{too_many:,} of the {len(missed):,} misses predict too many steps. The clocks freeze the "
        "gradient, so they expect the step to shrink with it, and an adaptive step does not.",
    ]


def _drawing(trials: list[Trial], directions: int) -> Callable[[Any], None]:
    def draw(ax: Any) -> None:
        from fastequiv import plot_style as style

        ax, levels = style.prepared(ax), AXES["q"]
        for index, name in enumerate(NAMES):
            own = [t for t in trials if (t.optimizer, t.directions) == (name, directions)]
            ratios = [[encoded(t.predicted) / t.observed for t in own if t.q == q] for q in levels]
            low, middle, high = np.transpose([np.quantile(r, [0.25, 0.5, 0.75]) for r in ratios])
            look = style.line(index)
            ax.plot(levels, middle, marker=style.marker(index), ms=4, label=name, **look)
            ax.fill_between(levels, low, high, color=look["color"], alpha=0.1, lw=0)
        if directions == 1:
            fine = np.geomspace(min(levels), max(levels))
            ax.plot(fine, overestimate(fine), color=style.GUIDE, lw=0.8, label="a step of one size")
        ax.set(xscale="log", xlabel="q", ylabel="predicted / true steps")
        ax.set_ylim(0.9, 3.2)
        ax.invert_xaxis()
        style.guide(ax, 1 + Bounds().holds, "holds")
        style.legend(ax, [style.band_key("the middle half")])

    return draw
