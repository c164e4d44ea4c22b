"""An unmarked endpoint is the one that both exact arithmetic and torch give."""

import numpy as np
import pytest

import fastequiv as fe
from fastequiv import SGD, Adam, Quadratic, RMSprop
from fastequiv.engine import Batch, RunOptions
from fastequiv.engine.tails import only_falls

import chaotic_problems
import naive


@pytest.mark.parametrize("copies", [1, 40], ids=["lanes", "wide"])
@pytest.mark.parametrize(
    ("x0", "optimum", "optimizer", "q", "max_steps"),
    [
        (1, 0, Adam(), 1e-6, 25_000),
        (0.1, 0, Adam(0.01, (0.5, 0.999)), 0.01, 40_000),
        (0, 0.3, RMSprop(), 0.01, 3000),
        (0, 0.1, Adam(0.1, weight_decay=1e-4), 1e-3, 5000),
    ],
)
def test_a_late_burst_is_marked(x0, optimum, optimizer, q, max_steps, copies, instruction_set):
    problem = Quadratic(np.ones(copies), x0, optimum)
    result = fe.steps_to(problem, optimizer, q, max_steps=max_steps)
    assert (result.first_sensitive, result.sustained_sensitive) == (False, True)


@pytest.mark.parametrize("kind", chaotic_problems.KINDS)
def test_random_bursting_runs_against_extended_precision_and_float64(kind):
    wrong, tally = chaotic_problems.trial(1, kind, count=200, longest=8000)
    assert not wrong
    assert tally["first before any turn", "marked"] <= 1 < tally["sustained", "unmarked"] / 80


@pytest.mark.parametrize("ema", [0, 0.5])
def test_a_direction_that_underflows_can_still_diverge_later(ema):
    sgd = SGD(2.47, schedule=fe.schedules.warmup(2000), ema=ema)
    assert fe.steps_to(Quadratic([1, 0.01]), sgd, 0.01, max_steps=20_000).status == "diverged"


def test_a_run_that_keeps_crossing_has_no_verdict():
    problem, sign = Quadratic([1, 0.5], [1, 0.7137]), fe.SignDescent(0.03)
    late = fe.loss_curve(problem, sign, 2000)[-100:]
    q = (late.min() + late.max()) / 2
    horizon = 1999 + int(late[-1] < q)
    result = fe.compare(problem, SGD(0.1), sign, q, endpoint="sustained", max_steps=horizon)
    assert (result.observed, result.run.still_crossing) == (horizon, True)
    assert set(result.verdict.values()) == {None}
    assert "still crossing" in repr(result)


@pytest.mark.parametrize("method", ["step", "skip"])
def test_a_linear_run_is_marked_if_the_horizon_falls_in_a_dip(method):
    problem, heavy = Quadratic(0.5), SGD(0.1, 0.9)
    curve = naive.sgd_curve(problem, heavy, 60)
    for horizon in range(1, 61):
        result = fe.steps_to(problem, heavy, 0.01, max_steps=horizon, method=method)
        assert result.sustained == naive.endpoints(curve[: horizon + 1], 0.01)[1]
        assert result.still_crossing == (result.sustained not in (None, 44))


@pytest.mark.parametrize("nesterov", [False, True])
@pytest.mark.parametrize("momentum", [0.01, 0.5, 0.9, 0.99])
def test_a_run_that_is_said_only_to_fall_does(momentum, nesterov):
    problem = Quadratic(np.geomspace(1e-3, 1, 20))
    for lr in (1 - momentum**0.5) ** 2 * np.array([0.3, 0.999, 1.001]):
        sgd = SGD(lr, momentum, nesterov=nesterov)
        falls = only_falls(Batch.of(problem, sgd, RunOptions(), np.array([0.5])))
        assert falls == (lr < (1 - momentum**0.5) ** 2)
        assert not falls or (np.diff(naive.sgd_curve(Quadratic(1), sgd, 3000)) <= 0).all()
