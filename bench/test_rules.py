"""Users' rules

`loss_curve` on the runs of the stepping table, for rules that Numba compiles from plain Python,
beside optax's own form of each under `lax.scan`.
"""

from functools import partial

import numpy as np
import pytest

import fastequiv as fe
from bench.peers import with_optax
from bench.tools.table import power
from bench.workloads import ADAPTIVE, STEPS, case, repeated_problem, stepping_peer, true_curve


@fe.rule
def MyAdam(x, g, m, v, *, t, lr=1e-3, beta1=0.9, beta2=0.999, eps=1e-8):
    m = beta1 * m + (1 - beta1) * g
    v = beta2 * v + (1 - beta2) * g * g
    return -lr / (1 - beta1**t) * m / (np.sqrt(v / (1 - beta2**t)) + eps), m, v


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
