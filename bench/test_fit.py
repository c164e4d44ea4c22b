"""Predictions from a run

A fit to logs that are already in memory, followed by one prediction with its range. Then
a sweep with the `curvature` predictor, which includes finding each cell's `t0`.
"""

import numpy as np
import pytest

import fastequiv as fe
from bench.tools.table import power
from bench.workloads import case
from fastequiv.schedules import cosine, step, warmup

PLAIN, HEAVY = fe.SGD(lr=0.1), fe.SGD(lr=0.1, momentum=0.9)


def measure_fit(measure, name, reference, optimizer, noise, rows, within):
    problem = fe.Quadratic.from_shares(np.geomspace(1 / rows, 5, 30), 1)
    losses = fe.loss_curve(problem, reference, rows - 1)
    target = losses[rows // 10]
    losses *= np.random.default_rng(0).normal(1, noise, rows)
    measure(
        f"Fit to {power(rows)} rows of {name}, {noise:.0%} noise",
        lambda: fe.fit_loss_curve(losses, reference).predict(optimizer, target=target).steps,
        expected=fe.steps_to(problem, optimizer, target).sustained,
        tolerance=0.01,
        within=within,
    )


@pytest.mark.parametrize("rows", [case(10**6, quick=True), 10**7])
@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("name", ["SGD", "momentum"])
def test_fit(measure, name, noise, rows):
    pair = (PLAIN, HEAVY) if name == "SGD" else (HEAVY, PLAIN)
    measure_fit(measure, name, *pair, noise, rows, within=0.2 if rows == 10**6 else None)


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("momentum", [0.99, 0.999])
def test_fit_high_momentum(measure, momentum, noise):
    reference = fe.SGD(lr=0.1, momentum=momentum)
    measure_fit(measure, f"momentum {momentum}", reference, PLAIN, noise, 10**6, within=1)


@pytest.mark.parametrize("steps", [case(10**4, quick=True), 10**5, 10**6])
def test_three_runs_of_adamw(measure, steps):
    shapes = warmup(steps // 50), cosine(steps, 0.1, steps // 50), step([steps // 2], 0.3)
    optimizers = [fe.AdamW(1e-3, weight_decay=0.1, schedule=shape) for shape in shapes]
    generator, logs = np.random.default_rng(0), []
    for optimizer in optimizers:
        factors = optimizer.schedule.factors(0, steps)
        losses = 2 + (1e-3 + factors.cumsum() / steps) ** -0.3 + 0.1 * factors
        logs.append(losses + generator.normal(0, 1e-3, steps))
    target = logs[1][steps // 2 - 50 : steps // 2 + 50].mean()

    def forecast():
        fit = fe.fit_runs(map(fe.LoggedRun, logs, optimizers))
        return fit.predict(optimizers[1], target=target).steps

    label = f"Fit to three runs of AdamW, {power(steps)} rows each"
    measure(label, forecast, expected=steps // 2, tolerance=0.05, within=2)


@pytest.mark.parametrize("name", ["SGD", "momentum"])
def test_curvature(measure, name):
    optimizer, q = PLAIN if name == "SGD" else HEAVY, np.geomspace(1e-6, 0.5, 10**6)
    question = {"over": {"q": q}, "reference": optimizer, "methods": "curvature"}
    measure(
        f"Curvature, {power(len(q))} different runs of {name}",
        lambda: fe.sweep(fe.Quadratic(1e-6), optimizer, **question),
        answer=lambda table: (table["curvature"] / table["t0"]).to_numpy(float),
        expected=np.ones(len(q)),  # an optimizer against itself
    )
