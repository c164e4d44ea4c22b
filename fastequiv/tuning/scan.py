"""Which settings to try: a wide scan, then closer looks around its best."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fastequiv import checks
from fastequiv.checks import Floats
from fastequiv.optimizers import RATE, SGD, Optimizer
from fastequiv.problems import Quadratic
from fastequiv.sweeps.grid import check_size
from fastequiv.sweeps.job import settings_named

_DECADES = 8
_MOMENTA = (1 - np.geomspace(1, 1e-3, 19)).round(5)
_COARSE = 3  # a stepped run is far more costly, so at first it gets every third momentum
_ZOOM = 7
_LEADERS = 6


class Scan:
    """A grid whose axes are those of `over`, and the rate and momentum unless `over` has them."""

    def __init__(
        self, problem: Quadratic, optimizer: Optimizer, over: Mapping[str, Any] | None
    ) -> None:
        self.axes: dict[str, Floats] = {}
        for name, values in (over or {}).items():
            checks.choice("a setting to tune", name, settings_named(optimizer))
            self.axes[name] = checks.numbers(name, values, checks.FINITE)
        self.momenta = _MOMENTA[1:] if optimizer.arguments.get("nesterov") else _MOMENTA
        self.coarse_axis = None
        if (momentum := optimizer.momentum_setting) and momentum not in self.axes:
            self.coarse_axis = None if optimizer.linear else momentum
            self.axes[momentum] = self.momenta[:: _COARSE if self.coarse_axis else 1]
        self.searches_rate = "lr" not in self.axes
        self.per_decade = 6 if optimizer.linear else 3
        if self.searches_rate:
            powers = np.arange(-_DECADES * self.per_decade, 1) / self.per_decade
            self.axes["lr"] = _highest_likely_rate(problem, optimizer) * 10**powers
        check_size([len(values) for values in self.axes.values()])

    def cells(self, **axes: Floats) -> pd.DataFrame:
        """Every combination, with `axes` in place of the scan's own."""
        axes = self.axes | axes
        return pd.MultiIndex.from_product([*axes.values()], names=[*axes]).to_frame(False)

    def widened(self, decades: int) -> pd.DataFrame:
        """Extends the rates upward, or for a negative number downward. Returns the new cells."""
        rates = self.axes["lr"]
        factors = 10 ** (np.arange(1, abs(decades) * self.per_decade + 1) / self.per_decade)
        added = rates[-1] * factors if decades > 0 else rates[0] / factors
        added = added[(added > 10 * RATE.low) & (added < RATE.high / 10)]
        self.axes["lr"] = np.sort(np.r_[rates, added])
        return self.cells(lr=added)

    def skipped_momenta(self, best: pd.DataFrame) -> pd.DataFrame:
        """The momenta next to the best cell's that the coarse scan left out, at nearby rates."""
        assert self.coarse_axis is not None
        axes = {name: best[name].to_numpy() for name in self.axes}
        place = np.abs(self.momenta - axes[self.coarse_axis]).argmin()
        distances = np.abs(np.arange(len(self.momenta)) - place)
        axes[self.coarse_axis] = self.momenta[(distances > 0) & (distances < _COARSE)]
        axes["lr"] = axes["lr"] * 10 ** (np.arange(-2, 3) / self.per_decade)
        return self.cells(**axes)

    def closer_rates(self, ranked: pd.DataFrame, zoom: int) -> pd.DataFrame:
        """Rates near the best one for each value of the other settings, since the best rate moves
        with the momentum."""
        others = [name for name in self.axes if name != "lr"]
        leaders = ranked.drop_duplicates(others).head(_LEADERS) if others else ranked.head(1)
        places = np.r_[1 - _ZOOM : 0, 1:_ZOOM]
        factors = 10 ** (places / (self.per_decade * _ZOOM**zoom))
        cells = leaders.loc[leaders.index.repeat(len(factors))]
        return cells.assign(lr=cells["lr"] * np.tile(factors, len(leaders)))


def _highest_likely_rate(problem: Quadratic, optimizer: Optimizer) -> float:
    if isinstance(optimizer, SGD):  # the edge of stability
        sharpest = problem.curvature.max() ** (1 - optimizer.preconditioner)
        top = 4 / (sharpest + optimizer.weight_decay) / max(1 - optimizer.dampening, 1e-3)
    else:  # a step that overshoots the optimum, or SGD's edge if the rule may be like SGD
        top = 4 * np.abs(problem.start).max()
        if "eps" not in optimizer.arguments:
            top = max(top, 4 / problem.curvature.max())
    return float(min(max(top, RATE.low * 10 ** (_DECADES + 1)), RATE.high / 10))
