"""Validity maps

`sweep` over two directions with rates from 0.001 to 1, momenta from 0 to 0.98 and `α` from 0.001 to
0.5, at `q = 0.01` and a horizon of 10⁶ steps, with SGD's `t0` and both predictions. The error is
that of 256 cells, against a stepping loop and the clocks' formulas. optax steps those cells under
`vmap`, and finds neither `t0` nor a prediction.
"""

import bisect
import math
from fractions import Fraction
from functools import partial

import numpy as np
import pytest

import fastequiv as fe
from bench.peers import textbook, with_optax
from bench.tools.measuring import Peer
from bench.tools.memory import Memory
from bench.tools.table import power
from bench.workloads import case

Q, HORIZON, SAMPLE = 0.01, 10**6, 256
CURVATURE = np.array([[0.001], [0.5]])
COLUMNS = ["first", "sustained", "t0", "steady", "startup"]
SHAPES = {10**4: (25, 20, 20), 10**6: (100, 100, 100), 10**7: (250, 200, 200)}


def axes(cells):
    rates, momenta, shares = SHAPES[cells]
    return {
        "lr": np.geomspace(0.001, 1, rates),
        "momentum": np.linspace(0, 0.98, momenta),
        "alpha": np.geomspace(0.001, 0.5, shares),
    }


def validity_map(cells):
    family, options = fe.families.two_directions, {"reference": "same_lr", "max_steps": HORIZON}
    return fe.sweep(
        family, fe.SGD(), q=Q, over=axes(cells), methods=["steady", "startup"], **options
    )


def predictions(t0, momentum):
    if t0 < 0:
        return -1, -1
    mu = Fraction(str(momentum))

    def clock(t):
        return t / (1 - mu) - mu * (1 - Fraction(momentum**t)) / (1 - mu) ** 2

    return math.ceil(t0 * (1 - mu)), bisect.bisect_left(range(1, t0), t0, key=clock) + 1


@pytest.mark.parametrize("cells", [case(10**4, quick=True), 10**6, 10**7])
def test_map(measure, cells):
    rows = np.random.default_rng(0).choice(cells, SAMPLE, replace=False)
    places = np.unravel_index(rows, SHAPES[cells])
    lr, momentum, alpha = (axis[at] for axis, at in zip(axes(cells).values(), places, strict=True))
    x0 = np.sqrt(2 * np.array([alpha, 1 - alpha]) / CURVATURE)
    curvature = np.tile(CURVATURE, SAMPLE)
    stepped = partial(textbook.momentum_endpoints, CURVATURE[:, 0], x0, Q, HORIZON, lr)
    endpoints, t0 = stepped(momentum), stepped(0 * momentum)[1]
    predicted = list(map(predictions, t0.tolist(), momentum.tolist()))
    under_vmap = partial(
        with_optax.endpoints, fe.SGD(), curvature, x0, Q, HORIZON, lr=lr, momentum=momentum
    )
    scale = max(cells // 10**6, 1)
    measure(
        f"{power(cells)} cells",
        partial(validity_map, cells),
        answer=lambda table: table.loc[rows, COLUMNS].fillna(-1).to_numpy(int),
        expected=np.c_[endpoints.T, t0, predicted],
        peers=[Peer("optax", under_vmap, fraction=SAMPLE / cells, expected=endpoints)],
        within=10 * scale if cells >= 10**6 else None,
        memory=Memory(1e9 * scale) if cells >= 10**6 else None,
    )
