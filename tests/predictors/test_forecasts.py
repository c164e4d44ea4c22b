"""Forecasts from the logs of any optimizer, against runs that were stepped or really trained."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from language_model import adamw, logged, losses

import fastequiv as fe
from fastequiv import schedules
from fastequiv.predictors.fit.pace import pace_of, recurrence

RUNS = Path(__file__).parents[2] / "docs" / "runs"
SHORT = 20_000
CONSTANT = adamw(schedules.warmup(300))
COSINE = adamw(schedules.cosine(SHORT, 0.1, 300))
COOLDOWN = adamw(schedules.warmup_stable_decay(SHORT, 300, 4000))
PLAIN, HEAVY = fe.SGD(0.1), fe.SGD(0.1, 0.9)
STEPS = np.arange(2001)
PLATEAU = 1 / (1 + np.exp((STEPS - 800) / 150)) + 0.05


@cache
def short_runs():
    return tuple(logged(one, SHORT, seed) for seed, one in enumerate((CONSTANT, COSINE, COOLDOWN)))


@cache
def fitted(*chosen):
    return fe.fit_runs([short_runs()[index] for index in chosen or range(3)])


def first_step(curve, target):
    return int(np.argmax(curve <= target))


def test_the_recurrence_matches_a_loop():
    rng = np.random.default_rng(0)
    keep, add, value, expected = rng.random(37), rng.normal(size=37), 2.0, [2.0]
    for one, other in zip(keep, add, strict=True):
        value = one * value + other
        expected.append(value)
    np.testing.assert_allclose(recurrence(keep, add, 2.0), expected, rtol=1e-12)


@pytest.mark.parametrize("decay", [0, 0.1, 3])
def test_the_angular_clock_matches_a_loop(decay):
    optimizer = adamw(schedules.step([700, 1500], 0.3, warmup=50), 2e-3, decay)
    square, clock = 0.02**2, [0.0]
    for rate in optimizer.lr * optimizer.schedule.factors(0, 5000):
        grown = (1 - rate * decay) ** 2 * square + rate**2
        clock.append(clock[-1] + rate / np.sqrt((square + grown) / 2) * 0.02)
        square = grown
    pace = pace_of(optimizer, 3000, None)
    found = np.cumsum(pace.angular_moves(0.02**2))
    np.testing.assert_allclose(found, np.array(clock)[pace.knots[1:]], rtol=2e-3)


@pytest.mark.parametrize(
    "schedule",
    [
        schedules.cosine(50_000, 0.0, 300),
        schedules.warmup_stable_decay(50_000, 300, 20_000, shape="sqrt"),
        schedules.step([30_000], 0.3, 300),
        lambda step: min((step + 1) / 300, 1) * (1 - step / 50_001),
    ],
)
def test_three_short_runs_predict_a_long_one(schedule):
    optimizer, steps = adamw(schedule), np.arange(2000, 50_001, 500)
    truth = losses(optimizer, 50_000)
    assert np.abs(fitted().loss_curve(optimizer, steps) - truth[steps]).mean() < 0.003
    low, high = fitted().loss_range(optimizer, steps)
    assert ((low <= truth[steps]) & (truth[steps] <= high)).all()
    forecast = fitted().predict(optimizer, target=truth[33_000], endpoint="first")
    assert forecast.steps == pytest.approx(first_step(truth, truth[33_000]), rel=0.05)
    assert forecast.low <= first_step(truth, truth[33_000]) <= forecast.high


@pytest.mark.parametrize("change", [{"lr": 1e-3}, {"lr": 2.5e-4}, {"weight_decay": 0.3}])
def test_other_rates_and_decays(change):
    optimizer = COSINE.replace(**change)
    truth = losses(optimizer, SHORT)
    forecast = fitted().predict(optimizer, target=truth[12_000], endpoint="first")
    assert forecast.steps == pytest.approx(12_000, rel=0.1)
    assert forecast.low <= 12_000 <= forecast.high < fe.NEVER


def test_logs_at_two_batch_sizes_predict_a_third():
    runs = [logged(one, SHORT, 1, size) for one in (COSINE, COOLDOWN) for size in (1, 4)]
    fit, truth = fe.fit_runs(runs), losses(COSINE, SHORT, batch=2)[-1]
    at = {size: fit.loss_curve(COSINE, [SHORT], batch_size=size)[0] for size in (None, 1, 2, 4)}
    assert at[None] == at[1] > at[2] > at[4]
    assert at[2] == pytest.approx(truth, abs=0.003)


def test_one_constant_run_guesses_the_noise_and_says_so():
    truth = losses(COOLDOWN, SHORT)[-1]
    (low, high), (near_low, near_high) = (
        np.ravel(fit.loss_range(COOLDOWN, [SHORT])) for fit in (fitted(0), fitted())
    )
    assert low < truth < high
    assert high - low > 3 * (near_high - near_low)
    assert "is a guess" in str(fitted(0).rank_schedules(SHORT))
    assert "is a guess" not in str(fitted().rank_schedules(SHORT))


def test_a_cooldown_without_its_trunk():
    run = short_runs()[2]
    fit = fe.fit_runs(fe.LoggedRun(run.losses[160:], COOLDOWN, run.steps[160:]))
    truth = losses(COSINE, SHORT)
    forecast = fit.predict(COSINE, target=truth[15_000], endpoint="first")
    assert 0 < forecast.low <= 15_000 <= forecast.high


def test_the_range_widens_with_the_distance_and_then_has_no_upper_end():
    target = losses(CONSTANT, 5000)[-1]
    forecasts = [
        fitted(0).predict(CONSTANT.replace(lr=5e-4 * k), target=target) for k in (1, 1.4, 2, 4)
    ]
    widths = [one.high / one.low for one in forecasts]
    assert 1 < widths[0] < widths[1] < widths[2] < widths[3] == np.inf
    assert "stable" in forecasts[3].notes[0]
    assert fitted(0).loss_range(forecasts[3].optimizer, [100])[1] == np.inf


def test_the_count_is_where_the_curve_crosses():
    forecast = fitted().predict(COSINE, target=3.2, endpoint="first")
    before, at = fitted().loss_curve(COSINE, [forecast.steps - 1, forecast.steps])
    assert before > 3.2 >= at
    assert fitted().loss_curve(COSINE, forecast.steps)[-1] == at


def test_a_schedule_that_ends_above_the_goal():
    frozen = adamw(schedules.cosine(5000, warmup=300))
    forecast = fitted().predict(frozen, target=3.0)
    assert (forecast.steps, forecast.refusal) == (fe.NEVER, None)
    assert "ends at step 5,000" in forecast.notes[0]


def test_a_goal_far_beyond_the_logs_names_the_run_to_carry_on():
    assert "carry on the run that stopped at step 20,000" in fitted().predict(CONSTANT, 0.2).refusal


def test_the_schedule_ranked_first_is_really_best():
    ranking = fitted().rank_schedules(30_000)
    assert {"sqrt", "cosine"} < set(str(ranking).replace("(", " ").replace("'", " ").split())
    assert "warmup=300" in repr(ranking.best)
    real = [losses(adamw(one.schedule), 30_000)[-1] for one in ranking.ranked[::4]]
    assert real[0] < min(real) + 0.001 < max(real)
    assert ranking.ranked[0].loss == fitted().loss_curve(ranking.best, [30_000])[0]


def test_real_runs_of_a_small_transformer():
    optimizer = fe.AdamW(weight_decay=0.1)
    *short, long = (
        fe.LoggedRun(fe.read_loss_log(RUNS / f"{name}.csv"), optimizer)
        for name in ("constant", "cosine", "cooldown", "long")
    )
    predicted = fe.fit_runs(short).loss_curve(long.optimizer, long.steps)
    assert np.abs(predicted - long.losses)[long.steps > 2000].mean() < 0.008


@pytest.mark.parametrize("noise", [0, 0.02])
@pytest.mark.parametrize("optimizer", [fe.SGD(0.1), fe.Adam(1e-3), fe.RMSprop(1e-3)], ids=repr)
def test_on_a_plateau_it_falls_back_on_the_clock(optimizer, noise):
    fit = fe.fit_loss_curve(PLATEAU * np.random.default_rng(0).normal(1, noise, 2001), optimizer)
    faster, t0 = optimizer.replace(lr=2 * optimizer.lr), first_step(PLATEAU, 0.5)
    forecast = fit.predict(faster, target=0.5)
    assert forecast.t0 == pytest.approx(t0, rel=0.02)
    assert forecast.steps == pytest.approx(
        fe.predict_steps(t0, optimizer, faster, grad=1), rel=0.05
    )


def test_a_run_that_overfits_crosses_and_does_not_stay():
    curve = np.exp(-STEPS / 200) + (STEPS / 2500) ** 2 + 0.1
    fit = fe.fit_loss_curve(curve, fe.Adam())
    first = fit.predict(fe.Adam(), target=0.3, endpoint="first").steps
    assert first == pytest.approx(first_step(curve, 0.3), rel=0.03)
    assert fit.predict(fe.Adam(), target=0.3).steps == fe.NEVER


def test_a_run_that_failed_bounds_the_rates():
    rng = np.random.default_rng(0)
    good = fe.LoggedRun(PLATEAU * rng.normal(1, 0.02, 2001), fe.Adam(1e-3))
    bad = fe.LoggedRun([1.0, 0.9, 0.8, 3, 50, 1e4], fe.Adam(1.5e-3))
    fit = fe.fit_runs([bad, good])
    assert (fit.reference, "failed" in fit.notes[0]) == (good.optimizer, True)
    assert fit.predict(fe.Adam(1.2e-3), target=0.5).high < fe.NEVER
    assert fit.predict(fe.Adam(1.8e-3), target=0.5).steps == fe.NEVER
    assert fe.fit_runs(good).predict(fe.Adam(1.8e-3), target=0.5).high < fe.NEVER


def test_across_families_it_needs_the_gradient_or_a_log_of_each():
    sgd, adam, t0 = fe.SGD(0.1), fe.Adam(1e-3), first_step(PLATEAU, 0.5)
    blind = fe.fit_loss_curve(PLATEAU, sgd)
    assert "grad_norm and parameters" in blind.predict(adam, target=0.5).refusal
    with pytest.raises(fe.InputError, match="short run of Adam"):
        blind.loss_curve(adam, 10)
    expected = fe.predict_steps(t0, sgd, adam, grad_norm=5.0, parameters=10**6)
    told = fe.fit_runs(fe.LoggedRun(PLATEAU, sgd, grad_norm=5.0, parameters=10**6))
    assert told.predict(adam, target=0.5).steps == pytest.approx(expected, rel=0.05)
    curve = 0.1 + (1 + STEPS / 30) ** -0.6
    both = fe.fit_runs([fe.LoggedRun(curve, sgd), fe.LoggedRun(curve[::2][:300], adam)])
    assert both.predict(adam, target=curve[1600]).steps == pytest.approx(800, rel=0.1)


def test_a_norm_cannot_pass_for_a_size_per_coordinate():
    ask = lambda **given: fe.predict_steps(9000, PLAIN, fe.Adam(), **given)  # noqa: E731
    assert ask(grad_norm=1.2, parameters=1e6) == ask(grad=0.0012) != ask(grad=1.2)
    for wrong in ({"grad_norm": 1.2}, {"parameters": 10}, {"grad": 1.2, "parameters": 10}):
        with pytest.raises(fe.InputError, match="grad_norm"):
            ask(**wrong)


POWER_LAW = fe.Quadratic.power_law(200)


@pytest.mark.parametrize("momentum", [0, 0.9])
@pytest.mark.parametrize("other", [HEAVY, fe.SGD(0.4, schedule=schedules.cosine(3000, warmup=50))])
def test_a_scheduled_log_of_a_quadratic_gives_the_exact_count(momentum, other):
    reference = fe.SGD(0.3 * (1 - momentum), momentum, schedule=schedules.linear(2000, 0.1, 100))
    fit = fe.fit_loss_curve(fe.loss_curve(POWER_LAW, reference, 2000), reference)
    truth = fe.steps_to(POWER_LAW, other, 0.02, max_steps=5000).sustained
    assert fit.predict(other, 0.02).steps == pytest.approx(truth, abs=1)
    np.testing.assert_allclose(
        fit.loss_curve(other, truth), fe.loss_curve(POWER_LAW, other, truth), rtol=0.02
    )


def test_a_second_log_of_a_quadratic_keeps_the_count_exact():
    pair = fe.SGD(0.05), PLAIN
    fit = fe.fit_runs(fe.LoggedRun(fe.loss_curve(POWER_LAW, one, 2000), one) for one in pair)
    forecast = fit.predict(HEAVY, 0.05)
    assert forecast.steps == fe.steps_to(POWER_LAW, HEAVY, 0.05).sustained
    assert forecast.t0 == fe.steps_to(POWER_LAW, pair[0], 0.05).sustained


def test_the_expected_loss_of_a_noisy_quadratic():
    problem = fe.Quadratic.power_law(2000)
    problem = problem.with_noise(problem.curvature)

    def run(schedule, steps, size):
        optimizer = fe.SGD(0.3, schedule=schedule)
        curve = fe.loss_curve(problem, optimizer, steps, batch_size=size)
        return fe.LoggedRun(curve, optimizer, batch_size=size)

    fit = fe.fit_runs(
        [run(None, 1500, 512), run(schedules.cosine(1500), 1500, 512), run(None, 800, 128)]
    )
    truth = run(schedules.warmup_stable_decay(2000, 0, 500), 2000, 256)
    predicted = fit.loss_curve(truth.optimizer, [1000, 2000], batch_size=256)
    np.testing.assert_allclose(predicted, truth.losses[[1000, 2000]], rtol=0.1)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: fe.fit_runs([]), "1 to 100 runs"),
        (lambda: fe.fit_runs([PLATEAU]), "LoggedRun"),
        (lambda: fe.fit_runs(fe.LoggedRun([2, 1], PLAIN) for _ in iter(int, 1)), "1 to 100"),
        (lambda: fe.LoggedRun([2, 1], "adam"), "optimizer"),
        (lambda: fe.LoggedRun([2, 1], PLAIN, batch_size=0), "batch_size"),
        (
            lambda: fe.fit_runs([fe.LoggedRun([2, 1], PLAIN, batch_size=s) for s in (8, None)]),
            "every",
        ),
        (lambda: fitted().predict(COSINE, batch_size=64), "logged runs' batch_size"),
        (lambda: fitted().loss_curve(COSINE, 10**9), "steps"),
        (lambda: fitted().loss_curve(adamw(schedules.cosine(10**12)), [5]), "at most 30,000,000"),
        (lambda: fitted().rank_schedules(100, warmup=100), "warmup"),
        (lambda: fitted().problem, "only the log of one run of SGD"),
        (lambda: schedules.warmup_stable_decay(9, 1, 2, shape="root"), "shape"),
    ],
)
def test_bad_input_names_its_cause(make, cause):
    with pytest.raises(fe.InputError, match=cause):
        make()


def test_the_root_cooldown():
    schedule = schedules.warmup_stable_decay(10, 2, 4, final=0.2, shape="sqrt")
    falling = [0.2 + 0.8 * (1 - np.sqrt(gone / 4)) for gone in range(5)]
    np.testing.assert_allclose(schedule.factors(0, 11), [0.5, 1, 1, 1, 1, 1, *falling])
    assert schedules.parse(repr(schedule)) == schedule


any_schedule = st.sampled_from(
    [
        None,
        schedules.cosine(40, warmup=5),
        schedules.step([3], 0.0),
        [0, 0, 1],
        schedules.warmup(99),
    ]
)
any_optimizer = st.builds(
    lambda kind, lr, schedule, decay, ema, clip: kind(
        lr=lr, schedule=schedule, weight_decay=decay, ema=ema, clip_norm=clip
    ),
    st.sampled_from([fe.SGD, fe.AdamW, fe.Adam, fe.RMSprop, fe.Adagrad, fe.NAdam]),
    st.sampled_from([1e-12, 1e-3, 0.1, 50.0]),
    any_schedule,
    st.sampled_from([0, 0.1]),
    st.sampled_from([0, 0, 0.9]),
    st.sampled_from([None, None, 1.0]),
)
any_run = st.builds(
    lambda values, falling, optimizer, every, late: fe.LoggedRun(
        sorted(values, reverse=True) if falling else values,
        optimizer,
        steps=np.arange(len(values)) + late,
        every=every,
        batch_size=8,
        grad_norm=1.0,
        parameters=100,
    ),
    st.lists(st.floats(1e-3, 10) | st.floats(-1, 1e6), min_size=2, max_size=30),
    st.booleans(),
    any_optimizer,
    st.sampled_from([1, 1000]),
    st.sampled_from([0, 50]),
)


@settings(max_examples=60)
@given(st.lists(any_run, min_size=1, max_size=3), any_optimizer, st.sampled_from([None, 1, 999]))
def test_any_logs_give_a_range_around_the_count_or_a_reason(runs, optimizer, batch_size):
    if min(run.losses.max() for run in runs) <= 1e-100:
        return
    fit = fe.fit_runs(runs)
    forecast = fit.predict(optimizer, 0.5, batch_size=batch_size)
    assert forecast.refusal or forecast.low <= forecast.steps <= forecast.high
    if not fit.refusal_for(optimizer):
        steps = [0, 7, 10**5]
        low, high = fit.loss_range(optimizer, steps, batch_size=batch_size)
        curve = fit.loss_curve(optimizer, steps, batch_size=batch_size)
        assert ((low <= curve) & (curve <= high)).all()
