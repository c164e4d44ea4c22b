import json

import numpy as np
import pytest

import fastequiv as fe
from fastequiv.study import batch

PROBLEM = fe.Quadratic.power_law(30)


@pytest.mark.parametrize("optimizer", [fe.SGD(), fe.Adagrad(), fe.SGD(ema=0.9)], ids=repr)
def test_the_rate_is_about_as_good_as_a_fine_scan_finds(optimizer):
    best = fe.tune(PROBLEM, optimizer, 1e-4)
    assert getattr(fe.steps_to(PROBLEM, best.optimizer, 1e-4), best.endpoint) == best.steps
    scan = fe.sweep(
        PROBLEM, optimizer, 1e-4, over={"lr": np.geomspace(0.01, 4, 400)}, max_steps=999
    )
    assert best.steps <= scan[best.endpoint].min() + 1


def test_momentum_comes_near_polyaks_optimum():
    best = fe.tune(fe.Quadratic([1e-4, 1]), fe.SGD(momentum=0.5), 1e-12)
    assert 1 - best.optimizer.momentum == pytest.approx(1 - (99 / 101) ** 2, rel=0.5)


def test_given_values_are_all_that_is_tried():
    best = fe.tune(PROBLEM, fe.Adam(), 0.01, over={"lr": [0.01, 0.1], "beta1": [0.5, 0.9]})
    assert (len(best.trials), best.steps) == (4, best.trials["first"].min())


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
