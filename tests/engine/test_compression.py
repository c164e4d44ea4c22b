"""A few nodes give what stepping every coordinate gives."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import fastequiv as fe
from fastequiv import schedules
from fastequiv.engine import stepping

from compressed_problems import curve_error, eager, trial

SIZE, STEPS = 40_000, 30_000
CURVATURE, START = 1 / np.arange(1, SIZE + 1), np.random.default_rng(0).normal(size=SIZE)
PROBLEM = fe.Quadratic(CURVATURE, START, noise=CURVATURE)
COSINE = schedules.cosine(STEPS, final=0.1, warmup=500)


@pytest.fixture
def work(monkeypatch):
    """Counts the coordinate-steps that are taken."""
    total, rounds = [0], stepping.rounds

    def counted(schedule, width, *rest, **named):
        for one in rounds(schedule, width, *rest, **named):
            total[0] += width * one[2]
            yield one

    monkeypatch.setattr(stepping, "rounds", counted)
    return total


@given(st.integers(0, 10**6))
@example(7452)  # only coordinates that start near the optimum swing
@example(9051)  # a moving average hides that the iterates have arrived
@example(10783)  # nodes burst after they underflow
@settings(max_examples=120)
def test_hard_problems_against_stepping(seed):
    with eager():
        assert trial(seed)[0] == []


@given(st.integers(0, 10**6))
@settings(max_examples=40)
def test_curves_of_hard_problems_until_chaos(seed):
    with eager():
        assert curve_error(seed) < 1e-8


@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        (fe.Adam(1e-4), {}),
        (fe.AdamW(2e-4, schedule=COSINE), {}),
        (fe.RMSprop(1e-4), {}),
        (fe.Adagrad(0.01), {}),
        (fe.Adam(1e-4, ema=0.99), {}),
        (fe.SignDescent(1e-4), {}),
        (fe.SGD(0.5, 0.9, schedule=schedules.cosine(STEPS)), {}),
        (fe.SGD(0.2, 0.9, ema=0.99), {}),
        (fe.SGD(0.2, 0.9, ema=0.99), {"batch_size": 100}),
    ],
    ids=str,
)
def test_every_kind_compresses_by_default(optimizer, options):
    found, stepped = (
        fe.steps_to(PROBLEM, optimizer, 0.05, max_steps=STEPS, method=method, **options)
        for method in ("auto", "step")
    )
    assert (found.method, stepped.method) == ("compress", "step")
    assert (found.first, found.sustained) == (stepped.first, stepped.sustained)
    assert found.sustained > 1000


@pytest.mark.parametrize("optimum", [-START, 0.5, START[::-1]], ids=["x0=0", "constant", "random"])
def test_decay_toward_another_point(optimum):
    problem = fe.Quadratic(CURVATURE, START + optimum, optimum)
    for optimizer in (fe.AdamW(2e-4), fe.SGD(0.5, 0.9, weight_decay=1e-5, ema=0.9)):
        found, stepped = (
            fe.steps_to(problem, optimizer, 0.1, max_steps=STEPS, method=method)
            for method in ("auto", "step")
        )
        assert (found.first, found.sustained) == (stepped.first, stepped.sustained)
        assert found.first > 1000


def test_a_margin_that_no_nodes_can_resolve_is_stepped():
    adam = fe.Adam(2e-4)
    curve = fe.loss_curve(PROBLEM, adam, 9000, method="step")
    for side, expected in ((1, 8000), (-1, 8001)):
        result = fe.steps_to(PROBLEM, adam, curve[8000] * (1 + side * 1e-11), max_steps=STEPS)
        assert result.first == expected or result.first_sensitive


def test_a_short_run_is_stepped():
    assert fe.steps_to(PROBLEM, fe.Adam(0.1), 0.1).method == "step"


def test_a_compressed_run_is_followed_past_the_cap_on_stepping():
    problem = fe.Quadratic(np.ones(10**6), np.resize([1.0, -2.0], 10**6))
    found = fe.steps_to(problem, fe.Adam(1e-5), 0.01)
    assert found.first == fe.steps_to(fe.Quadratic(1, [1, -2]), fe.Adam(1e-5), 0.01).first > 10**5


def test_an_answer_depends_on_no_other_question(threads):
    rates, fractions = [1e-4, 3e-4, 1e-3], [0.3, 0.02]
    table = fe.sweep(PROBLEM, fe.Adam(), over={"lr": rates, "q": fractions}, max_steps=STEPS)
    for row in table.itertuples():
        single = fe.steps_to(PROBLEM, fe.Adam(row.lr), row.q, max_steps=STEPS)
        assert (single.sustained, single.sensitive) == (row.sustained, row.sensitive)
        assert single.method == row.method == "compress"


def test_a_late_divergence_and_a_floor_are_those_of_stepping():
    rising = fe.SGD(2.2, schedule=schedules.warmup(20_000), ema=0.5)
    ending = fe.Adam(1e-5, schedule=schedules.linear(20_000))
    averaged = fe.SGD(0.2, 0.9, ema=0.9)
    for optimizer, options in ((rising, {}), (ending, {}), (averaged, {"batch_size": 1})):
        found, stepped = (
            fe.steps_to(PROBLEM, optimizer, 0.01, max_steps=STEPS, method=method, **options)
            for method in ("auto", "step")
        )
        assert found.status == stepped.status != "reached"
        assert (found.floor or 0) == pytest.approx(stepped.floor or 0, rel=1e-5)


@pytest.mark.parametrize("steps", [40_000, [0, 7, 40_000, 12_345, 30_000]], ids=["all", "chosen"])
@pytest.mark.parametrize(
    "optimizer",
    [fe.Adagrad(2e-3), fe.AdamW(1e-5, schedule=COSINE), fe.SGD(0.2, 0.9, ema=0.99)],
    ids=str,
)
def test_curves_before_any_chaos(optimizer, steps, work):
    problem = fe.Quadratic(CURVATURE, np.sign(START) + START)
    with eager():
        found = fe.loss_curve(problem, optimizer, steps)
    assert work[0] < 0.5 * SIZE * 40_000
    stepped = fe.loss_curve(problem, optimizer, steps, method="step")
    np.testing.assert_allclose(found, stepped, rtol=1e-8)


def test_a_curve_that_bursts_decide_is_stepped():
    found, stepped = (
        fe.loss_curve(PROBLEM, fe.Adam(1e-3), STEPS, method=method) for method in ("auto", "step")
    )
    np.testing.assert_array_equal(found, stepped)


def test_a_schedule_is_never_asked_about_steps_past_the_horizon():
    adam = fe.Adam(2e-4, schedule=lambda update: 1 - update / 12_000)
    assert fe.steps_to(PROBLEM, adam, 0.5, max_steps=12_000).method == "compress"
