"""Fair comparisons: each optimizer at the settings that reach the target soonest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fastequiv import checks
from fastequiv.checks import Floats, InputError
from fastequiv.comparison import choose_endpoint
from fastequiv.display import Table, Tabular, count
from fastequiv.endpoints import Endpoint
from fastequiv.engine import threads
from fastequiv.engine.plan import BATCH_SIZE, Plan
from fastequiv.optimizers import RATE, SGD, Optimizer, check_optimizer
from fastequiv.problem import Quadratic
from fastequiv.sweeps.job import settings_named
from fastequiv.sweeps.run import sweep

_DECADES = 8
_MOMENTA = (1 - np.geomspace(1, 1e-3, 19)).round(5)
_FIRST_HORIZON = 64


@dataclass(frozen=True, repr=False)
class Tuned(Tabular):
    """`optimizer` and `steps` are None if no setting reaches the target."""

    optimizer: Optimizer | None
    steps: int | None
    settings: dict[str, float]  # the best value of each setting that was tuned
    endpoint: Endpoint
    trials: pd.DataFrame  # the sweep's row for each setting tried

    def table(self) -> Table:
        row = str(self.optimizer or "none reaches the target"), count(self.steps)
        title = f"The best of {len(self.trials):,} settings"
        return Table(title, ("optimizer", f"steps ({self.endpoint})"), [row])


def tune(
    problem: Quadratic,
    optimizer: Optimizer,
    q: float | None = None,
    *,
    over: Mapping[str, Any] | None = None,
    target: float | None = None,
    endpoint: Endpoint | None = None,
    max_steps: int | None = None,
    batch_size: float | None = None,
    replicas: int = 32,
    seed: int = 0,
) -> Tuned:
    """The rate, and the momentum if `optimizer` has any, that reach `q` in the fewest steps.

    `over` gives values to try for these or any other settings. Without an "lr" there, the rate is
    scanned over eight decades and then refined. Endpoints that are sensitive to rounding
    never win. The other arguments are those of `compare`.

    >>> import fastequiv as fe
    >>> best = fe.tune(fe.Quadratic([0.01, 1]), fe.SGD(), q=1e-6)
    >>> round(best.optimizer.lr, 2), best.steps
    (1.96, 233)
    """
    plan = Plan(max_steps, False, "auto", batch_size, replicas, seed)
    plan.check(problem, optimizer)
    endpoint = choose_endpoint(endpoint, [optimizer], max_steps)
    axes = _axes(problem, optimizer, over)
    options: dict[str, Any] = {"target": target, "batch_size": batch_size, "seed": seed}
    options |= {"replicas": replicas, "sustained": endpoint == "sustained"}

    def tried(cells: Any, horizon: int | None) -> pd.DataFrame:
        return sweep(problem, optimizer, q, over=cells, max_steps=horizon, **options)

    def scores(table: pd.DataFrame) -> "pd.Series[Any]":
        return table[endpoint].mask(table["sensitive"]).dropna()

    # Poor settings would step for ever, so the horizon grows only until some setting arrives.
    horizon, racing = max_steps, not optimizer.linear and endpoint == "first"
    last = plan.horizon(optimizer, problem.size)
    if racing:
        horizon = min(_FIRST_HORIZON, last)
    trials = tried(axes, horizon)
    while racing and horizon is not None and horizon < last and scores(trials).empty:
        threads.checkpoint(horizon, None)
        if not (trials["status"] != "diverged").any():
            break
        trials = tried(axes, horizon := min(3 * horizon, last))

    spacing = 0.0 if over and "lr" in over else np.log(axes["lr"][1] / axes["lr"][0])
    zooms = 1 if plan.samples(optimizer) else 3  # sampling error would swamp finer steps
    for _ in range(zooms if spacing and not scores(trials).empty else 0):
        horizon = int(scores(trials).min()) if racing else horizon
        closer = tried(_around_the_best(trials, scores(trials), axes, spacing), horizon)
        trials, spacing = pd.concat([trials, closer], ignore_index=True), spacing / 7
    if (steps := scores(trials)).empty:
        return Tuned(None, None, {}, endpoint, trials)
    best = {name: float(trials[name].iloc[steps.index[int(steps.argmin())]]) for name in axes}
    return Tuned(optimizer.replace(**best), int(steps.min()), best, endpoint, trials)


def _axes(
    problem: Quadratic, optimizer: Optimizer, over: Mapping[str, Any] | None
) -> dict[str, Floats]:
    checks.instance("over", over or {}, Mapping, "{'lr': [0.01, 0.1]}")
    axes = {}
    for name, values in (over or {}).items():
        checks.choice("a setting to tune", name, settings_named(optimizer))
        axes[name] = checks.numbers(name, values, checks.FINITE)
    arguments = optimizer.arguments
    if arguments.get("momentum"):
        axes.setdefault("momentum", _MOMENTA[1:] if arguments.get("nesterov") else _MOMENTA)
    if isinstance(optimizer, SGD):  # up to the edge of stability
        sharpest = problem.curvature.max() ** (1 - optimizer.preconditioner)
        top = 4 / (sharpest + optimizer.weight_decay) / max(1 - optimizer.dampening, 1e-3)
    else:  # up to a step that overshoots the optimum, or to SGD's edge if the rule is like SGD
        top = 4 * np.abs(problem.start).max()
        top = top if "eps" in arguments else max(top, 4 / problem.curvature.max())
    top = min(max(top, RATE.low * 10 ** (_DECADES + 1)), RATE.high / 10)
    per_decade = 6 if optimizer.linear else 3  # a stepped run is far more costly
    axes.setdefault("lr", top * np.logspace(-_DECADES, 0, per_decade * _DECADES + 1))
    return axes


def _around_the_best(
    trials: pd.DataFrame, steps: "pd.Series[Any]", axes: Mapping[str, Floats], spacing: float
) -> pd.DataFrame:
    """Rates near the best one for each value of the other settings, since the best rate moves
    with the momentum."""
    ranked = trials.loc[steps.sort_values(kind="stable").index, list(axes)]
    others = [name for name in axes if name != "lr"]
    leaders = ranked.drop_duplicates(others).head(6) if others else ranked.head(1)
    factors = np.exp(spacing * np.r_[-6:0, 1:7] / 7)
    cells = leaders.loc[leaders.index.repeat(len(factors))]
    return cells.assign(lr=cells["lr"] * np.tile(factors, len(leaders)))


@dataclass(frozen=True, repr=False)
class BatchSizeStudy(Tabular):
    best: pd.DataFrame  # a row for each optimizer and batch size: the steps, and the settings
    critical: dict[str, float | None]  # None if the sizes tried do not lie on both sides of it

    def to_dict(self) -> dict[str, Any]:
        rows = self.best.astype(object).where(self.best.notna(), None)
        return {"best": rows.to_dict("records"), "critical": self.critical}

    def table(self) -> Table:
        steps = self.best.pivot(index="batch_size", columns="optimizer", values="steps")
        steps = steps[list(self.critical)].astype(object)
        rows = [
            (f"{size:,.10g}", *(count(None if pd.isna(n) else n) for n in row))
            for size, *row in steps.itertuples()
        ]
        rows.append(("critical", *(count(size and round(size)) for size in self.critical.values())))
        return Table("Steps at the best settings", ("batch size", *self.critical), rows)


def tune_batch_sizes(
    problem: Quadratic,
    optimizers: Optimizer | Sequence[Optimizer] | Mapping[str, Optimizer],
    batch_sizes: ArrayLike,
    q: float | None = None,
    **options: Any,
) -> BatchSizeStudy:
    """Tunes each optimizer at each batch size. `options` are those of `tune`; an axis of `over`
    applies to the optimizers that have it, and "momentum" only to those that use some.

    The critical batch size is the fewest examples that reach the target over the fewest steps:
    there, perfect scaling would meet the large-batch limit.
    """
    if not isinstance(optimizers, Mapping):
        listed = optimizers if isinstance(optimizers, Sequence) else [optimizers]
        for one in listed:
            check_optimizer("each optimizer", one)
        optimizers = {_label(one): one for one in listed}
        if len(optimizers) < len(listed):
            raise InputError("two optimizers differ only in what is tuned; give each just once")
    sizes = np.unique(checks.numbers("batch_sizes", batch_sizes, BATCH_SIZE))
    over = dict(options.pop("over", None) or {})
    for one in optimizers.values():
        Plan(batch_size=sizes[0]).check(problem, one)
    for name in over:
        known = {setting for one in optimizers.values() for setting in settings_named(one)}
        checks.choice("a setting to tune", name, sorted(known))
    rows: list[dict[str, Any]] = []
    for label, one in optimizers.items():
        own = {name: values for name, values in over.items() if name in settings_named(one)}
        if len(optimizers) > 1 and not one.arguments.get("momentum"):
            own.pop("momentum", None)
        for size in sizes.tolist():
            with threads.reporting(None):
                tuned = tune(problem, one, q, over=own, batch_size=size, **options)
            rows.append(
                {"optimizer": label, "batch_size": size, "steps": tuned.steps, **tuned.settings}
            )
            threads.checkpoint(len(rows), len(sizes) * len(optimizers))
    best = pd.DataFrame(rows).astype({"steps": "Int64"})
    critical = {label: _critical(best[best["optimizer"] == label]) for label in optimizers}
    return BatchSizeStudy(best, critical)


def _label(optimizer: Optimizer) -> str:
    """The optimizer without the values that tuning replaces."""
    defaults = optimizer.defaults
    shown = [
        name if name == "momentum" else f"{name}={value!r}"
        for name, value in optimizer.arguments.items()
        if name != "lr" and value != defaults.get(name)
    ]
    return f"{optimizer.name}({', '.join(shown)})" if shown else optimizer.name


def _critical(best: pd.DataFrame) -> float | None:
    reached = best.dropna(subset="steps")
    if reached.empty:
        return None
    sizes, steps = reached["batch_size"].to_numpy(float), reached["steps"].to_numpy(float)
    critical = float((sizes * steps).min() / steps.min())
    return critical if 2 * sizes[0] <= critical <= sizes[-1] / 2 else None
