"""The model fitted to some logs: least squares for its weights, inside a search for its shape."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastequiv import threads
from fastequiv.checks import Floats
from fastequiv.predictors.fit.pace import Pace
from fastequiv.predictors.fit.power_law.bend import Bend, bend_of
from fastequiv.predictors.fit.power_law.evidence import Evidence
from fastequiv.predictors.fit.power_law.model import RELAXATIONS, Course, Shape, course_of

# What the logs leave open is taken from these. A shape's prior is normal.
_USUAL = Shape(np.log(0.5), 0.0, 0.8, np.log(0.02**2), 0.25, 0.0)
_SPREAD = Shape(1.0, 10.0, 0.1, 2.0, 0.15, 3.0)
_LOWEST = Shape(-4.0, 1e-9, 0.3, -60.0, -0.5, -300.0)
_HIGHEST = Shape(3.0, 30.0, 1.5, 60.0, 1.0, 300.0)
_SCALE = Shape(1.0, 0.05, 0.3, 1.0, 0.3, 1.0)  # a change that matters, for the search
_LEAST_MATURITY = 0.04  # which starts the weights at 0.5
_NOISE_PER_SCATTER = 3.0
_TUNED_NOISE, _TUNED_ANGLE = 0.055, 0.01  # a part of the loss, where a step turns by that angle
_LEAST_STEEPNESS = 0.03
_UNSEEN = 30.0  # how much firmer the prior on noise is if all the logs have one rate

_LEAST_MISFIT = 3e-4  # by which two runs with the same settings differ
_INDEPENDENT = 5  # errors of the model in a log, since they change slowly
_STRETCHES = 20  # of a log, over each of which scatter averages out


@dataclass(frozen=True)
class Trend:
    evidence: Evidence
    shape: Shape
    reach: float  # the furthest that a log's clock gets
    weights: Floats  # of the floor, the mean part and each curvature's noise
    curve: Floats  # the model's loss at each point
    clock: Floats
    noise: Floats  # its noise part
    errors: Floats  # the least-squares problem's, the prior on noise included

    def course(self, pace: Pace, batch_size: float | None) -> Course:
        batch = self.evidence.batch(batch_size)
        return course_of(pace, batch, self.shape, self.reach, self.evidence.length)

    def loss(self, clock: Floats, noise: Floats) -> Floats:
        """From a clock and a noise part. It follows the logs where they leave the model."""
        floor, size = self.weights[:2]
        return self.bend.applied(clock, floor + size * self.shape.mean_part(clock), noise)

    def noise_part(self, course: Course, steps: Floats) -> Floats:
        return np.interp(steps, course.knots, course.noise @ self.weights[2:])

    @cached_property
    def logged_courses(self) -> list[Course]:
        return [self.course(log.pace, log.run.batch_size) for log in self.evidence.logs]

    @cached_property
    def bend(self) -> Bend:
        return bend_of(self.evidence, self.clock, self.curve, self.noise)

    @property
    def residual(self) -> float:
        """The root mean square of the model's relative errors, weighted as in the fit."""
        return float(np.sqrt(self.evidence.weights @ self._relative_errors**2))

    @property
    def _relative_errors(self) -> Floats:
        return (self.curve - self.evidence.loss) / self.evidence.level

    @property
    def scatter(self) -> float:
        """The part of the residual that averages out."""
        return float(np.sqrt(max(self.residual**2 - self.misfit**2, 0)))

    def summary(self, offset: float) -> dict[str, float]:
        """Its parts are those where the logs' clock ends, at their mean rate."""
        return {
            "floor": float(self.weights[0]) + offset,
            "mean_part": float(self.weights[1]),
            "exponent": float(np.exp(self.shape.log_exponent)),
            "noise_part": float(self.weights[2:].sum()),
            "noise_exponent": float(self.shape.power),
        }

    @cached_property
    def misfit(self) -> float:
        """The model's relative error, without the scatter from row to row."""
        weights, errors = self.evidence.weights, self._relative_errors
        stretch = (np.cumsum(weights) * _STRETCHES * len(self.evidence.logs)).astype(np.int64)
        sizes = np.bincount(stretch, weights) + 1e-300
        return float(np.sqrt(np.sum(np.bincount(stretch, weights * errors) ** 2 / sizes)))


def fit_trend(evidence: Evidence, grad: float | None) -> Trend:
    """The logs weigh against the priors by how well the model fits them, so it fits twice."""
    usual = _USUAL._replace(
        # A short run's weights have seldom outgrown their start.
        log_square=_USUAL.log_square - 2 * np.log(max(evidence.maturity, _LEAST_MATURITY)),
        log_grad=_first_log_grad(evidence, grad),
    )
    trend = _solved(evidence, usual._replace(head_start=0.01), _LEAST_MISFIT)
    for _ in range(2):
        trend = _searched(trend, usual, max(trend.misfit, _LEAST_MISFIT))
    return trend


def _first_log_grad(evidence: Evidence, grad: float | None) -> float:
    """Among logs of both kinds, a guess that each kind got as far as the other."""
    reaches = {log.pace.normalised: log.pace.moves.sum() for log in evidence.logs}
    if grad is None and len(reaches) == 2:
        return float(np.log(reaches[True] / reaches[False]))
    return float(np.log(grad or 1.0))


def _searched(start: Trend, usual: Shape, misfit: float) -> Trend:
    from scipy.optimize import least_squares

    evidence = start.evidence
    adaptive = [log for log in evidence.logs if log.pace.normalised]
    shown = Shape(
        log_exponent=True,
        head_start=True,
        power=evidence.shows_noise,
        log_square=len(adaptive) > 1,
        batch_power=len({log.run.batch_size for log in adaptive}) > 1,
        log_grad=0 < len(adaptive) < len(evidence.logs),
    )
    free = np.array(shown, bool)

    def solved(values: Floats) -> Trend:
        shape = np.array(start.shape)
        shape[free] = values
        return _solved(evidence, Shape(*shape), misfit)

    def errors(values: Floats) -> Floats:
        threads.poll()
        trend = solved(values)
        return np.append(trend.errors, (np.array(trend.shape) - usual) / _SPREAD)

    first, lowest, highest, scale = np.array([start.shape, _LOWEST, _HIGHEST, _SCALE])[:, free]
    limits = {"ftol": 1e-3, "xtol": 1e-3, "max_nfev": 30}
    first = first.clip(lowest, highest)
    return solved(least_squares(errors, first, bounds=(lowest, highest), x_scale=scale, **limits).x)


def _solved(evidence: Evidence, shape: Shape, misfit: float) -> Trend:
    from scipy.optimize import nnls

    reach, clocks, columns = _reach(evidence, shape), [], []
    for log in evidence.logs:
        batch = evidence.batch(log.run.batch_size)
        course = course_of(log.pace, batch, shape, reach, evidence.length)
        clock = course.clock_at(log.samples)
        parts = np.ones(len(clock)), shape.mean_part(clock).mean(axis=1), course.noise_at(log.step)
        clocks.append(clock.mean(axis=1))
        columns.append(np.column_stack(parts))
    model = np.vstack(columns)
    trust = np.sqrt(evidence.weights * _INDEPENDENT) / (misfit * evidence.level)
    # Further rows pull the noise toward its usual size, spread evenly over the curvatures.
    count, firmness = len(RELAXATIONS), _firmness(evidence)
    design = np.vstack([model * trust[:, None], firmness * np.eye(count + 2)[2:]])
    usual = np.full(count, _usual_noise(evidence, shape, reach) / count)
    observed = np.append(evidence.loss * trust, firmness * usual)
    sizes = np.abs(design).max(axis=0)
    weights = nnls(design / sizes, observed, maxiter=10_000)[0] / sizes
    return Trend(
        evidence=evidence,
        shape=shape,
        reach=reach,
        weights=weights,
        curve=model @ weights,
        clock=np.concatenate(clocks),
        noise=model[:, 2:] @ weights[2:],
        errors=design @ weights - observed,
    )


def _reach(evidence: Evidence, shape: Shape) -> float:
    ends = []
    for log in evidence.logs:
        moves = shape.moves(log.pace, evidence.batch(log.run.batch_size))
        ends.append(np.interp(log.step[-1], log.pace.knots, np.append(0.0, np.cumsum(moves))))
    return max(*ends, 1e-100)


def _usual_noise(evidence: Evidence, shape: Shape, reach: float) -> float:
    """What a long run gains from a cooldown: a few parts in a hundred of its loss, and more if
    its weights turn fast. A short run is seldom tuned, and has only what its scatter suggests."""
    part = _TUNED_NOISE * evidence.maturity
    if all(log.pace.normalised for log in evidence.logs):
        angle = reach / evidence.length * np.exp(shape.log_grad - shape.log_square / 2)
        part *= min(np.sqrt(angle / _TUNED_ANGLE), 2)
    if not evidence.of_minibatches:
        part = max(part, min(_NOISE_PER_SCATTER * evidence.scatter, 0.5))
    return float(part * evidence.noisy * evidence.level.min())


def _firmness(evidence: Evidence) -> float:
    """One over the prior's standard deviation for each curvature's noise. The sum is as uncertain
    as twice the loss's fall while the steps grow by a factor of e."""
    fall = max(evidence.steepness, _LEAST_STEEPNESS) * evidence.level.min()
    firmness = float(np.sqrt(len(RELAXATIONS)) / (2 * fall))
    return firmness if evidence.shows_noise else _UNSEEN * firmness
