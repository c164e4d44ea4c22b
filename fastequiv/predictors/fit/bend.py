"""The logs over the model, read off against the clock.

Where no quadratic fits, as on a plateau, this is what is left of the model: another run has the
logged loss when its clock reads the same.
"""

from dataclasses import dataclass

import numpy as np

from fastequiv.checks import Floats, Integers
from fastequiv.predictors.fit.points import falling

_NARROWEST, _WIDEST = 0.1, 0.3  # a cell, in the clock's logarithm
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


def bend_of(
    clock: Floats, loss: Floats, rows: Floats, model: Floats, noise: Floats, scatter: float
) -> Bend:
    """From each point's clock, loss and rows, and the model's loss and noise part there."""
    shift = float(clock[clock > 0].min(initial=1.0))
    place = np.log(clock + shift)
    width = np.clip(2 * scatter, _NARROWEST, _WIDEST)
    cells = np.unique(np.ceil((place - place.max()) / width), return_inverse=True)[1]

    def means(values: Floats) -> Floats:
        return np.bincount(cells, values * rows) / np.bincount(cells, rows)

    cells = _pooled(means(loss - noise), np.bincount(cells, rows))[cells]
    model = model + 1e-300
    logged = np.maximum(means(loss), 1e-16 * means(model))
    error = np.sqrt(means(_variances(loss / model)) / np.bincount(cells)) * means(model) / logged
    return Bend(shift, means(place), np.log(logged / means(model)), error.clip(max=1.0))


def _pooled(losses: Floats, rows: Floats) -> Integers:
    """New numbers for the cells, which join those whose order scatter has upset. A rise after the
    lowest one may be real, as when a network overfits."""
    lowest = int(losses.argmin()) + 1
    smooth = np.append(falling(losses[:lowest], rows[:lowest]), losses[lowest:])
    return np.append(0, np.cumsum(np.diff(smooth) != 0))


def _variances(ratios: Floats) -> Floats:
    if len(ratios) < 3:
        return np.zeros(len(ratios))
    squares = np.pad(np.diff(ratios, 2) ** 2 / 6, 1 + _NEIGHBOURS // 2, "symmetric")
    return np.convolve(squares, np.ones(_NEIGHBOURS) / _NEIGHBOURS, "valid")
