"""The logs over the model, read off against the clock.

Where no quadratic fits, as on a plateau, this is what is left of the model: another run has the
logged loss when its clock reads the same.
"""

from dataclasses import dataclass

import numpy as np

from fastequiv.checks import Floats
from fastequiv.predictors.fit.power_law.evidence import Evidence
from fastequiv.predictors.fit.smoothing import cells_of, means

_NARROWEST = 0.1  # a cell, in the clock's logarithm
_NEIGHBOURS = 15  # points over which the scatter is taken to be even


@dataclass(frozen=True)
class Bend:
    """Beyond the logs it keeps its last value."""

    shift: float  # keeps the logarithm of a clock at 0 finite
    places: Floats
    log_ratio: Floats
    error: Floats  # the standard error of each
    mean_part: Floats  # the logs' own, with the floor
    highest: float  # the most that it can be before the first place

    def applied(self, clock: Floats, mean_part: Floats, noise: Floats) -> Floats:
        """The loss, from the model's two parts. Between two places the mean part stays between the
        logs' own, however steep the model is there."""
        place = np.log(clock + self.shift)
        ratio: Floats = np.exp(np.interp(place, self.places, self.log_ratio))
        known, gap = self.mean_part, np.searchsorted(self.places, place)
        least = np.concatenate([[0], np.minimum(known[:-1], known[1:]), [0]])
        most = np.concatenate([[self.highest], np.maximum(known[:-1], known[1:]), [np.inf]])
        bent: Floats = (mean_part * ratio).clip(least[gap], most[gap])
        return bent + noise * ratio

    def error_at(self, clock: Floats) -> Floats:
        return np.interp(np.log(clock + self.shift), self.places, self.error)


def bend_of(evidence: Evidence, clock: Floats, model: Floats, noise: Floats) -> Bend:
    """From the model's clock, loss and noise part at each point of the logs."""
    loss, rows = evidence.loss, np.concatenate([log.rows for log in evidence.logs])
    shift = float(clock[clock > 0].min(initial=1.0))
    place, model = np.log(clock + shift), model + 1e-100
    cells = cells_of(place, loss - noise, rows, evidence.scatter, _NARROWEST)
    ratio = (means(cells, loss, rows) / means(cells, model, rows)).clip(1e-16, 1e16)
    ends = np.cumsum([len(log.loss) for log in evidence.logs])[:-1]
    by_log = np.split((loss / model).clip(-1e16, 1e16), ends)
    variance = means(cells, np.concatenate([_variances(one) for one in by_log]), rows)
    error = (np.sqrt(variance / np.bincount(cells)) / ratio).clip(max=1.0)
    mean_part = ratio * means(cells, model - noise, rows)
    highest = float(loss.max()) if clock.min() == 0 else np.inf
    return Bend(shift, means(cells, place, rows), np.log(ratio), error, mean_part, highest)


def _variances(ratios: Floats) -> Floats:
    if len(ratios) < 3:
        return np.zeros(len(ratios))
    squares = np.pad(np.diff(ratios, 2) ** 2 / 6, 1 + _NEIGHBOURS // 2, "symmetric")
    return np.convolve(squares, np.ones(_NEIGHBOURS) / _NEIGHBOURS, "valid")
