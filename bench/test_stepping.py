"""Stepping one run

`loss_curve` on the curvatures `1/j`, `j ≤ 1000`, repeated to fill the size: 10,000 steps up to 10⁴
coordinates, 1,000 up to 10⁶, and 500 at 10⁷. SGD starts from `x0 = 1`, and adaptive optimizers from
normal numbers, repeated likewise. The error is the worst of any step, against a loop in extended
precision. The target holds against the faster of optax and torch.
"""

from functools import partial

import pytest

import fastequiv as fe
from bench.peers import textbook, with_optax, with_torch
from bench.tools.arithmetic import Arithmetic
from bench.tools.table import power
from bench.workloads import (
    LINEAR,
    OPTIMIZERS,
    STEPS,
    case,
    repeated_problem,
    stepping_peer,
    true_curve,
)

# The gradient, the loss and the move are one each; refining a square root's estimate takes six.
ARITHMETIC = {
    "SGD": Arithmetic(3),
    "momentum": Arithmetic(4),
    "Nesterov": Arithmetic(5),
    "Adam": Arithmetic(12, divisions=1),
    "AdamW": Arithmetic(13, divisions=1),
    "RMSprop": Arithmetic(11, divisions=1),
    "Adagrad": Arithmetic(10, divisions=1),
}


@pytest.mark.parametrize("size", [case(size, quick=size in (10**3, 10**5)) for size in STEPS])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_curve(measure, name, size):
    optimizer, steps, target = OPTIMIZERS[name], STEPS[size], 10 if name in LINEAR else 4
    problem = repeated_problem(optimizer, size)
    measure(
        f"{name}, {power(size)} coordinates",
        partial(fe.loss_curve, problem, optimizer, steps, method="step"),
        expected=true_curve(optimizer, steps),
        tolerance=1e-10,
        work=size * steps,
        arithmetic=ARITHMETIC[name],
        peers=[
            stepping_peer("optax", with_optax.curve, optimizer, size, target),
            stepping_peer("torch", with_torch.curve, optimizer, size, target, most_steps=500),
            stepping_peer("Numba loop", textbook.numba_curve, optimizer, size),
        ],
    )
