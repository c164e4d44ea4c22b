"""Stepping to an endpoint

`steps_to(..., method="step")` on the runs of the stepping table, through their last step. For an
adaptive optimizer it also steps a twin run, to tell if the endpoint is sensitive to rounding.
That doubles its work, and the peer does nothing of the kind. The targets are those of stepping.
"""

from functools import partial

import pytest

import fastequiv as fe
from bench.peers import with_optax
from bench.tools.table import power
from bench.workloads import (
    LINEAR,
    OPTIMIZERS,
    STEPS,
    case,
    first_below,
    repeated_problem,
    stepping_peer,
    sustained_below,
    true_curve,
)


@pytest.mark.parametrize("size", [case(10**3, quick=True), 10**5, 10**6])
@pytest.mark.parametrize("name", [name for name in OPTIMIZERS if name != "Nesterov"])
def test_steps_to(measure, name, size):
    optimizer, steps = OPTIMIZERS[name], STEPS[size]
    problem, curve = repeated_problem(optimizer, size), true_curve(optimizer, steps)
    q = float(curve[-2:].mean())  # so late that no proof can cut the run short
    measure(
        f"{name}, {power(size)} coordinates",
        partial(fe.steps_to, problem, optimizer, q, max_steps=steps, method="step"),
        answer=lambda found: (found.first, found.sustained),
        expected=(first_below(curve, q), sustained_below(curve, q)),
        work=size * steps,
        peers=[
            stepping_peer("optax", with_optax.curve, optimizer, size, 10 if name in LINEAR else 4)
        ],
    )
