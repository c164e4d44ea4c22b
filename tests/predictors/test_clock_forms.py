"""Declared clocks against those from the definition, and arrays of them against single calls."""

import math

import mpmath
import numpy as np
import pytest

import fastequiv as fe
from fastequiv import SGD, Optimizer, Quadratic
from fastequiv.counts import decoded
from fastequiv.optimizers import OptimizerColumns
from fastequiv.predictors import PREDICTORS, OneProblem, Questions
from fastequiv.predictors.clocks.summed import ROUGH_ERROR, summation_rule
from fastequiv.predictors.search import least, least_in_brackets
from fastequiv.schedules import cosine, warmup

PLAIN, CLOCKS = SGD(0.1), ["steady", "startup"]


class Undeclared:
    startup_form, steady_form = Optimizer.startup_form, Optimizer.steady_form
    clock_ceiling = Optimizer.clock_ceiling


def undeclared(optimizer):
    return type(f"Bare{optimizer.name}", (Undeclared, type(optimizer)), {})(**optimizer.arguments)


SETTLING = [
    fe.Adam(0.01),
    fe.Adam(0.01, (0.5, 0.9), eps=0.01, amsgrad=True),
    fe.Adam(0.01, weight_decay=1e-5, decoupled_weight_decay=True),
    fe.Adam(0.01, schedule=cosine(500, 0.1)),
    fe.AdamW(0.01, weight_decay=1e-4, schedule=warmup(100)),
    fe.AdamW(0.01, weight_decay=0.1, schedule=cosine(500)),
    fe.AdamW(0.5, weight_decay=3),
    fe.RMSprop(0.01),
    fe.RMSprop(0.01, 0.9, momentum=0.9),
]


@pytest.mark.parametrize("optimizer", SETTLING, ids=repr)
def test_an_undeclared_clock_equals_the_closed_form(optimizer):
    steps, sizes = [0, 1, 50, 10**4, 10**6, 10**9, 10**15], np.geomspace(0.01, 3, 20_000)
    found = fe.equivalent_time(undeclared(optimizer), steps, sizes)
    np.testing.assert_allclose(found, fe.equivalent_time(optimizer, steps, sizes), rtol=1e-11)


@pytest.mark.parametrize("method", CLOCKS)
@pytest.mark.parametrize("optimizer", [*SETTLING, fe.Adam(0.01, weight_decay=0.001)], ids=repr)
def test_an_undeclared_clock_predicts_alike(optimizer, method):
    bare = undeclared(optimizer)
    for where in ({"grad": 0.37}, {"problem": Quadratic.power_law(300)}):
        for t0 in (7, 1000) if optimizer.decays_in_gradient else (7, 1000, 123_456_789):
            expected = fe.predict_steps(t0, PLAIN, optimizer, method, **where)
            assert fe.predict_steps(t0, PLAIN, bare, method, **where) == expected


@pytest.mark.parametrize("optimizer", [fe.Adam(0.01), fe.RMSprop(0.01)], ids=repr)
def test_an_undeclared_clock_serves_in_sweeps(optimizer):
    options = {"q": 0.01, "over": {"lr": [0.001, 0.1], "alpha": [0.02, 0.5]}, "reference": PLAIN}
    options["over"]["problem.alpha"] = options["over"].pop("alpha")
    tables = [
        fe.sweep(fe.families.two_directions, one, **options)
        for one in (optimizer, undeclared(optimizer))
    ]
    assert tables[0][CLOCKS].notna().all().all()
    assert tables[0].equals(tables[1])


def test_no_line_is_drawn_where_only_rounding_stops_the_slots():
    centered = undeclared(fe.RMSprop(0.01, centered=True))
    assert fe.predict_steps(100, PLAIN, centered, "steady", grad=0.37) is None
    stuck = undeclared(fe.Adagrad(0.1, initial_accumulator_value=1))
    assert fe.predict_steps(100, PLAIN, stuck, "steady", grad=1e-9) is None


def random_columns(kind, rng, count):
    def some(*values):
        return rng.choice(np.array(values, float), count)

    settings = {"lr": some(0.003, 0.1, 0.7), "weight_decay": some(0, 0, 0, 0.002)}
    settings |= {
        SGD: {"momentum": some(0, 0.5, 0.99), "dampening": some(0, 0.3, 1)},
        fe.Adam: {"eps": some(0, 1e-8, 0.1), "decoupled_weight_decay": some(1)},
        fe.AdamW: {"weight_decay": some(0, 0.002, 0.3, 1.7)},
        fe.RMSprop: {"alpha": some(0, 0.9, 0.9999), "momentum": some(0, 0, 0.5)},
        fe.Adagrad: {"lr_decay": some(0, 0.01), "initial_accumulator_value": some(0, 2)},
    }[kind]
    if kind in (fe.RMSprop, fe.Adagrad):
        del settings["weight_decay"]
    return OptimizerColumns(kind(), settings)


@pytest.mark.parametrize("method", CLOCKS)
@pytest.mark.parametrize("theirs", [SGD, fe.AdamW, fe.RMSprop])
@pytest.mark.parametrize("ours", [SGD, fe.Adam, fe.AdamW, fe.RMSprop, fe.Adagrad])
def test_arrays_equal_single_calls(theirs, ours, method):
    rng, count, problem = np.random.default_rng(0), 40, Quadratic([0.001, 0.02, 0.5], [5, 0, 1])
    t0 = (10 ** rng.uniform(0, 5, count)).astype(np.int64)
    sides = [random_columns(kind, rng, count) for kind in (theirs, ours)]
    found = PREDICTORS[method].predict(
        Questions(t0, *sides, "first", None, OneProblem(problem, count))
    )
    for index, code in enumerate(found):
        pair = [side.at(index) for side in sides]
        expected = fe.predict_steps(t0[index], *pair, method, problem=problem)
        assert decoded(code) == (None if expected and 2**63 < expected < fe.NEVER else expected), (
            pair
        )


@pytest.mark.parametrize("rough", [False, True])
def test_sums_against_the_zeta_function(rough):
    counts = [1, 31, 32, 33, 40, 1000, 10**7, *([] if rough else [10**15, 10**30])]
    nodes, weights = summation_rule(np.array(counts, float), rough)
    with mpmath.workdps(40):
        for power in (0.5, 1.5):
            expected = [float(mpmath.zeta(power) - mpmath.zeta(power, n + 1)) for n in counts]
            found = (nodes**-power * weights).sum(axis=1)
            np.testing.assert_allclose(found, expected, rtol=ROUGH_ERROR / 10 if rough else 3e-15)


def test_a_sum_of_equal_terms_keeps_its_ties():
    flat, adam = fe.RMSprop(0.7, alpha=0), fe.Adam(0.1)
    for t0 in np.geomspace(1, 1e12, 200).astype(int).tolist():
        assert fe.predict_steps(t0, flat, adam, grad=0.3) == 7 * t0
        assert fe.predict_steps(7 * t0, adam, flat, grad=0.3) == t0


def test_the_searches_find_the_least_integer():
    roots = np.array([0.5, 1, 2.5, 17, 1000.2, 123_456_789, 1e12 + 0.5])
    expected = np.ceil(roots).tolist()
    for shape in (np.sign, np.cbrt, lambda gap: gap**3, lambda gap: np.copysign(np.inf, gap)):
        low, high = np.zeros(len(roots)), np.full(len(roots), 1e13)
        found = least_in_brackets(lambda at, t, f=shape: f(t - roots[at]), low, high)
        assert found.tolist() == expected
        for guess in (0, 20, 10**14):
            found = [least(lambda t, f=shape, r=r: float(f(t - r)), guess) for r in roots]
            assert found == expected
    assert least(lambda t: -math.inf, 0, limit=10**30) is None
