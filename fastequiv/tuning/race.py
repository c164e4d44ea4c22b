"""Finds which settings arrive first, and runs the others only as far as it takes to beat them."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from fastequiv import threads
from fastequiv.checks import Floats, Integers
from fastequiv.counts import FOREVER
from fastequiv.endpoints import Endpoint
from fastequiv.engine import RunOptions
from fastequiv.optimizers import Optimizer

_FIRST_HORIZON = 64
_GROWTH = 3
_MEMORIES = 4


def horizon_to_trust(optimizer: Optimizer, steps: int) -> float:
    """How far the loss must stay down for `steps` to count as sustained, when no horizon is given.

    It outlasts the optimizer's averages, whose overshoots and bursts bring the loss back up. A
    rate that is still rising will end any run in time, so there the stay is shorter.
    """
    stay = steps // 4 if _is_rising(optimizer, steps) else 3 * steps
    return steps + max(stay, _MEMORIES * optimizer.memory)


def _is_rising(optimizer: Optimizer, step: int) -> bool:
    schedule = optimizer.rate_schedule
    return schedule is not None and bool(np.diff(schedule.factors(step, step + 2)) > 0)


def _longer(optimizer: Optimizer, horizon: int) -> int:
    """The next horizon for a run that is not down yet."""
    if _is_rising(optimizer, horizon):
        return horizon + horizon // 4 + 16
    schedule = optimizer.rate_schedule
    has_ended = schedule is not None and schedule.end is not None and horizon > schedule.end
    if has_ended and optimizer.linear_rule and not optimizer.ema:
        return FOREVER  # it skips ahead from here, so any horizon costs the same
    return max(_GROWTH * horizon, _FIRST_HORIZON)


class Race:
    """A longer horizon never lowers a step count, so each run so far gives a lower bound. The
    settings with the least bounds run on, until those are final."""

    def __init__(
        self,
        sweep: Callable[..., pd.DataFrame],
        optimizer: Optimizer,
        options: RunOptions,
        endpoint: Endpoint,
        size: int,
    ) -> None:
        self.sweep, self.optimizer, self.options, self.endpoint = (
            sweep,
            optimizer,
            options,
            endpoint,
        )
        self.last_horizon = options.horizon(optimizer, size)
        self.cells = pd.DataFrame()
        self.bounds = np.empty(0)  # infinite for a setting that is out
        self.horizons = np.empty(0, np.int64)
        self.is_final = np.empty(0, np.bool_)
        self._tables: list[pd.DataFrame] = []

    def enter(self, cells: pd.DataFrame, bounds: Floats | float = 0.0) -> None:
        count = len(cells)
        self.cells = pd.concat([self.cells, cells], ignore_index=True)
        self.bounds = np.r_[self.bounds, np.broadcast_to(bounds, count)]
        self.horizons = np.r_[self.horizons, np.zeros(count, np.int64)]
        self.is_final = np.r_[self.is_final, np.zeros(count, np.bool_)]

    def ranking(self) -> Integers:
        """The settings that arrived, best first."""
        arrived = np.flatnonzero(self.is_final & (self.bounds < np.inf))
        return arrived[self.bounds[arrived].argsort(kind="stable")]

    def trials(self) -> pd.DataFrame:
        """The last run of each setting that has had one."""
        table = pd.concat(self._tables)
        return table[~table.index.duplicated(keep="last")].sort_index()

    def run(self, margin: float = 1.0) -> None:
        """Until no setting is left that could come within `margin` times the best."""
        batch = 64 if self.optimizer.linear else 8
        while True:
            best = self.bounds[self.is_final].min(initial=np.inf)
            could_win = self.bounds <= margin * best
            waiting = np.flatnonzero(~self.is_final & could_win & (self.bounds < np.inf))
            if not len(waiting):
                return
            cutoff = np.sort(self.bounds[waiting])[:batch][-1]
            chosen = waiting[self.bounds[waiting] <= cutoff]
            horizons = self._next_horizons(chosen, margin * best)
            for horizon in np.unique(horizons).tolist():
                self._try(chosen[horizons == horizon], horizon, self.options.seed)
            batch += batch if self.optimizer.linear else 1
            threads.poll()

    def confirm_winner(self) -> None:
        """The best of many samples is also the luckiest, so leaders run again on another seed."""
        confirmed = set()
        while len(ranking := self.ranking()) and (leader := ranking[0]) not in confirmed:
            horizon = int(self.horizons[leader])
            if self.endpoint == "first":
                horizon = min(2 * horizon, self.last_horizon)
            self._try(ranking[:1], horizon, self.options.seed ^ 1)
            self.is_final[leader] = True
            if self.bounds[leader] > horizon:
                self.bounds[leader] = np.inf
            confirmed.add(leader)
            self.run()

    def _next_horizons(self, chosen: Integers, to_beat: float) -> Integers:
        if self.optimizer.linear:
            return np.full(len(chosen), self.last_horizon)
        done, bounds = self.horizons[chosen], self.bounds[chosen]
        known, places = np.unique(done, return_inverse=True)
        longer = np.array([_longer(self.optimizer, int(one)) for one in known], float)[places]
        longer = np.where(done < to_beat, np.minimum(longer, np.ceil(to_beat)), longer)
        is_down = (done > 0) & (bounds <= done)
        if is_down.any():
            # Rounded up to a few values, so that settings run together.
            enough = 2 ** (np.ceil(8 * np.log2(self._enough(chosen[is_down]))) / 8)
            longer[is_down] = np.minimum(_GROWTH * done[is_down], np.ceil(enough))
        return np.array(np.minimum(longer, self.last_horizon), np.int64)

    def _enough(self, chosen: Integers) -> Floats:
        """The horizons at which these settings' step counts become final, if they hold."""
        if self.endpoint == "first":
            return self.bounds[chosen]
        if self.options.max_steps is not None or self.optimizer.linear:
            return np.full(len(chosen), float(self.last_horizon))
        settings = self.cells.iloc[chosen].to_dict("records")
        enough = [
            horizon_to_trust(self.optimizer.replace(**setting), int(steps))  # type: ignore[arg-type]
            for setting, steps in zip(settings, self.bounds[chosen], strict=True)
        ]
        return np.minimum(enough, self.last_horizon)

    def _try(self, chosen: Integers, horizon: int, seed: int) -> None:
        max_steps = self.options.max_steps if self.optimizer.linear else horizon
        table = self.sweep(over=self.cells.iloc[chosen], max_steps=max_steps, seed=seed)
        self._tables.append(table.set_axis(chosen).assign(horizon=max_steps))
        steps = table[self.endpoint].to_numpy(float, na_value=np.inf)
        arrived, is_final = steps < np.inf, np.full(len(chosen), horizon == self.last_horizon)
        self.horizons[chosen] = horizon
        self.bounds[chosen] = np.where(arrived, steps, horizon + 1.0)
        is_final[arrived] |= float(horizon) >= self._enough(chosen[arrived])
        is_final |= ~arrived & table["status"].isin(["diverged", "never"]).to_numpy()
        self.is_final[chosen] = is_final
        self.bounds[chosen[is_final & (~arrived | table["sensitive"].to_numpy())]] = np.inf
