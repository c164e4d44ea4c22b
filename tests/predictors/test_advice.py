"""Which prediction `compare` says to trust, and why the clocks miss."""

import json

import numpy as np
import pytest

import fastequiv as fe
from fastequiv import misses
from fastequiv.families import two_directions
from fastequiv.reports.comparison import comparison_section

PLAIN, HEAVY = fe.SGD(0.1), fe.SGD(0.1, 0.9)


@pytest.mark.parametrize(
    ("problem", "optimizer", "q", "trust", "advice", "reason"),
    [
        (two_directions(0.02), HEAVY, 0.01, "startup", "so does steady", None),
        (two_directions(0.005), HEAVY, 0.01, None, "curvature, predicts 21.7% too few", "0.5%"),
        (two_directions(0.01), HEAVY, 0.01, None, "Trust none", "not above q"),
        (fe.Quadratic(0.01), HEAVY, 0.9, "startup", "Trust startup", "start-up"),
        (fe.Quadratic(0.1), HEAVY, 0.9, "curvature", "Trust curvature", "single step"),
        (fe.Quadratic(0.1), HEAVY, 0.01, "curvature", "Trust curvature", "every direction"),
        (fe.Quadratic(0.01), HEAVY, 0.01, "curvature", "Trust curvature", None),
        (fe.Quadratic(0.01), fe.Adam(0.001), 0.01, None, "too many", "Adam's shrinks"),
        (fe.Quadratic(0.01, x0=5), fe.AdamW(0.01, weight_decay=3), 0.01, None, '"never"', None),
    ],
)
def test_advice(problem, optimizer, q, trust, advice, reason):
    result = fe.compare(problem, PLAIN, optimizer, q)
    assert result.trust == trust
    assert advice in result.advice
    assert result.reason is None if reason is None else reason in result.reason
    gaps = [abs(steps - result.observed) for steps in result.predicted.values() if steps]
    if result.nearest:
        assert abs(result.predicted[result.nearest] - result.observed) == min(gaps)
    for said in filter(None, [result.advice, result.reason]):
        assert said in str(result)
        assert said in comparison_section(result).findings


def test_trust_follows_the_bounds_and_the_methods():
    ask = two_directions(0.02), PLAIN, HEAVY, 0.01
    strict = fe.compare(*ask, holds=0.001)
    assert (strict.nearest, strict.trust) == ("startup", None)
    assert fe.compare(*ask, methods="steady").trust == "steady"


def test_nothing_rests_on_a_missing_or_sensitive_endpoint():
    diverged = fe.compare(fe.Quadratic(1), PLAIN, fe.SGD(5), 0.01)
    problem = fe.Quadratic(0.05, x0=0.06)
    chaotic = fe.compare(problem, PLAIN, fe.Adam(0.1), 0.01, endpoint="sustained", max_steps=12_000)
    assert chaotic.run.sustained_sensitive
    for result in diverged, chaotic:
        assert (result.nearest, result.trust, result.reason) == (None, None, None)
        assert result.advice == "No prediction can be judged here."


def test_noise_is_named_where_it_causes_the_miss():
    ask = fe.Quadratic(0.001, noise=1e-4), PLAIN, HEAVY, 0.01
    assert fe.compare(*ask).trust
    assert "With noise" in fe.compare(*ask, batch_size=12).reason


@pytest.mark.parametrize("settings", [{}, {"nesterov": True}, {"dampening": 0.5}])
def test_oscillation_is_named_just_where_the_roots_are_complex(settings):
    optimizer, mu = fe.SGD(0.1, 0.8, **settings), 0.8
    for curvature in np.geomspace(0.05, 0.5, 60):
        h = 0.1 * curvature * (1 - optimizer.dampening)
        terms = [(1 + mu) * (1 - h), mu * (1 - h)] if optimizer.nesterov else [1 + mu - h, mu]
        is_complex = np.iscomplexobj(np.roots([1, -terms[0], terms[1]]))
        reason = misses.oscillation_reason(fe.Quadratic(curvature), optimizer, 0.01)
        assert bool(reason) == is_complex


def test_json(cli):
    line = "compare --curvature 0.001,0.5 --share 0.005,0.995 --lr 0.1 --momentum 0.9 --q 0.01"
    found = json.loads(cli(*line.split(), "--json")[1])
    assert (found["nearest"], found["trust"]) == ("curvature", None)
    assert f"{found['advice']}\n{found['reason']}" in cli(*line.split())[1]
