"""Sampled noise answers about the expected loss."""

import numpy as np
import pytest

import fastequiv as fe
from fastequiv import SGD, Adam, Quadratic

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
