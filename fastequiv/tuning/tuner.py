"""The settings of one optimizer that reach the target soonest."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fastequiv import checks
from fastequiv.checks import Floats
from fastequiv.comparison import choose_endpoint
from fastequiv.display import Table, Tabular, count
from fastequiv.endpoints import Endpoint
from fastequiv.engine import threads
from fastequiv.engine.plan import Plan
from fastequiv.optimizers import RATE, SGD, Optimizer
from fastequiv.problem import Quadratic
from fastequiv.progress import shows_progress
from fastequiv.sweeps.grid import check_size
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


@shows_progress("cells")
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

    `over` gives values to try for these or any other numeric settings. Without an "lr" there, the
    rate is scanned over eight decades and then refined. Endpoints that are sensitive to rounding
    never win. The other arguments are those of `compare`.

    >>> import fastequiv as fe
    >>> best = fe.tune(fe.Quadratic([0.01, 1]), fe.SGD(), q=1e-6)
    >>> round(best.optimizer.lr, 2), best.steps
    (1.96, 233)
    """
    options: dict[str, Any] = {
        "target": target,
        "max_steps": max_steps,
        "replicas": replicas,
        "seed": seed,
    }
    return Tuner(problem, optimizer, q, over, endpoint, **options).at(batch_size)


class Tuner:
    """Tunes at one batch size after another, from the largest down.

    A smaller batch raises SGD's expected loss at every step, so a setting's last step count is a
    lower bound on its next, and most settings need not be tried again.
    """

    def __init__(
        self,
        problem: Quadratic,
        optimizer: Optimizer,
        q: float | None,
        over: Mapping[str, Any] | None,
        endpoint: Endpoint | None = None,
        max_steps: int | None = None,
        **options: Any,
    ) -> None:
        self.problem, self.optimizer = problem, optimizer
        sampling = {name: options[name] for name in ("replicas", "seed") if name in options}
        self.plan = Plan(max_steps, False, **sampling)
        self.plan.check(problem, optimizer)
        self.endpoint = choose_endpoint(endpoint, [optimizer], max_steps)
        self.axes, self.refines = _axes(problem, optimizer, over), "lr" not in (over or {})
        check_size([len(values) for values in self.axes.values()])
        self.cells = pd.MultiIndex.from_product([*self.axes.values()], names=[*self.axes]).to_frame(
            False
        )
        self.at_least = np.zeros(len(self.cells))
        self.first_horizon = _FIRST_HORIZON
        sustained = self.endpoint == "sustained"
        self.sweep = partial(sweep, problem, optimizer, q, sustained=sustained, **options)

    def at(self, batch_size: float | None) -> Tuned:
        plan = replace(self.plan, batch_size=batch_size)
        racing = not self.optimizer.linear and self.endpoint == "first"
        tried = partial(self.sweep, batch_size=batch_size, max_steps=plan.max_steps)
        if racing:
            trials = self._race(tried, plan.horizon(self.optimizer, self.problem.size))
        else:
            trials = self._promising(tried) if self.optimizer.linear else tried(over=self.cells)
        if self._scores(trials).empty:
            return Tuned(None, None, {}, self.endpoint, trials)
        zooms = 1 if plan.samples(self.optimizer) else 3  # sampling error would swamp finer steps
        for zoom in range(zooms * self.refines):
            steps, spacing = self._scores(trials), np.log(self.axes["lr"][1] / self.axes["lr"][0])
            cells = _around_the_best(trials, steps, self.axes, spacing / 7**zoom)
            closer = tried(over=cells, max_steps=int(steps.min()) if racing else plan.max_steps)
            trials = pd.concat([trials, closer], ignore_index=True)
        steps = self._scores(trials)
        row, self.first_horizon = steps.index[int(steps.argmin())], 2 * int(steps.min())
        best = {name: float(trials[name].iloc[row]) for name in self.axes}
        return Tuned(self.optimizer.replace(**best), int(steps.min()), best, self.endpoint, trials)

    def _scores(self, trials: pd.DataFrame) -> "pd.Series[Any]":
        return trials[self.endpoint].mask(trials["sensitive"]).dropna()

    def _race(self, tried: Callable[..., pd.DataFrame], last: int) -> pd.DataFrame:
        """Poor settings would step for ever, so the horizon grows only until some arrive."""
        horizon = min(self.first_horizon, last)
        while True:
            trials = tried(over=self.cells, max_steps=horizon)
            hopeless = horizon == last or (trials["status"] == "diverged").all()
            if hopeless or not self._scores(trials).empty:
                return trials
            horizon = min(3 * horizon, last)
            threads.checkpoint(horizon, None)

    def _promising(self, tried: Callable[..., pd.DataFrame]) -> pd.DataFrame:
        """Tries the cells in order of their bounds, until none is left that could win, or that
        refining could make win."""
        waiting = np.argsort(self.at_least, kind="stable")
        length, best, tables = 64 if self.at_least.any() else len(waiting), np.inf, []
        while len(waiting):
            chosen, waiting, length = waiting[:length], waiting[length:], 2 * length
            table = tried(over=self.cells.iloc[chosen])
            tables.append(table.set_axis(chosen))
            self.at_least[chosen] = table[self.endpoint].to_numpy(float, na_value=np.inf)
            best = min(best, self.at_least[chosen].min())
            bounds = self.at_least[waiting]
            waiting = waiting[(bounds <= best * (1 + self.refines)) & (bounds < np.inf)]
        return pd.concat(tables).sort_index().reset_index(drop=True)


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
