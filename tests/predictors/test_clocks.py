import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastequiv as fe
from fastequiv import SGD, Quadratic, kernels
from fastequiv.optimizers import OptimizerColumns
from fastequiv.predictors import PREDICTORS, Questions

from torch_cases import CASES

PLAIN, HEAVY = SGD(0.1), SGD(0.1, 0.9)


def by_definition(optimizer, gradient, steps, factors=None):
    """U after each step, a column for each gradient."""
    gradient = np.atleast_1d(np.array(gradient, float))
    state, times = kernels.init(optimizer, np.zeros(len(gradient))), [0 * gradient]
    for t in range(steps):
        kernels.update(state, gradient, 1.0 if factors is None else factors[t])
        times.append(-state.x / gradient)
    return np.array(times)


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.parametrize("schedule", [None, fe.schedules.cosine(900, 0.1, warmup=30)], ids=str)
def test_clocks_follow_their_definition(case, schedule):
    optimizer = getattr(fe, case[0])(**case[1])
    steps, sizes = [0, 1, 2, 31, 32, 33, 100, 1000], np.geomspace(1e-2, 30, 300)
    expected = by_definition(optimizer, sizes, 1000, schedule and schedule.factors(0, 1000))
    found = fe.equivalent_time(optimizer.replace(schedule=schedule), steps, grad=sizes)
    np.testing.assert_allclose(found, expected[steps], rtol=1e-10)


def test_long_sums_against_adding_every_term():
    t = np.arange(1.0, 3_000_001)
    adagrad = math.fsum(0.1 / (np.sqrt(2 + t * 0.09) + 1e-10))
    rmsprop = math.fsum(0.1 / (0.3 * np.sqrt(-np.expm1(t * np.log(0.99999))) + 1e-8))
    optimizers = fe.Adagrad(0.1, initial_accumulator_value=2), fe.RMSprop(0.1, alpha=0.99999)
    found = [fe.equivalent_time(optimizer, len(t), grad=0.3) for optimizer in optimizers]
    assert found == pytest.approx([adagrad, rmsprop], rel=1e-14)


def test_a_clock_keeps_its_digits_near_momentum_one():
    assert fe.equivalent_time(SGD(1, 1 - 1e-12), 2) == pytest.approx(3 - 1e-12, rel=1e-15)


@pytest.mark.parametrize(
    ("t0", "reference", "optimizer", "method", "expected"),
    [
        (100, PLAIN, SGD(0.1, 0.99), "steady", 1),
        (19560, PLAIN, HEAVY, "startup", 1965),
        (3466, PLAIN, HEAVY, "startup", 356),
        (0, PLAIN, HEAVY, "startup", 0),
        (10**15, PLAIN, HEAVY, "startup", 10**14 + 9),
        (10**15 + 1, PLAIN, HEAVY, "steady", 10**14 + 1),
        (10**15, HEAVY, PLAIN, "startup", 10**16 - 89),  # 0.9^t is tiny, but it is not zero
        (10**15, HEAVY, HEAVY, "startup", 10**15),
        (10**18, SGD(1), SGD(0.001), "startup", 10**21),
        (10**15, SGD(0.3), SGD(0.1), "startup", 3 * 10**15),
        (1000, PLAIN, SGD(0.1, weight_decay=0.01), "startup", fe.NEVER),
        (1000, PLAIN, SGD(0.1, 0.9, weight_decay=0.1), "startup", fe.NEVER),
        (1000, PLAIN, SGD(0.1, weight_decay=0.01), "steady", None),
        (2000, PLAIN, SGD(0.1, weight_decay=0.005, schedule=[1]), "startup", fe.NEVER),
        (101, PLAIN, SGD(0.1, schedule=lambda k: 0.99**k), "startup", None),
        (
            200,
            PLAIN,
            SGD(0.1, schedule=lambda k: 1.0 * (not 100 <= k < 600_000)),
            "startup",
            600_100,
        ),
        (10**15, PLAIN, SGD(0.1, schedule=fe.schedules.warmup(21)), "startup", 10**15 + 10),
        (10**15, SGD(0.1, schedule=fe.schedules.warmup(21)), PLAIN, "startup", 10**15 - 10),
        (10**6, SGD(0.1, schedule=fe.schedules.cosine(1001)), PLAIN, "startup", 501),
        (501, PLAIN, SGD(0.1, schedule=fe.schedules.cosine(1001)), "startup", 1001),
        (100, PLAIN, SGD(0.1, schedule=fe.schedules.warmup(21)), "steady", 110),
        (100, PLAIN, SGD(0.1, schedule=fe.schedules.linear(150)), "startup", fe.NEVER),
    ],
)
def test_known_predictions(t0, reference, optimizer, method, expected):
    assert fe.predict_steps(t0, reference, optimizer, method) == expected


def exact_times(sgd):
    lr, mu, dampening = (Fraction(str(value)) for value in (sgd.lr, sgd.momentum, sgd.dampening))
    time, buffer = Fraction(0), None
    while True:
        yield time
        buffer = 1 if buffer is None or not mu else mu * buffer + 1 - dampening
        time += lr * (1 + mu * buffer if sgd.nesterov else buffer)


@st.composite
def typed_sgd(draw):
    lr = draw(st.sampled_from([0.1, 0.2, 0.3, 0.07, 1]))
    mu = draw(st.sampled_from([0, 0.1, 0.5, 0.8, 0.9, 0.95, 0.99]))
    extra = draw(st.sampled_from([{}, {}, {"nesterov": mu > 0}, {"dampening": 0.5}]))
    return SGD(lr, mu, **extra)


@given(st.integers(1, 60), typed_sgd(), typed_sgd())
def test_predictions_against_counting_up_in_fractions(t0, reference, optimizer):
    goal = next(itertools.islice(exact_times(reference), t0, None))
    expected = next(t for t, time in enumerate(exact_times(optimizer)) if time >= goal)
    assert fe.predict_steps(t0, reference, optimizer) == expected


@given(typed_sgd(), typed_sgd(), st.sampled_from(["steady", "startup"]))
def test_arrays_of_predictions_equal_single_ones(reference, optimizer, method):
    counts = np.array([*range(1, 40), 1000, 19560, 10**9, 10**15, 10**15 + 7])
    questions = Questions(counts, OptimizerColumns(reference), OptimizerColumns(optimizer), "first")
    expected = [fe.predict_steps(t0, reference, optimizer, method) for t0 in counts]
    assert PREDICTORS[method].predict(questions).tolist() == expected


@pytest.mark.parametrize(
    ("kind", "predicted", "observed"),
    [(fe.Adam, 70, 33), (fe.AdamW, 72, 32), (fe.RMSprop, 17, 8), (fe.Adagrad, 1244, 454)],
)
def test_adaptive_clocks_on_one_direction(kind, predicted, observed):
    result = fe.compare(Quadratic(0.001, 3), PLAIN, kind(0.1), 0.01)
    assert (result.endpoint, result.t0, result.observed) == ("first", 23025, observed)
    assert result.predicted["startup"] == predicted
    assert fe.predict_steps(23025, PLAIN, kind(0.1), grad=0.003) == predicted
    assert (result.predicted["steady"] is None) == (kind in (fe.AdamW, fe.Adagrad))


def test_adaptive_ties_are_exact():
    assert fe.predict_steps(1000, PLAIN, fe.Adam(0.1, eps=0), problem=Quadratic(0.1, 3)) == 300
    spread = Quadratic.power_law(50)
    assert fe.predict_steps(10**15, fe.Adam(0.1), fe.Adam(0.2), problem=spread) == 5 * 10**14


@pytest.mark.parametrize(
    "optimizer",
    [
        fe.Adam(0.003),
        fe.AdamW(0.01, weight_decay=0.2),
        fe.Adam(0.01, weight_decay=0.001),
        fe.RMSprop(0.002),
        fe.RMSprop(0.0003, momentum=0.9),
        fe.Adagrad(0.1),
    ],
    ids=repr,
)
def test_per_coordinate_predictions_against_counting_up(optimizer):
    rng = np.random.default_rng(1)
    x0 = np.append(rng.normal(size=499), 0)
    problem = Quadratic(10 ** rng.uniform(-3, 0, 500), x0)
    curvature, shares = problem.curvature[:-1], problem.shares[:-1]
    times = by_definition(optimizer, np.abs(problem.gradient[:-1]), 3000)
    values = (shares * np.exp(-2 * curvature * times)).sum(axis=1)
    for t0 in (1, 30, 200):
        goal = (shares * np.exp(-2 * curvature * 0.1 * t0)).sum()
        expected = np.flatnonzero(values <= goal)[0]
        assert fe.predict_steps(t0, PLAIN, optimizer, problem=problem) == expected
    plain = (shares * np.exp(-0.2 * curvature * np.arange(5000)[:, None])).sum(axis=1)
    backward = np.flatnonzero(plain <= values[100])[0]
    assert fe.predict_steps(100, optimizer, PLAIN, problem=problem) == backward


def test_decay_in_the_gradient_on_many_coordinates():
    problem, adam = Quadratic.power_law(20_000), fe.Adam(0.01, weight_decay=1e-4)
    assert fe.predict_steps(10**6, PLAIN, adam, problem=problem) == fe.NEVER
    times = by_definition(adam, problem.gradient, 300)
    values = (problem.shares * np.exp(-2 * problem.curvature * times)).sum(axis=1)
    goal = (problem.shares * np.exp(-2 * problem.curvature * 0.1 * 20_000)).sum()
    assert fe.predict_steps(20_000, PLAIN, adam, problem=problem) == np.argmax(values <= goal) > 0


def test_the_curve_does_not_underflow():
    """SGD is left with exp(-0.2 t) / 3 and Adam with exp(-0.2 t), which is 5.5 steps behind."""
    problem = Quadratic([1, 2])
    assert fe.predict_steps(10**9, PLAIN, fe.Adam(0.1, eps=0), problem=problem) == 10**9 + 6


def test_a_clock_that_falls_again_counts_its_first_crossing():
    swinging = SGD(0.1, 0.99, weight_decay=0.1)
    times = by_definition(swinging, 1, 500)[:, 0]
    assert times[-1] < 15 < times.max()
    assert fe.predict_steps(150, PLAIN, swinging) == np.flatnonzero(times >= 15)[0]


def test_verdict_bounds_are_inclusive_and_settable():
    def verdict(**bounds):
        return fe.compare(Quadratic(0.1), PLAIN, HEAVY, 0.01, **bounds).verdict["steady"]

    assert verdict() == "fails"  # 23 against 46
    assert verdict(fails=0.51) == "between"
    assert verdict(holds=0.5, fails=0.6) == "holds"
    with pytest.raises(ValueError, match="holds must be below fails"):
        verdict(holds=0.6)


def test_never_fails_and_missing_or_sensitive_endpoints_give_no_verdict():
    never = fe.compare(Quadratic(0.001, 3), PLAIN, fe.AdamW(0.1, weight_decay=1), 0.01)
    assert (never.predicted["startup"], never.verdict["startup"]) == (fe.NEVER, "fails")
    missing = fe.compare(Quadratic(1), PLAIN, SGD(5, 0.5), 0.01)
    assert missing.verdict["startup"] is missing.error["startup"] is None
    chaos = {"max_steps": 12_000, "endpoint": "sustained"}
    sensitive = fe.compare(Quadratic(0.05, 0.06), PLAIN, fe.Adam(0.1), 0.01, **chaos)
    assert sensitive.verdict["startup"] is None


def test_an_adaptive_clock_asks_for_the_gradient():
    with pytest.raises(ValueError, match="grad"):
        fe.predict_steps(10, PLAIN, fe.Adam())
