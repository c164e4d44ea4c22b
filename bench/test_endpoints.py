"""Stepping to an endpoint

`steps_to(..., method="step")` on the runs of the stepping table, through their last step. No
coordinate comes near its point of rest, so an adaptive run needs no twin. With one that starts
there, a twin doubles the work, and the peer does nothing of the kind.
"""

from functools import partial

import numpy as np
import pytest

import fastequiv as fe
from bench.peers import with_optax
from bench.tools.table import power
from bench.workloads import (
    ADAPTIVE,
    LINEAR,
    OPTIMIZERS,
    STEPS,
    case,
    first_below,
    repeated_problem,
    repeated_spectrum,
    repeated_start,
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
            stepping_peer("optax", with_optax.curve, optimizer, size, 10 if name in LINEAR else 5.5)
        ],
    )


@pytest.mark.parametrize("size", [10**3, 10**5])
def test_steps_to_with_a_twin(measure, size):
    optimizer, steps = ADAPTIVE["Adam"], STEPS[size]
    # The last coordinate oscillates from the start, and has next to none of the loss.
    starts = np.r_[repeated_start(optimizer, size), 1e-8]
    problem = fe.Quadratic(np.r_[repeated_spectrum(size), 1], starts)
    curve = true_curve(optimizer, steps)
    q = float(curve[-2:].mean())
    measure(
        f"Adam with a twin, {power(size)} coordinates",
        partial(fe.steps_to, problem, optimizer, q, max_steps=steps, method="step"),
        answer=lambda found: (found.first, found.sustained),
        expected=(first_below(curve, q), sustained_below(curve, q)),
        work=size * steps,
        peers=[stepping_peer("optax", with_optax.curve, optimizer, size)],
    )
