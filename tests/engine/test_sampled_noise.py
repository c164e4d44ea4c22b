"""Sampled noise answers about the expected loss."""

import gc
import tracemalloc

import numpy as np
import pytest

import fastequiv as fe
from fastequiv import SGD, Adam, Quadratic
from fastequiv.engine import noise_floor, strata

ONE = Quadratic(1.0, noise=1.0)


@fe.rule
def Momentum(x, g, v, *, lr, momentum):
    """SGD, whose expected loss is known exactly, in a form that has to be sampled."""
    v = momentum * v + g
    return -lr * v, v


def test_a_target_below_the_floor_gives_the_floor():
    result = fe.steps_to(ONE, Adam(0.03), 0.0074, batch_size=1)
    assert (result.first, result.status, result.first_interval) == (None, "never", (None, None))
    assert result.floor == pytest.approx(0.0148, rel=0.05)


@pytest.mark.parametrize("part", [0.5, 0.9])
@pytest.mark.parametrize("size", [1, 10])
def test_no_lucky_dips_below_the_floor(part, size):
    problem = Quadratic(np.geomspace(1, 0.3, size), noise=1.0)
    floor = fe.loss_floor(problem, SGD(0.01, 0.5), batch_size=1)
    sampled = Momentum(0.01, momentum=0.5)
    results = [fe.steps_to(problem, sampled, part * floor, batch_size=1, seed=s) for s in range(10)]
    assert [result.status for result in results] == ["never"] * 10
    assert [result.floor for result in results] == pytest.approx([floor] * 10, rel=0.06)


@pytest.mark.parametrize("times", [1.3, 3, 20])
def test_intervals_cover_above_the_floor(times):
    q = times * fe.loss_floor(ONE, SGD(0.01, 0.5), batch_size=1)
    exact = fe.steps_to(ONE, SGD(0.01, 0.5), q, batch_size=1).first
    sampled = Momentum(0.01, momentum=0.5)
    ends = [fe.steps_to(ONE, sampled, q, batch_size=1, seed=s).first_interval for s in range(40)]
    assert sum(low <= exact <= high for low, high in ends) >= 35


def test_a_multiplicity_is_that_many_independent_coordinates():
    for problem in (Quadratic(1, multiplicity=1000, noise=1), Quadratic(np.ones(1000), noise=1)):
        assert fe.steps_to(problem, Adam(0.03), 0.02, batch_size=1, max_steps=1500).sustained == 74


def test_the_floor_of_a_wide_spectrum():
    problem = Quadratic.power_law(1000)
    problem = problem.with_noise(problem.curvature)
    result = fe.steps_to(problem, Adam(0.01), 1e-4, batch_size=16)
    late = fe.loss_curve(problem, Adam(0.01), 10_000, batch_size=16, seed=1)[-3000:].mean()
    assert (result.status, result.floor) == ("never", pytest.approx(late, rel=0.05))


def test_a_slow_direction_is_not_taken_for_a_floor():
    problem = Quadratic.from_shares([1, 1e-4], [0.9, 0.1], noise=[0.1, 1e-6])
    exact = fe.steps_to(problem, SGD(0.05, 0.5), 0.05, batch_size=1).first
    sampled = fe.steps_to(problem, Momentum(0.05, momentum=0.5), 0.05, batch_size=1).first
    assert sampled == pytest.approx(exact, rel=0.1)


def test_averaged_sgd_has_an_exact_floor():
    averaged = SGD(0.1, 0.5, ema=0.9)
    late = fe.loss_curve(ONE, averaged, [5000], batch_size=1)[0]
    result = fe.steps_to(ONE, averaged, late / 2, batch_size=1)
    assert (result.status, result.floor) == ("never", pytest.approx(late, rel=1e-9))


SIZE = 20_000
POWER_LAW = 1 / np.arange(1.0, SIZE + 1)


def large_problem(kind):
    rng = np.random.default_rng(1)
    normal, signs = rng.normal(size=SIZE), rng.choice([-1, 1], SIZE)
    given = {
        "normal": {"x0": normal},
        "heavy-tailed": {"x0": rng.standard_cauchy(SIZE)},
        "clustered": {"x0": rng.choice([0, 1, 30], SIZE, p=[0.5, 0.499, 0.001]) * signs},
        "an optimum": {"x0": normal, "optimum": rng.normal(size=SIZE)},
        "multiplicities": {"x0": normal, "multiplicity": rng.uniform(0.2, 3, SIZE)},
        "flat noise": {"x0": normal, "noise": 1e-3},
    }[kind]
    return Quadratic(POWER_LAW, **{"noise": POWER_LAW} | given)


KINDS = ["normal", "heavy-tailed", "clustered", "an optimum", "multiplicities", "flat noise"]


@fe.rule
def Decaying(x, g, v, *, lr, momentum, decay):
    v = momentum * v + g + decay * x
    return -lr * v, v


@pytest.fixture
def coarsest_strata(monkeypatch):
    """Where the choice of members adds most to the error."""
    monkeypatch.setattr(strata.Draw, "excess", lambda self, losses: 0.0)


@pytest.mark.parametrize("kind", KINDS)
def test_intervals_from_strata_cover(kind, coarsest_strata):
    problem, sgd = large_problem(kind), SGD(0.2, 0.5, weight_decay=1e-4)
    q = fe.loss_curve(problem, sgd, [299, 300], batch_size=4).mean()
    sampled = Decaying(0.2, momentum=0.5, decay=1e-4)
    ends = [
        fe.steps_to(problem, sampled, q, batch_size=4, seed=s).first_interval for s in range(40)
    ]
    assert sum(low <= 300 <= high for low, high in ends) >= 35


@pytest.mark.parametrize("kind", KINDS)
def test_a_curve_from_strata_has_no_bias(kind, coarsest_strata):
    problem, steps = large_problem(kind), [1, 10, 50, 150]
    shared = {"schedule": fe.schedules.cosine(200), "ema": 0.8}
    exact = fe.loss_curve(problem, SGD(1, 0.5, weight_decay=1e-3, **shared), steps, batch_size=4)
    sampled = Decaying(1, momentum=0.5, decay=1e-3, **shared)
    curves = [fe.loss_curve(problem, sampled, steps, batch_size=4, seed=s) for s in range(20)]
    error = np.std(curves, axis=0, ddof=1) / np.sqrt(20)
    assert (np.abs(np.mean(curves, axis=0) - exact) < 4 * error).all()


@pytest.mark.parametrize("kind", KINDS[:3])
def test_refined_strata_cover_and_are_no_wider_than_every_coordinate(kind):
    problem, sampled = large_problem(kind), Momentum(0.05, momentum=0.5)
    q = fe.loss_curve(problem, SGD(0.05, 0.5), [99, 100], batch_size=1).mean()

    def intervals(method, seeds):
        results = (
            fe.steps_to(problem, sampled, q, batch_size=1, seed=seed, method=method)
            for seed in range(seeds)
        )
        return np.array([result.first_interval for result in results])

    ours, whole = intervals("auto", 20), intervals("step", 5)
    assert ((ours[:, 0] <= 100) & (ours[:, 1] >= 100)).sum() >= 17
    assert np.ptp(ours, axis=1).mean() <= 1.1 * np.ptp(whole, axis=1).mean() + 0.5


def test_a_flat_spectrum_ends_up_with_every_coordinate():
    problem = Quadratic(np.ones(SIZE), "normal", noise=1)
    auto, step = (
        fe.loss_curve(problem, Adam(0.01), 40, batch_size=1, method=method)
        for method in ("auto", "step")
    )
    assert np.array_equal(auto, step)


def test_one_faint_unstable_coordinate_is_not_missed():
    curvature, x0 = np.linspace(1, 1.999, SIZE), np.ones(SIZE)
    curvature[7], x0[7] = 2.2, 1e-9
    problem = Quadratic(curvature, x0, noise=1e-20)
    result = fe.steps_to(problem, Momentum(1, momentum=0), 0.5, batch_size=1, max_steps=200)
    assert result.first is not None
    assert result.sustained is None


def test_strata_give_the_floor_under_decay_toward_another_point():
    curvature = np.geomspace(0.1, 1, SIZE)
    problem = Quadratic(curvature, "normal", np.linspace(-3, 3, SIZE), noise=1e-4)
    floor = fe.loss_floor(problem, SGD(0.1, 0.5, weight_decay=0.1), batch_size=1)
    result = fe.steps_to(problem, Decaying(0.1, momentum=0.5, decay=0.1), floor / 2, batch_size=1)
    assert (result.status, result.floor_is_lower_bound) == ("never", False)
    assert result.floor == pytest.approx(floor, rel=0.02)


def test_a_floor_shows_while_most_coordinates_are_far_from_it(monkeypatch):
    monkeypatch.setattr(noise_floor, "PATIENCE", 1 << 24)
    problem, sampled = Quadratic.power_law(1000, noise=1), Momentum(0.01, momentum=0)
    result = fe.steps_to(problem, sampled, 1e-3, batch_size=1, max_steps=4000)
    assert (result.status, result.floor_is_lower_bound) == ("never", True)
    assert 1e-3 < result.floor < fe.loss_floor(problem, SGD(0.01), batch_size=1)


def test_answers_from_strata_depend_on_the_question_alone(threads):
    problem, fractions = large_problem("normal"), [0.9, 0.7, 0.5]
    together = fe.steps_to(problem, Adam(0.01), fractions, batch_size=16)
    with fe.threads.one_thread():
        alone = [
            fe.steps_to(large_problem("normal"), Adam(0.01), q, batch_size=16) for q in fractions
        ]
    assert together == alone
    assert {result.method for result in together} == {"sample"}


def test_the_limit_on_replicas_is_about_what_is_stepped():
    problem = Quadratic.power_law(300_000, noise=1e-16)
    options = {"batch_size": 1, "replicas": 1024}
    assert fe.steps_to(problem, Adam(0.1), 0.5, **options).first == 3
    with pytest.raises(ValueError, match="replicas times coordinates"):
        fe.steps_to(problem, Adam(0.1), 0.5, method="step", **options)


def test_strata_take_under_100_bytes_a_coordinate_and_go_with_their_problem():
    fe.loss_curve(ONE, Adam(), 1, batch_size=1)  # loads the kernel
    size = 10**6
    tracemalloc.start()
    try:
        problem = Quadratic.power_law(size, x0="normal")
        problem = problem.with_noise(problem.curvature)
        fe.loss_curve(problem, Adam(0.002), 40, batch_size=16)
        del problem
        gc.collect()
        left, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 100 * size
    assert left < size


def test_a_schedule_is_not_asked_about_the_steps_that_confirm_a_crossing():
    def falling(update):
        return 1 - update / 100

    curve = fe.loss_curve(ONE, Adam(0.02, schedule=falling), 60, batch_size=1)
    strict = Adam(0.02, schedule=lambda update: falling(update) if update < 60 else -1)
    assert fe.steps_to(ONE, strict, curve[59], batch_size=1, max_steps=60).horizon == 60
