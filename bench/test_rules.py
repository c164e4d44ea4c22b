"""Users' rules

`loss_curve` on the runs of the stepping table, for rules that Numba compiles from plain Python,
beside optax's own form of each under `lax.scan`.
"""

import math
from functools import cache, partial
from types import FunctionType

import numpy as np
import pytest

import fastequiv as fe
from bench.peers import with_optax
from bench.tools.table import power
from bench.workloads import (
    ADAPTIVE,
    STEPS,
    case,
    repeated_problem,
    repeated_spectrum,
    spectrum,
    stepping_peer,
    true_curve,
)


@fe.rule
def MyAdam(x, g, m, v, *, t, lr=1e-3, beta1=0.9, beta2=0.999, eps=1e-8):
    m = beta1 * m + (1 - beta1) * g
    v = beta2 * v + (1 - beta2) * g * g
    return -lr / (1 - beta1**t) * m / (np.sqrt(v / (1 - beta2**t)) + eps), m, v


@fe.rule
def MyRAdam(x, g, m, v, *, t, lr=1e-3, beta1=0.9, beta2=0.999, eps=1e-8):
    m = beta1 * m + (1 - beta1) * g
    v = beta2 * v + (1 - beta2) * g * g
    step = -lr / (1 - beta1**t) * m
    limit = 2 / (1 - beta2) - 1
    rho = limit - 2 * t * beta2**t / (1 - beta2**t)
    if rho <= 5:
        return step, m, v
    rectifier = math.sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho))
    return step * rectifier * math.sqrt(1 - beta2**t) / (math.sqrt(v) + eps), m, v


# Each rule, and the optimizer that tells the reference and the peer what it does.
RULES = {
    "Lion": (fe.Lion(lr=5e-8), fe.Lion(lr=5e-8)),
    "Adam": (MyAdam(lr=ADAPTIVE["Adam"].lr), ADAPTIVE["Adam"]),
}


@pytest.mark.parametrize("size", [case(10**3, quick=True), case(10**5, quick=True), 10**6])
@pytest.mark.parametrize("name", RULES)
def test_rule(measure, name, size):
    (rule, same), steps = RULES[name], STEPS[size]
    measure(
        f"{name} as a rule, {power(size)} coordinates",
        partial(fe.loss_curve, repeated_problem(same, size), rule, steps),
        expected=true_curve(same, steps),
        tolerance=1e-10,
        work=size * steps,
        peers=[stepping_peer("optax", with_optax.curve, same, size, target=2)],
    )


@cache
def radam_curve(steps):
    """The rule's own function, run by Python in extended precision on one period's coordinates."""
    curvature = spectrum(1000).astype(np.longdouble)
    step = FunctionType(MyRAdam.function.__code__, {"math": np})
    settings = MyRAdam.defaults | {"lr": ADAPTIVE["Adam"].lr}
    x, m, v, losses = np.ones_like(curvature), 0, 0, [curvature.sum()]
    for t in range(1, steps + 1):
        change, m, v = step(x, curvature * x, m, v, t=np.longdouble(t), **settings)
        x = x + change
        losses.append(curvature @ x**2)
    return (np.array(losses) / losses[0]).astype(float)


@pytest.mark.parametrize("size", [10**3, 10**5])
def test_rule_with_work_for_each_step(measure, size):
    rule, steps = MyRAdam(lr=ADAPTIVE["Adam"].lr), STEPS[size]
    measure(
        f"RAdam as a rule, {power(size)} coordinates",
        partial(fe.loss_curve, fe.Quadratic(repeated_spectrum(size)), rule, steps, method="step"),
        expected=radam_curve(steps),
        tolerance=1e-10,
        work=size * steps,
    )
