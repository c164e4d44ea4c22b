"""A million steps

`steps_to` with its defaults, for both endpoints at `q = 0.01` through 10⁶ steps, on the curvatures
`1/j` from a normal start. The runs cross between steps 400,000 and 820,000. The time includes
building the problem and its [nodes](steps.md#compression). The error is that of both endpoints,
against the crossing that stepping every coordinate gives.

The sweep has 20 rates from 2.5·10⁻⁶ to 10⁻², five values of `beta1` from 0.5 to 0.95 and four of
`beta2` from 0.95 to 0.999. The smaller one takes every sixth rate, with `beta1 = 0.99` and `beta2`
from 0.99 to 0.9999. Each is checked at its highest rate, and the first also at its lowest.
"""

from functools import partial
from itertools import product

import numpy as np
import pytest

import fastequiv as fe
from bench.long_runs import RUNS, SIZE, STEPS, Q, arrays, recorded
from bench.peers import with_optax, with_torch
from bench.tools.measuring import Peer
from bench.tools.memory import Memory
from bench.tools.table import power
from bench.workloads import first_below, normal_start, spectrum

OVER = {
    "lr": np.geomspace(2.5e-6, 1e-2, 20),
    "beta1": [0.5, 0.7, 0.8, 0.9, 0.95],
    "beta2": [0.95, 0.98, 0.99, 0.999],
}
SWINGING = {"lr": OVER["lr"][::6].tolist(), "beta1": [0.99], "beta2": [0.99, 0.999, 0.9999]}


def peers(optimizer, size, target, cells=1):
    steps, (curvature, x0) = 2 * 10**8 // size, arrays(size)
    expected = fe.loss_curve(fe.Quadratic(curvature, x0), optimizer, steps, method="step")
    curves = {"optax": with_optax.curve}
    if optimizer.name != "Lion" and not optimizer.ema:
        curves["torch"] = with_torch.curve
    return [
        Peer(
            name,
            partial(curve, optimizer, curvature, steps, x0),
            target,
            fraction=steps / (STEPS * cells),
            expected=expected,
            tolerance=1e-8,
        )
        for name, curve in curves.items()
    ]


def endpoints(optimizer, curvature, x0, steps=STEPS):
    found = fe.steps_to(fe.Quadratic(curvature, x0), optimizer, Q, max_steps=steps)
    return found.first, found.sustained


def built_and_run(optimizer, size):
    return endpoints(optimizer, *arrays(size))


@pytest.mark.parametrize(("name", "size"), [*((name, SIZE) for name in RUNS), ("Adam", 10 * SIZE)])
def test_one_run(measure, name, size):
    optimizer = RUNS[name]
    measure(
        f"{name}, {power(size)} coordinates",
        partial(built_and_run, optimizer, size),
        expected=[recorded(optimizer)] * 2,
        peers=peers(optimizer, size, 300 if optimizer.name == "Lion" else 1000),
        memory=Memory(100, coordinates=size) if name == "Adam" else None,
    )


def swept(over):
    return fe.sweep(fe.Quadratic(*arrays()), RUNS["Adam"], Q, over=over, max_steps=STEPS)


def at_the_highest_rate(table):
    return table["first"][table["lr"] == table["lr"].max()].tolist()


def stepped_at_the_highest_rate(over):
    problem = fe.Quadratic(*arrays())
    cells = [fe.Adam(over["lr"][-1], betas) for betas in product(over["beta1"], over["beta2"])]
    return [first_below(fe.loss_curve(problem, one, 800, method="step"), Q) for one in cells]


def test_sweep(measure):
    adam = RUNS["Adam"]

    def checked(table):
        defaults = table[(table["beta1"] == adam.beta1) & (table["beta2"] == adam.beta2)]
        return [defaults["sustained"].iloc[0], *at_the_highest_rate(table)]

    measure(
        "A sweep of 400 Adam cells, 10⁶ coordinates",
        partial(swept, OVER),
        answer=checked,
        expected=[recorded(adam), *stepped_at_the_highest_rate(OVER)],
        peers=peers(adam, SIZE, 5000, cells=400),
    )


def test_sweep_of_wide_swings(measure):
    measure(
        "12 cells with `beta1 = 0.99`, 10⁶ coordinates",
        partial(swept, SWINGING),
        answer=at_the_highest_rate,
        expected=stepped_at_the_highest_rate(SWINGING),
        peers=peers(RUNS["Adam"], SIZE, 5000, cells=12),
    )


@pytest.mark.quick
def test_a_smaller_run(measure):
    adam, curvature, x0 = fe.Adam(2e-4), spectrum(10**5), normal_start(10**5)
    curve = fe.loss_curve(fe.Quadratic(curvature, x0), adam, 15_000, method="step")
    measure(
        "Adam, 10⁵ coordinates, 15,000 steps",
        partial(endpoints, adam, curvature, x0, 15_000),
        expected=[first_below(curve, Q)] * 2,
    )
