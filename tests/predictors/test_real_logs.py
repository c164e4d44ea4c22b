"""Forecasts from logs as people have them: spiky, rounded, negative, overfitted or short."""

from functools import cache

import numpy as np
import pytest
from language_model import adamw, losses

import fastequiv as fe
from fastequiv import schedules
from fastequiv.predictors.fit.mishaps import spikes, turns_upward

SHORT = 20_000
COSINE = adamw(schedules.cosine(SHORT, 0.1, 300))
LONGER = adamw(schedules.cosine(2 * SHORT, 0.1, 300))
CROSSING = 26_000


@cache
def truth(optimizer, steps=SHORT):
    return losses(optimizer, steps)


def evaluated(every=100, scatter=5e-4, seed=0):
    curve = truth(COSINE)[::every]
    return curve + np.random.default_rng(seed).normal(0, scatter, len(curve))


def with_spike(curve, part, height, rows):
    start = round(part * (len(curve) - 1))
    return curve + np.append(
        np.zeros(start), height * np.exp(-np.arange(len(curve) - start) / rows)
    )


def check_forecast(curve, every=100, shift=0.0):
    fit = fe.fit_runs(fe.LoggedRun(curve + shift, COSINE, every=every))
    real = truth(LONGER, 2 * SHORT) + shift
    forecast = fit.predict(LONGER, target=real[CROSSING])
    assert forecast.steps == pytest.approx(CROSSING, rel=0.06)
    assert forecast.low <= CROSSING <= forecast.high
    assert fit.loss_curve(LONGER, [2 * SHORT])[0] == pytest.approx(real[-1], abs=0.02)
    return fit


@pytest.mark.parametrize(
    ("part", "height", "rows"), [(0.7, 2, 2), (0.9, 3, 0.1), (1, 1, 1), (0.75, -3, 0.01)]
)
def test_a_spike_is_left_out(part, height, rows):
    fit = check_forecast(with_spike(evaluated(), part, height, rows))
    assert fit.notes == (f"Spikes were left out, the first at step {round(part * SHORT):,}.",)


def test_a_spike_among_minibatches_is_left_out():
    check_forecast(with_spike(evaluated(1, 0.02), 0.8, 4, 100), every=1)


def test_a_spike_does_not_move_an_observed_crossing():
    calm, spiky = evaluated(1, 0.02), with_spike(evaluated(1, 0.02), 0.5, 4, 50)
    runs = (fe.LoggedRun(curve, COSINE) for curve in (calm, spiky))
    result = fe.compare_runs(*runs, target=truth(COSINE)[9000], endpoint="sustained")
    assert result.observed == pytest.approx(result.t0, rel=0.03)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("every", [1, 100, 1000])
def test_scatter_is_no_mishap(every, seed):
    run = fe.LoggedRun(evaluated(every, 0.1, seed), COSINE, every=every)
    assert not spikes(run).any()
    assert not turns_upward(run)


def test_a_lasting_rise_and_a_restart_are_no_spikes():
    assert not spikes(fe.LoggedRun(with_spike(evaluated(), 0.5, 1, 1e9), COSINE, every=100)).any()
    restarted = adamw(lambda step: 0.01 if 9000 <= step < 10_000 else 1.0)
    curve = with_spike(evaluated(), 0.505, 1, 2)
    assert not spikes(fe.LoggedRun(curve, restarted, every=100)).any()


@pytest.mark.parametrize(("every", "decimals"), [(100, 12), (1, 2), (100, 3)])
def test_a_log_without_visible_scatter_still_has_noise(every, decimals):
    check_forecast(evaluated(every, 0).round(decimals), every)


def test_four_rows_do_not_show_the_noise():
    steps = np.arange(5000, SHORT + 1, 5000)
    fit = fe.fit_runs(fe.LoggedRun(truth(COSINE)[steps], COSINE, steps))
    forecast = fit.predict(LONGER, target=truth(LONGER, 2 * SHORT)[CROSSING])
    assert forecast.low <= CROSSING <= forecast.high


@pytest.mark.parametrize("shift", [-3.05, -5, -50])
def test_negative_losses_need_a_floor_only_for_q(shift):
    fit = check_forecast(evaluated(), shift=shift)
    assert "give floor" in fit.predict(LONGER, q=0.5).refusal
    ax = fe.plots.fitted_curve(fit, fit.predict(LONGER))
    low, high = ax.get_ylim()
    assert ax.get_ylabel() == "loss"
    assert low < truth(COSINE)[-1] + shift < high


def test_a_loss_that_turns_upward_has_no_upper_end():
    curve = [0.6, 0.47, 0.42, 0.40, 0.41, 0.42, 0.36, 0.37, 0.385, 0.39, 0.40, 0.41]
    fit = fe.fit_runs(fe.LoggedRun(curve, fe.Adam(), every=500))
    assert np.isinf(fit.loss_range(fe.Adam(), [2000, 20_000])[1]).tolist() == [False, True]
    forecast = fit.predict(fe.Adam(), target=0.43)
    assert (forecast.high, "overfits" in forecast.notes[0]) == (fe.NEVER, True)
    assert fit.predict(fe.Adam(), target=0.5, endpoint="first").high < 2000
    assert "turns upward" in fit.predict(fe.Adam(), target=0.35).refusal


def quadratic(size=1.0):
    curvature = np.geomspace(1e-3, 1, 40)
    start = size * np.random.default_rng(0).normal(size=40)
    return fe.Quadratic(curvature, start, noise=0.05 * curvature)


def asked(problem, logged, steps, other, sizes=(None, None)):
    """The forecast of the steps to the log's loss a quarter of the way, and the true count."""
    curve = fe.loss_curve(problem, logged, steps, batch_size=sizes[0])
    fit = fe.fit_runs(fe.LoggedRun(curve[::10], logged, every=10, batch_size=sizes[0]))
    real = fe.loss_curve(problem, other, steps, batch_size=sizes[1])
    goal = curve[steps // 4]
    forecast = fit.predict(other, target=goal, endpoint="first", batch_size=sizes[1])
    return forecast, int(np.argmax(real <= goal))


def test_a_power_law_that_fits_badly_makes_no_dip_between_the_first_rows():
    forecast, true = asked(quadratic(), fe.Lion(lr=1e-3), 2000, fe.Lion(lr=5e-4), (8, 8))
    assert forecast.steps == pytest.approx(true, rel=0.03)


@pytest.mark.parametrize("lr", [5e-4, 2e-3])
def test_the_range_allows_that_the_weights_size_does_not_matter(lr):
    forecast, true = asked(quadratic(20), fe.Adam(1e-3), 30_000, fe.Adam(lr))
    assert forecast.low <= true <= forecast.high


def test_two_logs_at_one_rate_do_not_show_that_it_does():
    problem, logged = quadratic(20), (fe.Adam(1e-3), fe.Adam(1e-3, schedule=COSINE.schedule))
    curves = [fe.loss_curve(problem, one, 30_000)[::50] for one in logged]
    fit = fe.fit_runs(fe.LoggedRun(*pair, every=50) for pair in zip(curves, logged, strict=True))
    forecast = fit.predict(fe.Adam(2e-3), target=curves[0][300], endpoint="first")
    true = fe.steps_to(problem, fe.Adam(2e-3), curves[0][300]).first
    assert forecast.low <= true <= forecast.high


def test_the_range_allows_that_a_larger_batch_gains_nothing():
    forecast, true = asked(quadratic(), fe.Adam(4e-3), 2000, fe.Adam(4e-3), (8, 32))
    assert forecast.low <= true <= forecast.high


def test_a_batch_size_says_that_a_smooth_log_has_noise():
    other = fe.SGD(0.2, schedule=schedules.cosine(2000))
    forecast, true = asked(quadratic(), fe.SGD(0.2), 2000, other, (8, 8))
    assert forecast.low <= true <= forecast.high
