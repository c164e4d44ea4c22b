"""Batch noise

`loss_curve` for 500 steps at batch size 16, with each direction's noise equal to its curvature.
Adaptive optimizers start from normal numbers and take the mean of 32 replicas of every coordinate,
so their error is sampling error: the largest gap to 256 replicas in NumPy. Momentum's curve is
exact, and is checked against its moment recursion.

On 10⁶ coordinates, with curvatures `1/j`, the default samples coordinates too. That row is at equal
interval width: if its curve varies more between seeds than the mean of 32 whole replicas does, the
peer is charged for that many fewer. The peer takes a sample of the steps and of the replicas.
"""

from functools import cache, partial

import numpy as np
import pytest

import fastequiv as fe
from bench.peers import textbook, with_optax
from bench.tools.measuring import Peer
from bench.tools.table import power
from bench.workloads import case, normal_start, repeated_spectrum, spectrum

STEPS, BATCH, REPLICAS, PERIOD = 500, 16, 32, 100
SAMPLED = {"Adam": fe.Adam(lr=0.002), "RMSprop": fe.RMSprop(lr=0.002), "Lion": fe.Lion(lr=0.001)}


@cache
def mean_curve(optimizer):
    curvature = np.tile(spectrum(PERIOD)[:, None], 256)
    draw, spread = np.random.default_rng(0).standard_normal, np.sqrt(curvature / BATCH)
    noise = (spread * draw(spread.shape) for _ in range(STEPS))
    x0 = normal_start(PERIOD)[:, None]
    curves = textbook.numpy_curve(optimizer, curvature, STEPS, dtype=float, noise=noise, x0=x0)
    return curves.mean(axis=1)


@pytest.mark.parametrize("size", [case(100, quick=True), 10**4])
@pytest.mark.parametrize("name", SAMPLED)
def test_sampled(measure, name, size):
    optimizer, curvature = SAMPLED[name], repeated_spectrum(size, PERIOD)
    x0 = normal_start(size, PERIOD)
    problem, sample = fe.Quadratic(curvature, x0, noise=curvature), min(STEPS, 10**6 // size)
    under_vmap = Peer(
        "optax",
        partial(
            with_optax.noisy_curve, optimizer, curvature, x0, curvature / BATCH, sample, REPLICAS
        ),
        target=2,
        fraction=sample / STEPS,
        expected=mean_curve(optimizer)[: sample + 1],
    )
    measure(
        f"{name}, {power(size)} coordinates",
        partial(
            fe.loss_curve,
            problem,
            optimizer,
            STEPS,
            batch_size=BATCH,
            replicas=REPLICAS,
            method="step",
        ),
        expected=mean_curve(optimizer),
        tolerance=0.03,
        work=size * REPLICAS * STEPS,
        peers=[under_vmap],
    )


LARGE, HEAD = 10**6, 1000


def numpy_losses(optimizer, curvature, x0, replicas):
    """A column of losses for each replica."""
    tiled = np.tile(curvature[:, None], replicas)
    draw, spread = np.random.default_rng(1).standard_normal, np.sqrt(tiled / BATCH)
    noise = (spread * draw(spread.shape) for _ in range(STEPS))
    ratios = textbook.numpy_curve(optimizer, tiled, STEPS, dtype=float, noise=noise, x0=x0[:, None])
    return ratios * (curvature @ x0**2)


def large_curve(seed=0):
    curvature = spectrum(LARGE)
    problem = fe.Quadratic(curvature, normal_start(LARGE), noise=curvature)
    return fe.loss_curve(problem, SAMPLED["Adam"], STEPS, batch_size=BATCH, seed=seed)


def test_sampled_coordinates(measure):
    optimizer, curvature, x0 = SAMPLED["Adam"], spectrum(LARGE), normal_start(LARGE)
    # Nearly all the variance is in the first coordinates, so one run of the others is enough.
    head = numpy_losses(optimizer, curvature[:HEAD], x0[:HEAD], 128)
    tail = numpy_losses(optimizer, curvature[HEAD:], x0[HEAD:], 1)
    whole_replicas = (head + tail) / (curvature @ x0**2)
    expected = whole_replicas.mean(axis=1)
    steps, replicas = 10, 4
    ours = np.var([large_curve(seed) for seed in range(16)], axis=0, ddof=1)
    theirs = whole_replicas.var(axis=1, ddof=1) / REPLICAS
    wider = max(1.0, (ours[1:] / theirs[1:]).mean())
    variance = curvature / BATCH
    under_vmap = Peer(
        "optax",
        partial(with_optax.noisy_curve, optimizer, curvature, x0, variance, steps, replicas),
        target=100,
        fraction=steps / STEPS * replicas / REPLICAS * wider,
        expected=expected[: steps + 1],
    )
    measure(
        f"Adam, {power(LARGE)} coordinates, at equal interval width",
        large_curve,
        expected=expected,
        tolerance=0.003,
        peers=[under_vmap],
    )


def moment_curve(optimizer, curvature):
    """Steps the second moments of (x, v) in each direction."""
    lr, mu = optimizer.lr, optimizer.momentum
    move = np.array([[[1 - lr * one, -lr * mu], [one, mu]] for one in curvature])
    kick = np.multiply.outer(curvature / BATCH, np.outer([-lr, 1], [-lr, 1]))
    moments, losses = np.tile(np.diag([1.0, 0.0]), (len(curvature), 1, 1)), []
    for _ in range(STEPS + 1):
        losses.append(curvature @ moments[:, 0, 0])
        moments = move @ moments @ move.mT + kick
    return np.array(losses) / losses[0]


@pytest.mark.quick
@pytest.mark.parametrize("method", ["step", "skip"])
def test_exact(measure, method):
    optimizer, curvature = fe.SGD(lr=0.01, momentum=0.9), repeated_spectrum(10**4, PERIOD)
    problem = fe.Quadratic(curvature, noise=curvature)
    measure(
        f'Momentum, 10⁴ coordinates, `method="{method}"`',
        partial(fe.loss_curve, problem, optimizer, STEPS, batch_size=BATCH, method=method),
        expected=moment_curve(optimizer, spectrum(PERIOD)),
        tolerance=1e-9,
    )
