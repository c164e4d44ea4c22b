"""Another run's loss on a fitted trend: the curve, its band, and the steps to a goal."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastequiv.checks import Floats
from fastequiv.counts import NEVER, Steps
from fastequiv.endpoints import Endpoint
from fastequiv.predictors.fit.margins import Margins
from fastequiv.predictors.fit.power_law.model import Course
from fastequiv.predictors.fit.power_law.trend import Trend

_FAR = 0.25  # the error in the clock's logarithm, for each e-fold outside the logs
_SAME_RUN = 1e-3  # the part of the loss by which two runs with the same settings differ
_MEASURED_NOISE = 0.1  # the least relative error of a noise part that the logs show
# For each unit of misfit: the noise part's relative error, and the loss's over its steepness.
_DOUBT_PER_MISFIT, _FALLS_PER_MISFIT = 200.0, 1000.0
_FADING = 3.0  # e-folds of a log's say in the heat, for each unit of the clock past its end
_COLD = 0.1  # a heat below which cooling gains little more
# Noise that they do not show may be this part of the loss: in a long run, and in minibatches' logs.
_UNSEEN_IN_LONG_RUN, _UNSEEN_IN_MINIBATCHES = 0.03, 0.05
_NOISE_PER_ERROR = 35.0  # otherwise the scatter is the weights' own, and so a sign of their noise


@dataclass(frozen=True)
class Outlook:
    """Its losses are above the offset."""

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
        outside, gap = self._outside(clock), self._heat_gap(steps, clock)
        behind = side * np.hypot(margin, _FAR * outside)
        doubt = self._noise_doubt * trend.weights[2:].sum() * gap
        noise = np.maximum(trend.noise_part(self.course, steps) + side * doubt, 0)
        loss = trend.loss(clock * np.exp(-behind), noise)
        error = np.hypot(np.hypot(trend.bend.error_at(clock), _SAME_RUN), trend.misfit * outside)
        error = np.hypot(error, self._error_from_heat(steps, clock, gap, side))
        factor: Floats = np.exp(side * error.clip(max=20))
        return loss * factor

    def _outside(self, clock: Floats) -> Floats:
        """How far a clock is from the logs', in e-folds. It counts more if they cover little."""
        first = float(self.trend.clock.min())
        before = np.log((first + 1e-3) / (clock + 1e-3))
        covered = -math.log(first + 1e-3)
        outside: Floats = np.maximum(before, np.log(clock + 1e-300)).clip(0)
        return outside / min(max(covered, 0.1), 1)

    def _heat_gap(self, steps: Floats, clock: Floats) -> Floats:
        """How far the run's heat is from the logs' at the same clock. One that has ended fades."""
        heat, gaps, weights = self.course.heat_at(steps), [], []
        for log, course in zip(self.trend.evidence.logs, self.trend.logged_courses, strict=True):
            overshoot = np.maximum(clock.clip(max=1) - course.clock_at(log.step[-1:]), 0)
            gaps.append(np.abs(heat - np.interp(clock, course.clock, course.heat)))
            weights.append(np.exp(-_FADING * overshoot))
        return np.asarray(np.average(gaps, axis=0, weights=weights))

    @property
    def _noise_doubt(self) -> float:
        """The relative error of the noise part. Where the power law fits badly, that part may
        only stand in for the curve's shape."""
        if not self.trend.evidence.shows_noise:
            return 0.5
        doubt = min(_MEASURED_NOISE + _DOUBT_PER_MISFIT * self.trend.misfit, 1.0)
        return doubt / len(self.trend.evidence.logs)

    def _error_from_heat(self, steps: Floats, clock: Floats, gap: Floats, side: int) -> Floats:
        """In the loss's logarithm: what another rate may do that the model does not foresee."""
        evidence = self.trend.evidence
        if evidence.shows_noise:
            doubt = min(_FALLS_PER_MISFIT * self.trend.misfit, 2.0) / len(evidence.logs) ** 2
            return doubt * max(evidence.steepness, 0) * gap
        # As much of the loss may be noise as the logs' length and scatter suggest.
        from_scatter = _NOISE_PER_ERROR * self.trend.bend.error_at(clock)
        shown = _UNSEEN_IN_MINIBATCHES if evidence.of_minibatches else from_scatter
        unseen = np.hypot(_UNSEEN_IN_LONG_RUN * evidence.maturity, shown) * evidence.noisy
        first = self.trend.logged_courses[0]
        logged = np.interp(clock, first.clock, first.heat)
        change = np.log((self.course.heat_at(steps) + _COLD) / (logged + _COLD))
        gain: Floats = unseen * np.maximum(side * change, 0)
        return np.log1p(gain)
