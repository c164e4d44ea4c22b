"""Small runs

Batches of 1,024 runs from one normal start, each with its own rate, are judged on both endpoints
through their horizon, twin runs included. The error is that of `first`, since these runs turn
chaotic later. The single run has 2 coordinates and takes 10⁶ steps.
"""

from functools import cache, partial

import numpy as np
import pytest

import fastequiv as fe
from bench.peers import textbook, with_optax
from bench.tools.measuring import Peer
from bench.workloads import ADAPTIVE, case, first_below, normal_start, spectrum

RUNS, STEPS, Q = 1024, 2000, 0.01
RATES = np.geomspace(0.003, 0.1, RUNS)


def measure_batch(measure, title, name, size, run, answer, steps=STEPS):
    optimizer = ADAPTIVE[name]
    curvature = np.tile(spectrum(size)[:, None], RUNS)
    x0 = np.tile(normal_start(size)[:, None], RUNS)
    curves = textbook.numpy_curve(optimizer, curvature, steps, [RATES] * steps, float, x0=x0)

    def under_vmap():
        endpoints = with_optax.endpoints(optimizer, curvature, x0, Q, steps, lr=RATES)
        return lambda: endpoints()[0]

    measure(
        f"{title}, {name}, {size} coordinates, {steps:,} steps",
        run,
        answer=answer,
        expected=first_below(curves, Q),
        work=RUNS * size * steps,
        peers=[Peer("optax", under_vmap, target=5)],
    )


@pytest.mark.parametrize("size", [case(2, quick=True), 8])
@pytest.mark.parametrize("name", ADAPTIVE)
def test_run_batch(measure, name, size):
    settings = fe.kernels.pack(ADAPTIVE[name].replace(lr=lr) for lr in RATES)
    curvature = spectrum(size)[None]
    run = partial(fe.kernels.run_batch, settings, curvature, normal_start(size)[None], Q, STEPS)
    measure_batch(measure, "`run_batch`", name, size, run, lambda found: found[0])


@pytest.mark.parametrize(
    ("size", "steps"), [case(2, STEPS, quick=True), (8, STEPS), (2, 10 * STEPS), (8, 10 * STEPS)]
)
@pytest.mark.parametrize("name", ADAPTIVE)
def test_sweep(measure, name, size, steps):
    problem = fe.Quadratic(spectrum(size), normal_start(size))
    run = partial(fe.sweep, problem, ADAPTIVE[name], Q, over={"lr": RATES}, max_steps=steps)
    measure_batch(measure, "`sweep`", name, size, run, lambda rows: rows["first"].fillna(-1), steps)


@pytest.mark.parametrize("size", [2, 8])
def test_scheduled_sweep(measure, size):
    schedule = fe.schedules.cosine(STEPS, warmup=100)
    adam, curvature = ADAPTIVE["Adam"], np.tile(spectrum(size)[:, None], RUNS)
    rates = np.outer(schedule.factors(0, STEPS), RATES)
    problem, scheduled = fe.Quadratic(spectrum(size)), adam.replace(schedule=schedule)
    measure(
        f"`sweep`, Adam under a cosine, {size} coordinates, {STEPS:,} steps",
        partial(fe.sweep, problem, scheduled, Q, over={"lr": RATES}, max_steps=STEPS),
        answer=lambda rows: rows["first"].fillna(-1),
        expected=first_below(textbook.numpy_curve(adam, curvature, STEPS, rates, float), Q),
        work=RUNS * size * STEPS,
    )


TINY = fe.Quadratic([0.001, 0.5]), fe.Adam(lr=5e-7)


@cache
def tiny_curve():
    return textbook.numba_curve(TINY[1], TINY[0].curvature, 10**6)()


def tiny_peer():
    prepare = partial(with_optax.curve, TINY[1], TINY[0].curvature, 10**6)
    return Peer("optax", prepare, target=2, expected=tiny_curve(), tolerance=1e-10)


@pytest.mark.quick
def test_one_tiny_curve(measure):
    measure(
        "`loss_curve`, one run of Adam",
        partial(fe.loss_curve, *TINY, 10**6),
        expected=tiny_curve(),
        tolerance=1e-10,
        work=2 * 10**6,
        peers=[tiny_peer()],
    )


@pytest.mark.quick
def test_one_tiny_endpoint(measure):
    measure(
        "`steps_to`, one run of Adam",
        partial(fe.steps_to, *TINY, 0.5, max_steps=10**6),
        answer=lambda found: found.sustained,
        expected=first_below(tiny_curve(), 0.5),
        work=2 * 10**6,
        peers=[tiny_peer()],
    )
