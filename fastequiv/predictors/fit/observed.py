"""The step at which a logged run reached a loss. A dip that only scatter makes is no crossing."""

import math
from dataclasses import dataclass

import numpy as np

from fastequiv.checks import Floats
from fastequiv.endpoints import Endpoint
from fastequiv.predictors.fit.mishaps import blew_up, spikes
from fastequiv.predictors.fit.runs import LoggedRun
from fastequiv.predictors.fit.smoothing import ROUNDING, cells_of, means, scatter

_MOST_BLOCKS = 30_000  # of rows, each far narrower than a cell


@dataclass(frozen=True)
class Observed:
    """A log without its scatter and its spikes."""

    steps: Floats
    losses: Floats
    blew_up: bool

    def steps_to(self, target: float, endpoint: Endpoint) -> int | None:
        """Between rows, the loss is taken to fall by equal ratios. None if the log does not show
        the crossing, as when it begins below the target."""
        above = self.losses > target
        if above.all() or (endpoint == "sustained" and (above[-1] or self.blew_up)):
            return None
        last_above = np.flatnonzero(above).max(initial=-1)
        row = int(above.argmin() if endpoint == "first" else last_above + 1)
        if row == 0:
            return None
        (early, late), (high, low) = self.steps[row - 1 : row + 1], self.losses[row - 1 : row + 1]
        if low > 0:
            high, low, target = np.log([high, low, target])
        gone = (high - target) / (high - low)
        return math.ceil(float(early + (late - early) * gone))


def observed(run: LoggedRun) -> Observed:
    steps, losses, roughness = run.steps.astype(float), run.losses, scatter(run.losses)
    if roughness > ROUNDING:
        kept = ~spikes(run)
        edges = np.unique(np.geomspace(1, kept.sum() + 1, _MOST_BLOCKS).round().astype(np.int64))
        rows = np.diff(edges).astype(float)
        steps, losses = (
            np.add.reduceat(one[kept], edges[:-1] - 1) / rows for one in (steps, losses)
        )
        cells = cells_of(np.log(steps + 1), losses, rows, roughness)
        steps, losses = (means(cells, values, rows) for values in (steps, losses))
    return Observed(steps, losses, blew_up(run))
