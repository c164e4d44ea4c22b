import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastequiv as fe
from fastequiv.study import batch

PROBLEM = fe.Quadratic.power_law(30)


@given(
    st.sampled_from([fe.SGD(), fe.SGD(ema=0.9), fe.Adagrad(), fe.Adam(betas=(0, 0.9), eps=0.1)]),
    st.integers(0, 1000),
    st.floats(-8, 2),
    st.floats(-3, -1),
)
@settings(max_examples=16)
def test_the_rate_is_about_as_good_as_a_dense_grid_finds(optimizer, seed, scale, log_q):
    rng, q = np.random.default_rng(seed), 10**log_q
    problem = fe.Quadratic(10 ** rng.uniform(scale - 2, scale, 8), rng.normal(size=8))
    best = fe.tune(problem, optimizer, q, max_steps=600)
    rates = {"lr": np.geomspace(1e-5, 1e11, 500)}
    grid = fe.sweep(problem, optimizer, q, over=rates, max_steps=600)
    assert fe.steps_to(problem, best.optimizer, q, max_steps=600).sustained == best.steps
    assert best.steps <= 1.1 * grid["sustained"][~grid["sensitive"]].min() + 1


@pytest.mark.parametrize(
    ("problem", "optimizer", "most"),
    [
        (fe.Quadratic.power_law(100), fe.SGD(schedule=fe.schedules.warmup(1000)), 62),
        (fe.Quadratic.from_shares([0.001, 0.01, 1], [0.5, 0.5, 0]), fe.SGD(), 12),
        (fe.Quadratic(np.geomspace(1e-7, 1e-5, 20), np.sin(range(20))), fe.Adam(eps=1e-3), 30),
    ],
)
def test_the_scan_widens_until_the_best_is_inside(problem, optimizer, most):
    best = fe.tune(problem, optimizer, 0.01)
    assert best.steps <= most
    assert best.trials["lr"].min() < best.optimizer.lr < best.trials["lr"].max() / 2


@pytest.mark.parametrize("optimizer", [fe.SGD(momentum=0.9), fe.Adam(), fe.RMSprop(momentum=0.5)])
def test_every_winner_stays_down_and_has_its_momentum_searched(optimizer):
    problem = fe.Quadratic.power_law(1000)
    best = fe.tune(problem, optimizer, 0.001)
    curve = fe.loss_curve(problem, best.optimizer, best.horizon or 10**4)
    assert best.endpoint == "sustained"
    assert len(curve) > 4 * best.steps
    assert curve[best.steps :].max() <= 0.001 < curve[best.steps - 1]
    assert best.trials[optimizer.momentum_setting].nunique() > 6


def test_a_sampled_winner_holds_on_a_far_larger_sample():
    best = fe.tune(fe.Quadratic(1, noise=1), fe.Adam(), 0.005, batch_size=1, over={"beta1": [0.9]})
    many = fe.Quadratic(np.ones(300), noise=1)
    curve = fe.loss_curve(many, best.optimizer, 4 * best.steps, batch_size=1, seed=9)
    low, high = best.interval
    assert curve[high:].max() < 0.005 * 1.03
    assert curve[low - 1] > 0.005 * 0.97
    assert "95% interval" in repr(best)


def test_a_warm_up_under_noise_costs_few_steps():
    noisy, heavy = PROBLEM.with_noise(PROBLEM.curvature), fe.SGD(momentum=0.9)
    plain, warmed = (
        fe.tune(noisy, one, 1e-3, batch_size=16)
        for one in (heavy, heavy.replace(schedule=fe.schedules.warmup(100)))
    )
    assert warmed.steps == pytest.approx(plain.steps, rel=0.05)


def test_no_optimizers():
    with pytest.raises(fe.InputError, match="at least one optimizer"):
        fe.tune_batch_sizes(PROBLEM.with_noise(1), [], [1, 2], 0.1)


def test_momentum_comes_near_polyaks_optimum():
    best = fe.tune(fe.Quadratic([1e-4, 1]), fe.SGD(momentum=0.5), 1e-12)
    assert 1 - best.optimizer.momentum == pytest.approx(1 - (99 / 101) ** 2, rel=0.5)


def test_given_values_are_all_that_is_tried():
    best = fe.tune(PROBLEM, fe.Adam(), 0.01, over={"lr": [0.01, 0.1], "beta1": [0.5, 0.9]})
    assert (len(best.trials), best.steps) == (4, best.trials["sustained"].min())


def test_an_unreachable_target():
    best = fe.tune(fe.Quadratic(1, 2, 1), fe.SGD(weight_decay=0.5), 0.01)
    assert best.optimizer is best.steps is None
    assert "none" in repr(best)


def test_the_findings_on_batch_size():
    study = batch.tuned()
    steps = study.best.pivot(index="batch_size", columns="optimizer", values="steps").astype(float)
    for name, critical in study.critical.items():
        ratios = steps[name].shift() / steps[name]
        np.testing.assert_allclose(ratios[ratios.index < critical / 4].dropna(), 2, rtol=0.11)
        assert ratios.iloc[-1] < 1.1
    assert steps["momentum"].iloc[0] == pytest.approx(steps["SGD"].iloc[0], rel=0.01)
    critical = study.critical
    assert critical["SGD"] < critical["momentum"] < critical["momentum, p = 0.5"]
    assert critical["SGD"] < critical["p = 0.5"]


@pytest.mark.parametrize("endpoint", ["first", "sustained"])
def test_skipping_hopeless_settings_changes_no_winner(endpoint):
    noisy, sizes = PROBLEM.with_noise(PROBLEM.curvature), 4.0 ** np.arange(8)
    over = {"lr": np.geomspace(1e-4, 3.9, 40), "momentum": 1 - np.geomspace(1, 1e-2, 12)}
    study = fe.tune_batch_sizes(noisy, fe.SGD(), sizes, 0.001, over=over, endpoint=endpoint)
    every = fe.sweep(noisy, fe.SGD(), 0.001, over=over | {"batch_size": sizes})
    assert study.best["steps"].tolist() == every.groupby("batch_size")[endpoint].min().tolist()


def test_the_command(cli, tmp_path):
    line = "tune --power-law 30 --noise curvature --q 0.01 --optimizer sgd --optimizer adam --json"
    status, out, _ = cli(*line.split(), "--batch-sizes", "16,256", "--plot", tmp_path / "steps.svg")
    rows = json.loads(out)["best"]
    assert (status, [row["optimizer"] for row in rows]) == (0, ["SGD", "SGD", "Adam", "Adam"])
    assert rows[0]["steps"] > rows[1]["steps"]
    assert "<svg" in (tmp_path / "steps.svg").read_text()


@pytest.mark.parametrize(("name", "values"), [("clip_norm", [0.1, 1.0]), ("ema", [0.0, 0.5])])
def test_plain_sgd_is_tuned_over_settings_that_make_it_step(name, values):
    best = fe.tune(PROBLEM, fe.SGD(), 0.01, over={name: values})
    each = [fe.tune(PROBLEM, fe.SGD(**{name: value}), 0.01).steps for value in values]
    assert best.steps == pytest.approx(min(each), abs=1)
    assert (
        fe.steps_to(PROBLEM, best.optimizer, 0.01, max_steps=best.horizon).sustained == best.steps
    )
