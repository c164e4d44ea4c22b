"""The logs over the model, read off against the clock.

Where no quadratic fits, as on a plateau, this is what is left of the model: another run has the
logged loss when its clock reads the same.
"""

from dataclasses import dataclass

import numpy as np

from fastequiv.checks import Floats
from fastequiv.predictors.fit.evidence import Evidence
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

    def at(self, clock: Floats) -> Floats:
        return np.exp(np.interp(np.log(clock + self.shift), self.places, self.log_ratio))

    def error_at(self, clock: Floats) -> Floats:
        return np.interp(np.log(clock + self.shift), self.places, self.error)


def bend_of(evidence: Evidence, clock: Floats, model: Floats, noise: Floats) -> Bend:
    """From the model's clock, loss and noise part at each point of the logs."""
    loss, rows = evidence.joined("loss"), evidence.joined("rows")
    shift = float(clock[clock > 0].min(initial=1.0))
    place, model = np.log(clock + shift), model + 1e-100
    cells = cells_of(place, loss - noise, rows, evidence.scatter, _NARROWEST)
    ratio = (means(cells, loss, rows) / means(cells, model, rows)).clip(1e-16, 1e16)
    ends = np.cumsum([len(log.loss) for log in evidence.logs])[:-1]
    by_log = np.split((loss / model).clip(-1e16, 1e16), ends)
    variance = means(cells, np.concatenate([_variances(one) for one in by_log]), rows)
    error = (np.sqrt(variance / np.bincount(cells)) / ratio).clip(max=1.0)
    return Bend(shift, means(cells, place, rows), np.log(ratio), error)


def _variances(ratios: Floats) -> Floats:
    if len(ratios) < 3:
        return np.zeros(len(ratios))
    squares = np.pad(np.diff(ratios, 2) ** 2 / 6, 1 + _NEIGHBOURS // 2, "symmetric")
    return np.convolve(squares, np.ones(_NEIGHBOURS) / _NEIGHBOURS, "valid")
