"""Predictions

`predict_steps` and `compare` against SGD. The references are the clocks' defining sums, and loops
that step both optimizers.
"""

from functools import partial

import numpy as np
import pytest

import fastequiv as fe
from bench.peers import textbook
from bench.tools.table import power
from bench.workloads import ADAPTIVE, case, first_below, repeated_spectrum, sustained_below

SGD, HEAVY = fe.SGD(lr=0.1), fe.SGD(lr=0.1, momentum=0.9)


@pytest.mark.quick
@pytest.mark.parametrize("t0", [10**4, 10**15])
def test_momentum(measure, t0):
    measure(
        f"Momentum's start-up prediction, t0 = {power(t0)}",
        partial(fe.predict_steps, t0, SGD, HEAVY),
        expected=t0 // 10 + 9,  # the least t with 10t − 90(1 − 0.9^t) ≥ t0
    )


def predicted_by_definition(t0, reference, optimizer, curvature):
    """Steps the rule under its first gradient until its clock matches the reference's."""
    goal = curvature @ np.exp(-2 * curvature * reference.lr * t0)
    rule, x, m, v, t = textbook.rule_of(optimizer), 0 * curvature, 0.0, 0.0, 0
    b1, b2 = optimizer.arguments.get("betas", (0, 0))
    while curvature @ np.exp(2 * x) > goal:  # x = −curvature·U, since the gradient is the curvature
        t += 1
        x, m, v = rule(x, curvature, m, v, optimizer.lr, 1 / (1 - b1**t), 1 / (1 - b2**t))
    return t


@pytest.mark.parametrize("size", [case(10**3, quick=True), 10**6])
@pytest.mark.parametrize("name", ADAPTIVE)
def test_adaptive(measure, name, size):
    # A usual rate, since the reference takes every step.
    optimizer = ADAPTIVE[name].replace(lr=2e-3 if name == "Adagrad" else 5e-5)
    curvature = repeated_spectrum(size)
    measure(
        f"{name}'s start-up prediction, {power(size)} coordinates",
        lambda: fe.predict_steps(20, SGD, optimizer, problem=fe.Quadratic(curvature)),
        expected=predicted_by_definition(20, SGD, optimizer, curvature[:1000]),
    )


@pytest.mark.parametrize("size", [case(10**3, quick=True), case(10**5, quick=True)])
@pytest.mark.parametrize("name", ["momentum", "Adam"])
def test_compare(measure, name, size):
    optimizer = HEAVY if name == "momentum" else fe.Adam(lr=0.001)
    endpoint = sustained_below if name == "momentum" else first_below
    curvature = repeated_spectrum(size)
    curves = (
        textbook.numpy_curve(one, curvature[:1000], 3000, dtype=float) for one in (SGD, optimizer)
    )
    measure(
        f"`compare`, {name}, {power(size)} coordinates",
        lambda: fe.compare(fe.Quadratic(curvature), SGD, optimizer, 0.1),
        answer=lambda found: (found.t0, found.observed),
        expected=[endpoint(curve, 0.1) for curve in curves],
    )
