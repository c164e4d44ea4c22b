"""Far counts, "never" and no prediction, against the definition in high precision."""

import json
import math
from fractions import Fraction

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastequiv as fe
from fastequiv import SGD, Quadratic
from fastequiv.predictors.clocks.convert import Converter
from fastequiv.schedules import cosine, linear, step, warmup

PLAIN = SGD(0.1)
CHAOTIC = fe.Adam(0.019, (0.5, 0.999), weight_decay=0.29)


def precise_times(optimizer, size, steps):
    """U after each step, by torch's formulas in 60 digits."""
    with mpmath.workdps(60):
        settings = optimizer.arguments | {"betas": None, "schedule": None}
        s = {name: mpmath.mpf(repr(float(value or 0))) for name, value in settings.items()}
        schedule, size = optimizer.rate_schedule, mpmath.mpf(repr(size))
        x = m = v = mpmath.mpf(0)
        times = [x]
        for t, factor in enumerate(schedule.factors(0, steps) if schedule else [1] * steps, 1):
            lr, g = s["lr"] * factor, size
            if isinstance(optimizer, fe.AdamW):
                x *= 1 - lr * s["weight_decay"]
            else:
                g += s["weight_decay"] * x
            if isinstance(optimizer, SGD):
                m = s["momentum"] * m + (1 - s["dampening"]) * g if t > 1 and s["momentum"] else g
                x -= lr * (g + s["momentum"] * m if s["nesterov"] else m)
            elif isinstance(optimizer, fe.RMSprop):
                v = s["alpha"] * v + (1 - s["alpha"]) * g * g
                m = s["momentum"] * m + g / (mpmath.sqrt(v) + s["eps"])
                x -= lr * m
            elif isinstance(optimizer, fe.Adagrad):
                v += g * g
                x -= lr / (1 + (t - 1) * s["lr_decay"]) * g / (mpmath.sqrt(v) + s["eps"])
            else:
                b1, b2 = (mpmath.mpf(repr(beta)) for beta in optimizer.betas)
                m, v = b1 * m + (1 - b1) * g, b2 * v + (1 - b2) * g * g
                x -= lr * m / (1 - b1**t) / (mpmath.sqrt(v / (1 - b2**t)) + s["eps"])
            times.append(-x / size)
        return times


@st.composite
def optimizers(draw):
    def one_of(*values):
        return draw(st.sampled_from(values))

    schedule = one_of(None, warmup(30), cosine(90), linear(70, 0.2, 9), step([20, 40], 0.3), [3, 1])
    shared = {"lr": one_of(0.019, 0.11, 0.7), "weight_decay": one_of(0, 0, 0.013, 0.29, 1.7)}
    momentum, betas = one_of(0, 0.5, 0.9), one_of((0.9, 0.999), (0.5, 0.999), (0.9, 0.95))
    kind, own = one_of(
        (SGD, {"momentum": momentum, "dampening": one_of(0, 0.4)}),
        (SGD, {"momentum": momentum, "nesterov": momentum > 0}),
        (fe.Adam, {"betas": betas}),
        (fe.AdamW, {"betas": betas}),
        (fe.RMSprop, {"momentum": momentum, "alpha": 0.9}),
        (fe.Adagrad, {"lr_decay": one_of(0, 0.01)}),
    )
    return kind(**shared, **own, schedule=schedule)


@given(optimizers(), st.sampled_from([0.0135, 0.4, 3.0]), st.integers(1, 900), st.floats(0.5, 1.5))
def test_a_prediction_is_the_first_crossing(optimizer, size, near, times_that):
    horizon = 1200
    times = precise_times(optimizer, size, horizon)
    goal = min(float(max(times[: near + 1])), 1e40) * times_that * (1 + math.pi * 1e-5)
    expected = next((t for t, time in enumerate(times) if time >= goal), None)
    found = fe.predict_steps(1, SGD(goal), optimizer, grad=size)
    if found is None:
        assert optimizer.weight_decay
        assert not isinstance(optimizer, SGD | fe.AdamW) or expected is None
    else:
        assert (found if found <= horizon else None) == expected


def test_a_schedule_that_ends_at_a_tiny_rate():
    drops = SGD(0.1, schedule=step([100, 200, 300, 400, 500]))
    result = fe.compare(Quadratic(0.01), PLAIN, drops, q=0.79)
    assert result.predicted["steady"] == result.predicted["startup"] == 689_500
    assert result.verdict["startup"] == "holds"


@given(st.integers(1, 6), st.integers(1, 10**5), st.integers(10**6, 10**11), st.booleans())
def test_far_counts_under_a_schedule_against_fractions(drops, gap, t0, adaptive):
    schedule = step([gap * (k + 1) for k in range(drops)])
    head = gap * sum(Fraction(1, 10**k) for k in range(drops))
    expected = gap * drops + math.ceil((t0 - head) * 10**drops)
    optimizer = fe.Adam(0.03, eps=0) if adaptive else PLAIN
    assert fe.predict_steps(t0, PLAIN, optimizer.replace(schedule=schedule), grad=0.3) == expected


@pytest.mark.parametrize(
    "optimizer", [SGD(0.1, 0.9, weight_decay=5e-4), fe.AdamW(0.1, weight_decay=5e-4)], ids=repr
)
def test_a_far_count_under_decay_against_powers_of_the_recurrence(optimizer):
    optimizer = optimizer.replace(schedule=step([100, 200, 300, 400, 500]))
    found = fe.predict_steps(15_000, PLAIN, optimizer, grad=1)
    assert 10**8 < found < fe.NEVER
    with mpmath.workdps(60):
        mu = mpmath.mpf(str(optimizer.arguments.get("momentum", 0)))
        rest = 2000 / (1 + mpmath.mpf(optimizer.arguments.get("eps", 0)))
        before, last = precise_times(optimizer, 1.0, 600)[-2:]
        update = mpmath.matrix([[1 + mu - mpmath.mpf("5e-10"), -mu], [1, 0]])
        at, previous = update ** (found - 600) * mpmath.matrix([last - rest, before - rest])
        assert rest + previous < 1500 <= rest + at
    assert fe.predict_steps(20_000, PLAIN, optimizer, grad=1) == fe.NEVER


def test_rmsprop_with_momentum_goes_on_in_a_line():
    optimizer = fe.RMSprop(0.01, 0.9, momentum=0.5, schedule=warmup(10))
    before, last = precise_times(optimizer, 0.7, 600)[-2:]
    expected = 600 + int(mpmath.ceil((10**9 - last) / (last - before)))
    assert fe.predict_steps(10**10, PLAIN, optimizer, grad=0.7) == expected


def test_adamw_under_a_schedule_on_many_gradient_sizes():
    problem, schedule = Quadratic.power_law(20_000), cosine(10**6, 0.1, warmup=1000)
    found = fe.predict_steps(50_000, PLAIN, fe.AdamW(1e-6, schedule=schedule), problem=problem)
    time = -np.expm1(np.cumsum(np.log1p(-1e-8 * schedule.factors(0, found)))[-2:, None]) / 0.01
    times = np.vstack([time / (problem.gradient + 1e-8), np.full(problem.size, 5000)])
    before, after, goal = (problem.shares * np.exp(-2 * problem.curvature * times)).sum(axis=1)
    assert before > goal >= after


def test_a_clock_that_is_only_slow_is_not_called_never():
    assert fe.predict_steps(10**18, PLAIN, fe.Adagrad(0.1), grad=1) is None
    assert fe.predict_steps(10**6, PLAIN, fe.Adagrad(0.1, lr_decay=0.1), grad=1) == fe.NEVER


@pytest.mark.parametrize("bits", range(8))
def test_a_chaotic_clock_gives_no_prediction(bits):
    size = 0.0135 * (1 + bits * 1e-14)
    assert fe.predict_steps(60, SGD(0.11), CHAOTIC, grad=size) is None
    assert fe.predict_steps(5000, CHAOTIC, SGD(1e-4), grad=size) is None


def test_a_chaotic_clock_serves_until_it_turns_so():
    early, late = fe.equivalent_time(CHAOTIC, [3, 5000], grad=0.0135)
    assert early == pytest.approx(float(precise_times(CHAOTIC, 0.0135, 3)[-1]))
    assert math.isnan(late)
    assert fe.predict_steps(20, SGD(0.11), CHAOTIC, grad=0.0135) == 2
    result = fe.compare(Quadratic(0.135, 0.1), SGD(0.11), CHAOTIC, q=0.17)
    assert (result.t0, result.predicted["startup"], result.verdict["startup"]) == (60, None, None)


@pytest.mark.parametrize(
    ("curvature", "x0", "rate", "optimizer", "q", "expected"),
    [
        (0.01, 1, 0.1, SGD(0.1, schedule=step([100, 200, 300, 400, 500])), 0.79, 689_500),
        (0.01, 1, 0.1, SGD(0.1, schedule=cosine(100)), 0.79, fe.NEVER),
        (0.135, 0.1, 0.11, CHAOTIC, 0.17, None),
    ],
)
def test_every_entry_point_predicts_alike(cli, curvature, x0, rate, optimizer, q, expected):
    problem, reference = Quadratic(curvature, x0), SGD(rate)
    result = fe.compare(problem, reference, optimizer, q, max_steps=1000, endpoint="first")
    assert result.predicted["startup"] == expected
    assert fe.predict_steps(result.t0, reference, optimizer, problem=problem) == expected

    table = fe.sweep(problem, optimizer, over={"q": [q]}, reference=reference, max_steps=1000)
    [row] = table.itertuples()
    if expected in (None, fe.NEVER):
        assert pd.isna(row.startup)
    else:
        assert row.startup == expected

    shared = "--curvature", curvature, "--x0", x0, "--reference-lr", rate, "--optimizer", optimizer
    for command in (("predict", "--t0", result.t0), ("compare", "--q", q, "--max-steps", 1000)):
        printed = json.loads(cli(*command, *shared, "--json")[1])["predicted"]["startup"]
        assert printed == ("never" if expected == fe.NEVER else expected)


def test_a_clock_too_costly_to_predict_from_can_be_drawn(monkeypatch):
    problem, optimizer = Quadratic.power_law(5000), fe.Adam(1e-3, weight_decay=1e-5)
    steps = np.arange(100, 2001, 100)
    expected = Converter(problem).uniform_times(optimizer.replace(weight_decay=0), steps)
    monkeypatch.setattr("fastequiv.predictors.clocks.stepped._MOST_WORK", 10**6)
    np.testing.assert_allclose(Converter(problem).uniform_times(optimizer, steps), expected, 0.05)


@fe.rule
def Staged(x, g, *, t, lr=0.1):
    return -lr * g if t <= 100 or t > 5e6 else -1e-9 * lr * g


@fe.rule
def Counting(x, g, n, *, lr=0.1):
    return -lr * g * min(n + 1, 21) / 21, n + 1


@fe.rule
def Decaying(x, g, *, lr=0.1):
    return -lr * (g + 0.1 * x)


@fe.rule
def Scaled(x, g, v, *, lr=0.01, decay=0.3):
    g += decay * x
    v = 0.9 * v + 0.1 * g * g
    return -lr * g / (np.sqrt(v) + 1e-8), v


def test_a_rule_goes_on_in_a_line_only_if_it_stays_straight():
    assert fe.predict_steps(10**12, PLAIN, fe.Lion(0.1), grad=0.5) == 5 * 10**11
    assert fe.predict_steps(10**9, PLAIN, Counting(), grad=0.5) == 10**9 + 10
    assert fe.predict_steps(10**9, Counting(), PLAIN, grad=0.5) == 10**9 - 10
    assert fe.predict_steps(200, PLAIN, Staged(), grad=1) in (5_000_100, None)


def test_a_rule_is_called_never_only_if_it_has_stopped():
    assert fe.predict_steps(100, PLAIN, fe.Lion(0.1, schedule=cosine(50)), grad=1) == fe.NEVER
    crawling = fe.Lion(0.1, weight_decay=0.01, schedule=[1, 1e-18])
    assert fe.predict_steps(100, PLAIN, crawling, grad=1) is None
    assert fe.predict_steps(1000, PLAIN, Decaying(), grad=1) == fe.NEVER


@pytest.mark.parametrize("kind", [fe.Lion, fe.SignDescent])
def test_decay_bounds_a_step_of_fixed_length(kind):
    slow = kind(1e-5, weight_decay=0.1)
    assert fe.predict_steps(101, PLAIN, slow, grad=1) == fe.NEVER
    assert fe.predict_steps(50, PLAIN, slow, grad=1) == math.ceil(math.log(0.5) / math.log1p(-1e-6))
    assert fe.predict_steps(101, PLAIN, kind(15, weight_decay=0.1), grad=1) == 1


@pytest.mark.parametrize("size", [0.3, 0.6, 0.75, 1.0])
def test_a_rule_that_rounding_brings_to_rest_is_not_called_never(size):
    times = precise_times(fe.RMSprop(0.01, 0.9, weight_decay=0.3), size, 2000)
    goal = float(1 / 0.3 + max(times)) / 2
    expected = next(t for t, time in enumerate(times) if time >= goal)
    assert fe.predict_steps(1, SGD(goal), Scaled(), grad=size) in (expected, None)
