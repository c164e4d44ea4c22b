"""Dense problems

Adam on the curvatures `1/j` in a random basis, from a normal start, judged on both endpoints
through its horizon, with the check for sensitivity. A sweep has 256 rates over a decade, and the
single run has the highest: 0.003, or in a long run 3 divided by its steps. A sweep at high rates,
up to 0.1, has runs that need their twins, which double the matrix products. The error is that of
`first`, against a NumPy loop.
"""

from functools import partial

import numpy as np
import pytest

import fastequiv as fe
from bench.peers import with_optax
from bench.tools.measuring import Peer
from bench.workloads import case, first_below

Q, CELLS = 0.9, 256
USUAL_RATE, HIGH_RATE = 0.003, 0.1
SINGLE_STEPS = {2: 10**6, 10: 10**5, 32: 10**5, 256: 10**4, 1024: 1000, 4096: 200}
SWEEP_STEPS = {2: 10**5, 10: 10**4, 32: 5000, 256: 1000, 1024: 200, 4096: 30}


def problem_of(size):
    return fe.Quadratic.power_law(size, x0="normal").rotated()


def usual_rate(steps):
    return min(USUAL_RATE, 3 / steps)


def numpy_first(dense, rates, steps):
    """It stops once every run has crossed."""
    x, rates = np.tile(dense.start, (len(rates), 1)), rates[:, None]
    m, v, losses = np.zeros_like(x), np.zeros_like(x), []
    for t in range(1, steps + 2):
        g = x @ dense.hessian
        losses.append(np.vecdot(g, x))
        if (losses[-1] <= Q * losses[0]).all():
            break
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        x = x - rates * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    return first_below(np.array(losses) / losses[0], Q)


def optax_peer(dense, steps, lr):
    arguments = fe.Adam(), dense.hessian, dense.start, Q, steps, lr
    return Peer("optax", partial(with_optax.dense_first, *arguments), 3 if dense.size <= 32 else 1)


@pytest.mark.parametrize("size", [case(size, quick=size == 32) for size in SINGLE_STEPS])
def test_one_run(measure, size):
    problem, steps = problem_of(size), SINGLE_STEPS[size]
    lr = usual_rate(steps)
    measure(
        f"One run, {size:,} coordinates, {steps:,} steps",
        partial(fe.steps_to, problem, fe.Adam(lr), Q, max_steps=steps),
        answer=lambda result: result.first,
        expected=numpy_first(problem.dense, np.array([lr]), steps)[0],
        peers=[optax_peer(problem.dense, steps, lr)],
    )


@pytest.mark.parametrize(
    ("size", "is_high"),
    [*(case(size, False, quick=size == 10) for size in SWEEP_STEPS), (1024, True)],
)
def test_sweep(measure, size, is_high):
    problem, steps = problem_of(size), SWEEP_STEPS[size]
    rates = np.geomspace(0.1, 1, CELLS) * (HIGH_RATE if is_high else usual_rate(steps))
    remark = ", high rates" if is_high else ""
    measure(
        f"A sweep of {CELLS} cells, {size:,} coordinates, {steps:,} steps{remark}",
        partial(fe.sweep, problem, fe.Adam(), Q, over={"lr": rates}, max_steps=steps),
        answer=lambda table: table["first"].fillna(-1),
        expected=numpy_first(problem.dense, rates, steps),
        peers=[optax_peer(problem.dense, steps, rates)],
    )
