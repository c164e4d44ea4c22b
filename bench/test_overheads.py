"""What should cost nothing

`loss_curve` on 10⁴ coordinates for 20,000 steps, beside the plain run: the same optimizer, far from
converged and at a constant rate. A converged run must be no slower, which is taken as 0.95x to
allow for the clock's noise. A schedule must cost under 10%, which is 0.909x.
"""

from functools import partial

import numpy as np
import pytest

import fastequiv as fe
from bench.peers import textbook
from bench.tools.measuring import Peer
from bench.workloads import OPTIMIZERS, case, repeated_spectrum

SIZE, STEPS, CHECKED = 10**4, 20_000, 200
NAMES = [case(name, quick=name in ("momentum", "Adam")) for name in OPTIMIZERS]


def curve(curvature, optimizer):
    return fe.loss_curve(fe.Quadratic(curvature), optimizer, STEPS, method="step")


def plain_run(optimizer, target):
    return Peer(
        "Plain run",
        lambda: lambda: curve(repeated_spectrum(SIZE), optimizer)[: CHECKED + 1],
        target,
        expected=textbook.numpy_curve(optimizer, repeated_spectrum(1000), CHECKED),
        tolerance=1e-10,
    )


# Each passes 1e-300 early in the run. A large eps keeps Adam and RMSprop from oscillating.
CONVERGING = {
    "SGD": fe.SGD(lr=0.5),
    "momentum": fe.SGD(lr=0.5, momentum=0.9),
    "Adam": fe.Adam(lr=0.5, eps=1.0),
    "AdamW": fe.AdamW(lr=0.5, eps=1.0),
    "RMSprop": fe.RMSprop(lr=0.5, alpha=0.9, eps=1.0),
    "Adagrad": fe.Adagrad(lr=0.5),
}


@pytest.mark.parametrize("name", [name for name in NAMES if name.values[0] in CONVERGING])
def test_converged(measure, name):
    optimizer, period = CONVERGING[name], np.linspace(0.5, 1, 100)
    found = measure(
        f"{name}, converged",
        partial(curve, np.resize(period, SIZE), optimizer),
        answer=lambda ratios: ratios[:21],
        expected=textbook.numpy_curve(optimizer, period, 20),
        tolerance=1e-10,
        work=SIZE * STEPS,
        peers=[plain_run(OPTIMIZERS[name], target=0.95)],
    )
    assert found[STEPS // 2 :].max() < 1e-300


@pytest.mark.parametrize("name", NAMES)
def test_schedule(measure, name):
    optimizer = OPTIMIZERS[name]
    rates = optimizer.lr * (1 + np.cos(np.pi * np.arange(STEPS) / STEPS)) / 2
    measure(
        f"{name}, cosine schedule",
        partial(
            curve, repeated_spectrum(SIZE), optimizer.replace(schedule=fe.schedules.cosine(STEPS))
        ),
        answer=lambda ratios: ratios[:2001],
        expected=textbook.numpy_curve(optimizer, repeated_spectrum(1000), 2000, rates),
        tolerance=1e-10,
        work=SIZE * STEPS,
        peers=[plain_run(optimizer, target=1 / 1.1)],
    )
