"""Another run's loss on a fitted trend: the curve, its band, and the steps to a goal."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastequiv.checks import Floats
from fastequiv.counts import NEVER, Steps
from fastequiv.endpoints import Endpoint
from fastequiv.predictors.fit.margins import Margins
from fastequiv.predictors.fit.model import Course
from fastequiv.predictors.fit.trend import Trend

_FAR = 0.25  # the error in the clock's logarithm, for each e-fold outside the logs
_SAME_RUN = 1e-3  # the part of the loss by which two runs with the same settings differ
_MEASURED_NOISE = 0.1  # the relative error of a noise part that the logs show
# Noise that they do not show may be this part of the loss: in a long run, and in minibatches' logs.
_TUNED_NOISE, _HIDDEN_NOISE = 0.08, 0.05
_NOISE_PER_ERROR = 30.0  # otherwise the scatter is the weights' own, and so a sign of their noise


@dataclass(frozen=True)
class Outlook:
    """Its losses are above the floor that was given."""

    trend: Trend
    course: Course
    margins: Margins

    def curve(self, steps: Floats) -> Floats:
        noise = self.trend.noise_part(self.course, steps)
        return self.trend.loss(self._clock(steps), noise)

    def low(self, steps: Floats) -> Floats:
        return self._edge(steps, -1, self.margins.fewer)

    def high(self, steps: Floats) -> Floats:
        return self._edge(steps, 1, self.margins.more)

    def steps_to(self, curve: Callable[[Floats], Floats], goal: float, endpoint: Endpoint) -> Steps:
        """On one of the three curves, as far as the course goes."""
        knots = self.course.knots
        losses = curve(knots)
        losses[: losses.argmax()] = losses.max()  # before a log begins, the noise builds up
        above = np.append(True, losses > goal)
        if above.all() or (above[-1] and endpoint == "sustained"):
            return NEVER
        reached = int(above.argmin() - 1 if endpoint == "first" else np.flatnonzero(above)[-1])
        if reached == 0:
            return 0
        steps = np.unique(np.linspace(knots[reached - 1], knots[reached], 4097).round())
        return int(steps[np.argmax(curve(steps) <= goal)])

    def _clock(self, steps: Floats) -> Floats:
        return self.course.clock_at(steps) * math.exp(-self.margins.drag)

    def _edge(self, steps: Floats, side: int, margin: float) -> Floats:
        trend, clock = self.trend, self._clock(steps)
        outside = self._outside(clock)
        behind = side * np.hypot(margin, _FAR * outside)
        loss = trend.loss(clock * np.exp(-behind), trend.noise_part(self.course, steps))
        scatter = trend.bend.error_at(clock)
        error = np.hypot(np.hypot(scatter, _SAME_RUN), trend.misfit * outside)
        error = np.hypot(error, self._noise_error(steps, clock, loss, side))
        return loss * np.exp(side * error.clip(max=20))  # type: ignore[no-any-return]

    def _outside(self, clock: Floats) -> Floats:
        """How far a clock is from the logs', in e-folds. It counts more if they cover little."""
        first = float(self.trend.clock.min())
        before = np.log((first + 1e-3) / (clock + 1e-3))
        covered = -math.log(first + 1e-3)
        return np.maximum(before, np.log(clock + 1e-300)).clip(0) / np.clip(covered, 0.1, 1)  # type: ignore[no-any-return]

    def _noise_error(self, steps: Floats, clock: Floats, loss: Floats, side: int) -> Floats:
        """As a part of the loss. It grows with how much more or less noise the run makes than the
        nearest log did at the same clock."""
        trend = self.trend
        logged = [np.interp(clock, one.clock, one.heat) for one in trend.logged_courses]
        gaps = self.course.heat_at(steps) - np.array(logged)
        gap = np.take_along_axis(gaps, np.abs(gaps).argmin(axis=0)[None], axis=0)[0]
        fitted = trend.weights[2:].sum() * trend.bend.at(clock) / loss
        if trend.evidence.shows_noise:
            return _MEASURED_NOISE * fitted * np.abs(gap)  # type: ignore[no-any-return]
        # The logs may have no noise at all, or as much as their length and their scatter suggest.
        evidence = trend.evidence
        sampled = all(log.of_minibatches for log in evidence.logs)
        shown = _HIDDEN_NOISE if sampled else _NOISE_PER_ERROR * trend.bend.error_at(clock)
        most = np.hypot(_TUNED_NOISE * evidence.maturity, shown) * evidence.noisy
        logged_heat = self.course.heat_at(steps) - gap
        return np.log1p(np.where(side * gap > 0, most / (logged_heat + 0.01), fitted) * np.abs(gap))  # type: ignore[no-any-return]
