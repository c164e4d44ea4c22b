"""A noisy quadratic with a power-law spectrum, run on an optimizer's pace.

The loss is `floor + size·(U + head_start)^−exponent + Σ weight_j·v_j`. Each `v_j` is the noise in
the directions of one curvature. It relaxes toward `(rate / batch size)^power`.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastequiv.checks import Floats
from fastequiv.predictors.fit.pace import Pace, recurrence

# Per unit of the logs' clock. A flatter direction's noise cannot be told from the mean part.
RELAXATIONS = np.geomspace(3, 1e4, 12)
_FARTHEST = 1e15  # keeps every product finite


class Shape(NamedTuple):
    """The parameters in which the loss is not linear."""

    log_exponent: float
    head_start: float
    power: float
    log_square: float  # of a weight at the start, for the angular clock
    batch_power: float  # an adaptive optimizer's progress grows with this power of the batch size
    log_grad: float  # which converts an adaptive optimizer's moves into SGD's

    def moves(self, pace: Pace, batch: float) -> Floats:
        if not pace.normalised:
            return pace.moves
        factor = math.pow(batch, self.batch_power) / math.exp(self.log_grad)
        return pace.angular_moves(math.exp(self.log_square)) * factor

    def lost_to_growth(self, pace: Pace, rise: float) -> float:
        """The logarithm of the factor by which the clock gains less than the rate's rise."""
        faster = replace(pace, moves=rise * pace.moves)
        before, after = (max(float(self.moves(one, 1).sum()), 1e-100) for one in (pace, faster))
        return math.log(max(rise * before / after, 1e-100))

    def mean_part(self, clock: Floats) -> Floats:
        """It is 1 where the logs end."""
        logarithm: Floats = np.log((clock + self.head_start) / (1 + self.head_start))
        return np.exp(np.minimum(-math.exp(self.log_exponent) * logarithm, 200))


@dataclass(frozen=True)
class Course:
    """A run in the model, at its knots. The units make the logs' clock and mean rate 1."""

    knots: Floats
    lag: float  # in steps
    clock: Floats
    heat: Floats  # the level that the noise relaxes toward
    noise: Floats  # a column for each curvature

    def clock_at(self, steps: Floats) -> Floats:
        behind = self.lag * -np.expm1(-steps / max(self.lag, 1e-9))
        return np.interp(steps - behind, self.knots, self.clock)

    def heat_at(self, steps: Floats) -> Floats:
        return np.interp(steps, self.knots, self.heat)

    def noise_at(self, steps: Floats) -> Floats:
        return np.stack([np.interp(steps, self.knots, one) for one in self.noise.T], axis=-1)


def course_of(pace: Pace, batch: float, shape: Shape, reach: float, length: float) -> Course:
    """For logs whose clock comes to `reach`, and which have `length` steps."""
    moves = np.minimum(shape.moves(pace, batch), _FARTHEST * reach) / reach
    rates = moves / pace.lengths
    heat = (rates * length / batch) ** shape.power
    kept = np.exp(-np.outer(moves, RELAXATIONS))
    noise = recurrence(kept, (1 - kept) * heat[:, None])
    if pace.averaged:  # an average of the weights loses the noise that is quicker than it
        noise[1:] /= 1 + np.outer(rates, RELAXATIONS) * pace.averaged / 2
    clock = np.append(0.0, np.cumsum(moves))
    return Course(pace.knots.astype(float), pace.averaged, clock, np.append(heat[0], heat), noise)
