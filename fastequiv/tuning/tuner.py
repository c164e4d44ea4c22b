"""The settings that reach the target soonest."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypedDict, Unpack, overload

import numpy as np
import pandas as pd

from fastequiv import checks
from fastequiv.endpoints import ENDPOINTS, Endpoint
from fastequiv.engine import RunOptions, step_cost
from fastequiv.optimizers import Optimizer
from fastequiv.problems import Quadratic
from fastequiv.progress import shows_progress
from fastequiv.sweeps.run import sweep
from fastequiv.tuning.entrants import Optimizers, axes_of, labelled
from fastequiv.tuning.race import Race
from fastequiv.tuning.results import Ranking, Tuned
from fastequiv.tuning.scan import Scan


class _Options(TypedDict, total=False):
    over: Mapping[str, Any] | None
    target: float | None
    endpoint: Endpoint | None
    max_steps: int | None
    batch_size: float | None
    replicas: int
    seed: int


@overload
def tune(
    problem: Quadratic, optimizer: Optimizer, q: float | None = None, **options: Unpack[_Options]
) -> Tuned: ...
@overload
def tune(
    problem: Quadratic, optimizer: Optimizers, q: float | None = None, **options: Unpack[_Options]
) -> Ranking: ...
@shows_progress("cells")
def tune(
    problem: Quadratic,
    optimizer: Optimizer | Optimizers,
    q: float | None = None,
    *,
    over: Mapping[str, Any] | None = None,
    target: float | None = None,
    endpoint: Endpoint | None = None,
    max_steps: int | None = None,
    batch_size: float | None = None,
    replicas: int = 32,
    seed: int = 0,
) -> Tuned | Ranking:
    """The rate, and the momentum or `beta1` if `optimizer` has any, that reach `q` soonest.

    Args:
        problem: The quadratic to run on.
        optimizer: The optimizer whose other settings are kept; or several to rank, as a list or as
            a dict by label.
        q: The fraction of the initial loss to reach.
        over: Values to try for these or any other numeric settings. Without an "lr" there, the
            rate is scanned until the best is inside the scan, and then refined. Of several
            optimizers, a setting applies to those that have it, and "momentum" to those that use
            some, if any does. A dict under an optimizer's label is for that one alone.
        target: The loss to reach, instead of `q`.
        endpoint: "sustained" by default, for every optimizer. A sensitive endpoint never wins.
        max_steps: The horizon through which the loss must stay down. By default it is all time for
            SGD at a constant rate, and otherwise follows from the step count.
        batch_size: The number of examples in a gradient, for a problem with noise.
        replicas: The number of runs to average, where noise is sampled.
        seed: The seed of sampled noise.

    Returns:
        A `Tuned`, with the best settings, their step count, and everything that was tried. For a
        list or a dict of optimizers, a `Ranking` of such results.

    >>> import fastequiv as fe
    >>> best = fe.tune(fe.Quadratic([0.01, 1]), fe.SGD(), q=1e-6)
    >>> round(best.optimizer.lr, 2), best.steps
    (1.96, 233)
    """
    options = RunOptions(max_steps, False, replicas=replicas, seed=seed)
    if isinstance(optimizer, Optimizer):
        return Tuner(problem, optimizer, q, target, over, endpoint, options).at(batch_size)
    options = replace(options, batch_size=batch_size)
    tuners = tuners_for(problem, optimizer, q, target, over, endpoint, options)
    tuned = {label: tuner.at(batch_size) for label, tuner in tuners.items()}
    return Ranking(tuned, endpoint or "sustained")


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
        target: float | None,
        over: Mapping[str, Any] | None,
        endpoint: Endpoint | None,
        options: RunOptions,
    ) -> None:
        options.check(problem, optimizer)
        optimizer = _like_its_trials(optimizer, over)
        self.problem, self.optimizer, self.options = problem, optimizer, options
        self.endpoint: Endpoint = endpoint or "sustained"
        checks.choice("endpoint", self.endpoint, ENDPOINTS)
        self.scan = Scan(problem, optimizer, over)
        self.cells = self.scan.cells()
        self.bounds = np.zeros(len(self.cells))
        self.sweep = partial(
            sweep,
            problem,
            optimizer,
            q,
            target=target,
            sustained=self.endpoint == "sustained",
            replicas=options.replicas,
        )

    def at(self, batch_size: float | None) -> Tuned:
        options = replace(self.options, batch_size=batch_size)
        trial = partial(self.sweep, batch_size=batch_size)
        cost = step_cost(self.problem, self.optimizer)
        race = Race(trial, self.optimizer, options, self.endpoint, cost)
        race.enter(self.cells, self.bounds)
        # A setting near the best may become the best once its rate is refined.
        race.run(margin=2 if self.scan.searches_rate else 1)
        if self.scan.searches_rate:
            self._widen(race)
        self.cells = race.cells
        self.bounds = race.bounds.copy() if self.optimizer.linear else np.zeros(len(race.cells))
        is_sampled = options.samples(self.optimizer)
        if self.scan.searches_rate and len(race.ranking()):
            self._refine(race, zooms=1 if is_sampled else 3)  # noise would swamp finer steps
        if is_sampled:
            race.confirm_winner()
        return self._result(race, is_sampled)

    def _widen(self, race: Race) -> None:
        if not len(race.ranking()):
            race.enter(self.scan.widened(6))
            race.enter(self.scan.widened(-6))
            race.run(margin=2)
        while len(ranking := race.ranking()):
            rates, best = self.scan.axes["lr"], race.cells["lr"].iloc[ranking[0]]
            if rates[1] < best < rates[-2]:
                return
            added = self.scan.widened(2 if best >= rates[-2] else -2)
            if added.empty:
                return
            race.enter(added)
            race.run(margin=2)

    def _refine(self, race: Race, zooms: int) -> None:
        if self.scan.coarse_axis:
            race.enter(self.scan.skipped_momenta(race.cells.iloc[race.ranking()[:1]]))
            race.run(margin=1.5)
        for zoom in range(1, zooms + 1):
            race.enter(self.scan.closer_rates(race.cells.iloc[race.ranking()], zoom))
            race.run(margin=1 + 0.5**zoom / 2)

    def _result(self, race: Race, is_sampled: bool) -> Tuned:
        trials, ranking = race.trials(), race.ranking()
        table = trials.reset_index(drop=True)
        if not len(ranking):
            return Tuned(None, None, {}, self.endpoint, table)
        row = trials.loc[ranking[0]]
        settings = {name: float(row[name]) for name in self.scan.axes}
        return Tuned(
            optimizer=self.optimizer.replace(**settings),
            steps=int(row[self.endpoint]),
            settings=settings,
            endpoint=self.endpoint,
            trials=table,
            horizon=_count(row["horizon"]),
            interval=(_count(row["interval_low"]), _count(row["interval_high"]))
            if is_sampled
            else None,
        )


def tuners_for(
    problem: Quadratic,
    optimizers: Optimizer | Optimizers,
    q: float | None,
    target: float | None,
    over: Mapping[str, Any] | None,
    endpoint: Endpoint | None,
    options: RunOptions,
) -> dict[str, Tuner]:
    """One for each optimizer, by label. Bad input for the last is refused before the first runs."""
    named = labelled(optimizers)
    tuners = {}
    for label, axes in axes_of(named, over).items():
        tuner = tuners[label] = Tuner(problem, named[label], q, target, axes, endpoint, options)
        for name in axes:
            if isinstance(tuner.optimizer.settings.get(name), float):
                for value in tuner.scan.axes[name].min(), tuner.scan.axes[name].max():
                    tuner.optimizer.replace(**{name: float(value)})
    return tuners


def _like_its_trials(optimizer: Optimizer, over: Mapping[str, Any] | None) -> Optimizer:
    """These settings decide whether SGD is linear, and so how its trials are judged."""
    checks.instance("over", over or {}, Mapping, "{'lr': [0.01, 0.1]}")
    for name in ("clip_norm", "ema"):
        if over and name in over:
            largest = checks.numbers(name, over[name], checks.FINITE).max()
            optimizer = optimizer.replace(**{name: float(largest)})
    return optimizer


def _count(value: Any) -> int | None:
    return None if pd.isna(value) else int(value)
