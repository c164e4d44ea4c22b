"""The study's predictors, rotated runs and adaptive clocks."""

import pytest

import fastequiv as fe
from fastequiv.study import adaptive, basis, momentum


@pytest.fixture(scope="module")
def trials():
    return [trial for trial in momentum.run_trials() if trial.grad_norm == 0.003]


def test_how_often_each_predictor_holds(trials):
    holds = {
        name: sum(trial.result.verdict[name] == "holds" for trial in trials)
        for name in trials[0].result.verdict
    }
    assert holds == {"steady": 13, "startup": 16, "curvature": 21, "fit": 28}


def test_rotation_changes_no_count(trials):
    found = [(run["t0"], run["first"], run["sustained"]) for run in momentum.run_rotated(trials)]
    assert found == [trial.condition.reference[:3] for trial in trials[:10] for _ in range(3)]


def test_adaptive_clocks_hold_early_and_never_late():
    trials = adaptive.run_trials()
    early = [t for t in trials if t.q == 0.95 and t.observed >= adaptive.LONG_ENOUGH]
    assert {(t.optimizer, t.verdict) for t in early} == {(n, "holds") for n in adaptive.NAMES}
    assert {t.verdict for t in trials if t.q <= 0.1} == {"between", "fails"}
    for trial in trials[::97]:
        problem = adaptive.problem_for(trial.directions, trial.curvature, trial.gradient)
        optimizer = getattr(fe, trial.optimizer)(lr=trial.lr)
        result = fe.compare(problem, adaptive.REFERENCE, optimizer, trial.q)
        assert (result.observed, result.predicted["startup"]) == (trial.observed, trial.predicted)


@pytest.mark.parametrize("q", [0.9, 0.5, 0.01])
def test_the_overestimate_is_that_of_sign_descent(q):
    result = fe.compare(fe.Quadratic(1.0), fe.SGD(1e-4), fe.SignDescent(lr=1e-5), q)
    ratio = result.predicted["startup"] / result.observed
    assert ratio == pytest.approx(adaptive.overestimate(q), rel=0.003)


def test_a_rotation_changes_the_count_of_adam_and_not_of_momentum():
    trials = basis.run_trials()
    assert all(trial.steps for trial in trials)
    assert len(set(basis.counts(trials, "momentum", *basis.BLOCKS))) == 1
    aligned, mixed = (basis.counts(trials, "Adam", block) for block in (1, basis.SIZE))
    assert min(mixed) > 2 * max(aligned)
