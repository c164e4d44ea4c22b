"""Memory

What one question adds to a fresh process's peak resident set, from building the curvatures to the
answer. The stepped runs go through 100 steps, with a twin where the optimizer is adaptive.
"""

from functools import partial

import pytest

import fastequiv as fe
from bench.peers import closed_form
from bench.tools.memory import Memory
from bench.tools.table import power
from bench.workloads import (
    OPTIMIZERS,
    case,
    first_below,
    repeated_problem,
    repeated_spectrum,
    true_curve,
)

SIZES = [case(10**6, quick=True), 10**7]


def first_step(size, optimizer, q, **options):
    return fe.steps_to(repeated_problem(optimizer, size), optimizer, q, **options).first


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", ["momentum", "Adam"])
def test_stepping(measure, name, size):
    curve = true_curve(OPTIMIZERS[name], 100)
    q = float(curve[-2:].mean())
    measure(
        f"Stepping {name}, {power(size)} coordinates",
        partial(first_step, size, OPTIMIZERS[name], q, max_steps=100, method="step"),
        expected=first_below(curve, q),
        memory=Memory(100, coordinates=size),
    )


@pytest.mark.parametrize("size", SIZES)
def test_skipping(measure, size):
    form, period = closed_form.real_exponentials, repeated_spectrum(1000)
    measure(
        f"Skipping momentum, {power(size)} coordinates",
        partial(first_step, size, fe.SGD(lr=0.01, momentum=0.9), 0.01),
        expected=closed_form.endpoint(form, period, 0.01, 0.9, 0.01),
        memory=Memory(100, coordinates=size),
    )
