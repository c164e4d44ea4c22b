"""Fits to logs whose swings outlast any grid of curvatures."""

import numpy as np
import pytest

import fastequiv as fe
from fastequiv.predictors.response import (
    blurred_swing,
    error_after,
    mean_swinging_loss,
    slope_at_angle,
    swing_angle,
)

PLAIN = fe.SGD(lr=0.1)
REFERENCES = [
    fe.SGD(0.1, 0.98),
    fe.SGD(0.1, 0.999),
    fe.SGD(0.1, 0.9999),
    fe.SGD(0.1, 0.98, nesterov=True),
    fe.SGD(0.1, 0.99, dampening=0.5),
]


def forecast_and_truth(problem, reference, every=1, noise=0.0):
    steps = np.arange(0, round(20 / (1 - reference.momentum)), every)
    losses = fe.loss_curve(problem, reference, steps)
    losses *= np.random.default_rng(0).normal(1, noise, len(losses))
    forecast = fe.fit_loss_curve(losses, reference, every=every).predict(PLAIN, target=0.1)
    assert forecast.refusal is None
    return forecast, fe.steps_to(problem, PLAIN, 0.1).sustained


@pytest.mark.parametrize("reference", REFERENCES, ids=repr)
@pytest.mark.parametrize("curvature", [[0.0037], [0.0123, 0.71]])
def test_lone_directions_are_found(reference, curvature):
    forecast, truth = forecast_and_truth(fe.Quadratic.from_shares(curvature, 1), reference)
    assert forecast.steps == pytest.approx(truth, rel=0.01)


@pytest.mark.parametrize("momentum", [0.99, 0.999])
@pytest.mark.parametrize(("every", "noise"), [(1, 0), (1, 0.03), (10, 0), (100, 0.03)])
def test_the_range_holds_the_truth_among_many_directions(momentum, every, noise):
    problem = fe.Quadratic.from_shares(np.geomspace(1e-3, 4, 30), 1)
    forecast, truth = forecast_and_truth(problem, fe.SGD(0.1, momentum), every, noise)
    assert forecast.low <= truth <= forecast.high


def test_swings_faster_than_the_logging_are_not_taken_for_slow_ones():
    forecast, truth = forecast_and_truth(fe.Quadratic(1.1), fe.SGD(0.1, 0.99), every=10)
    assert forecast.low <= truth <= forecast.high


def test_a_direction_near_the_edge_of_stability_is_found():
    problem, gentle = fe.Quadratic.from_shares([0.05, 31], 1), fe.SGD(0.03, 0.5)
    reference = fe.SGD(0.1, 0.99)
    fit = fe.fit_loss_curve(fe.loss_curve(problem, reference, 1000), reference)
    truth = fe.steps_to(problem, gentle, 0.05).sustained
    assert fit.predict(gentle, target=0.05).steps == pytest.approx(truth, rel=0.01)


@pytest.mark.parametrize("momentum", [0.99, 0.999])
def test_a_drop_in_the_rate_gives_no_problem(momentum):
    steps = np.arange(round(50 / (1 - momentum)))
    losses = np.exp(-steps / len(steps)) * np.where(steps < len(steps) / 2, 1, 0.5)
    fit = fe.fit_loss_curve(losses, fe.SGD(0.1, momentum))
    with pytest.raises(fe.InputError, match="not that of"):
        _ = fit.problem


@pytest.mark.parametrize("reference", REFERENCES, ids=repr)
def test_angles_and_slopes_are_inverses(reference):
    angle = np.array([0.003, 0.1, 1.5])
    np.testing.assert_allclose(swing_angle(reference, slope_at_angle(reference, angle)), angle)


def test_a_band_has_the_mean_and_variance_of_its_directions():
    sgd, angle, blur, step = fe.SGD(0.1, 0.999), np.array([0.3]), np.array([0.002]), 1500.0
    drawn = slope_at_angle(sgd, np.random.default_rng(0).normal(angle, blur, 10**5))
    losses = error_after(sgd, drawn, step) ** 2
    band = sgd, slope_at_angle(sgd, angle), step, 1, 1, blur
    assert mean_swinging_loss(*band) == pytest.approx(losses.mean(), rel=0.02)
    assert blurred_swing(*band) == pytest.approx(losses.var(), rel=0.02)
