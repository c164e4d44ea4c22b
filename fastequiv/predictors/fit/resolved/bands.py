"""Bands of curvature, and the loss that each would put in a log's bins.

High momentum swings for longer than any grid of single curvatures can follow. The swings of a band
fade as its angles drift apart, and what a real direction in it goes on to do counts as noise.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastequiv.checks import Floats
from fastequiv.measure import trajectory
from fastequiv.optimizers import SGD
from fastequiv.predictors.fit.resolved.bins import Bins, Stretches, transient
from fastequiv.predictors.response import (
    blurred_swing,
    error_after,
    mean_swinging_loss,
    slope_at_angle,
    swing_angle,
)
from fastequiv.problems import Quadratic

BRIEF = 60  # steps, through which a fine grid of single curvatures can follow any swing
_SHARP = 0.3  # the drift in angle, over all the swings in a log, that a band can ignore
_MOST_ALIASES = 100  # a round


def losses_by_direction(optimizer: SGD, curvature: Floats, steps: Floats) -> Floats:
    """A row for each step and a column for each curvature. Curvature 0 stands for the floor."""
    if optimizer.linear:
        errors = error_after(optimizer, _slope(optimizer, curvature), steps[:, None])
    else:
        errors = _stepped_errors(optimizer, curvature, steps)
    errors = np.nan_to_num(errors, nan=1e50).clip(-1e50, 1e50)
    return errors * errors


def _stepped_errors(optimizer: SGD, curvature: Floats, steps: Floats) -> Floats:
    """Between whole steps, along a line."""
    errors, moves = np.ones((len(steps), len(curvature))), curvature > 0
    if moves.any():
        whole = np.floor(steps).clip(0)
        both = np.append(whole, np.ceil(steps).clip(0))
        points = trajectory(Quadratic(curvature[moves]), optimizer, both, measured=True)
        before, after = np.split(points.clip(-1e50, 1e50), 2)
        errors[:, moves] = before + (after - before) * (steps - whole)[:, None]
    return errors


def _slope(optimizer: SGD, curvature: Floats) -> Floats:
    slope = curvature ** (1 - optimizer.preconditioner) + optimizer.weight_decay
    return slope * (curvature > 0)


@dataclass(frozen=True)
class Bands:
    """The columns of a fit to one log."""

    bins: Bins
    reference: SGD
    curvature: Floats
    width: Floats  # in log curvature

    def __getitem__(self, chosen: np.ndarray) -> "Bands":
        return self._at(self.curvature[chosen], self.width[chosen])

    def __add__(self, other: "Bands") -> "Bands":
        return self._at(
            np.append(self.curvature, other.curvature), np.append(self.width, other.width)
        )

    def _at(self, curvature: Floats, width: Floats) -> "Bands":
        return Bands(self.bins, self.reference, curvature.ravel(), width.ravel())

    @cached_property
    def slope(self) -> Floats:
        return _slope(self.reference, self.curvature)

    @cached_property
    def angle(self) -> Floats:
        """Under a schedule the swings keep no one angle, and are stepped like the rest."""
        return swing_angle(self.reference, self.slope) * self.reference.linear

    @cached_property
    def blur(self) -> Floats:
        """The standard deviation of a band's angle; 0 if one curvature can stand for it."""
        if self.bins.end <= BRIEF:
            return np.zeros_like(self.width)
        lasting = max(min(transient(self.reference.momentum), self.bins.end), 1)
        flatter = swing_angle(self.reference, self.slope * np.exp(-self.width / 2))
        return np.maximum(np.minimum(self.angle - flatter, self.angle / 4) - _SHARP / lasting, 0)

    def split(self, ratio: int, top: float) -> "Bands":
        """Three narrower bands for each."""
        width = self.width / ratio
        curvature = self.curvature * np.exp(np.outer([0, -1, 1], width))
        return self._at(curvature.clip(max=top), np.tile(width, 3))

    def aliases(self) -> "Bands":
        """Bands that swing in step with these at the logged steps, though not between them. The
        first bands are served first."""
        every = 1 if self.bins.windows else self.bins.every
        bands = self[np.flatnonzero(self.angle)[: _MOST_ALIASES // 4 * (every > 1)]]
        period = np.pi / every
        count = _MOST_ALIASES // max(2 * len(bands.angle), 1)
        turns = period * np.unique(
            np.geomspace(1, max(every / 2, 1), count, endpoint=False).round()
        )
        turns = np.concatenate([[0], turns, -turns])[:, None]
        angle = np.abs(turns + bands.angle - period * np.round(bands.angle / period))
        curvature = slope_at_angle(self.reference, angle) - self.reference.weight_decay
        width = bands.width * bands.angle / angle.clip(1e-300)
        valid = (angle < np.pi / 2) & (curvature > 0) & (width < 1)
        return self._at(curvature[valid], width[valid])

    def losses(self) -> Floats:
        """A row for each bin and a column for each band."""
        stretches, swings = self._stretches, self.angle > 0
        columns = np.zeros((len(stretches.step), len(swings)))
        # Two points give the mean of a smooth loss to fourth order in a stretch's width.
        for points in (stretches.step - stretches.spread, stretches.step + stretches.spread):
            columns[:, ~swings] += (
                losses_by_direction(self.reference, self.curvature[~swings], points) / 2
            )
        if swings.any():
            early = self._early()
            columns[: len(early[0]), swings] = mean_swinging_loss(
                self.reference, self.slope[swings], *early, self.blur[swings]
            )
        return self._in_bins(columns)

    def hidden_swings(self, weights: Floats) -> Floats:
        """The scatter in each bin, if a band's loss were all in one direction."""
        variance = np.zeros((len(self._stretches.step), 1))
        if (used := (weights > 0) & (self.blur > 0)).any():
            each = blurred_swing(self.reference, self.slope[used], *self._early(), self.blur[used])
            variance[: len(each), 0] = each @ weights[used] ** 2
        return self._in_bins(np.sqrt(variance))[:, 0]

    @property
    def _stretches(self) -> Stretches:
        return self.bins.windows.stretches if self.bins.windows else self.bins

    def _in_bins(self, values: Floats) -> Floats:
        return self.bins.windows.means(values) if self.bins.windows else values

    def _early(self) -> tuple[Floats, Floats, Floats]:
        """The middle, rows and stride of the stretches in which swings are above rounding."""
        stretches, last = self._stretches, 3 * transient(self.reference.momentum) + 3
        early = stretches.step - 2 * stretches.spread <= last, None
        return stretches.step[early], stretches.rows[early], stretches.stride[early]
