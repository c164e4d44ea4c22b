"""Runs that share the lanes give what each gives alone, and twins step only where they matter."""

import numpy as np
import pytest

import fastequiv as fe
from fastequiv import schedules
from fastequiv.engine import Batch, RunOptions, answer, lanes, problem_batch_for, twins, watching

RATES = np.geomspace(1e-4, 1, 70)
OPTIMIZERS = [
    fe.Adam(betas=(0.5, 0.99)),
    fe.AdamW(),
    fe.RMSprop(weight_decay=1e-3),
    fe.Adagrad(lr_decay=1e-3),
    fe.NAdam(),
    fe.RAdam(),
]
SCHEDULES = [
    None,
    schedules.cosine(700, warmup=30),
    schedules.step([100, 900], 0.3),
    lambda k: 1 / (1 + k / 500),
]


def over_rates(problem, optimizer, q, **options):
    problems = problem_batch_for(problem, optimizer)
    fractions = np.full(len(RATES), q)
    return Batch(problems, optimizer, RunOptions(**options), fractions, settings={"lr": RATES})


def assert_same_as_run_by_run(batch):
    together = answer(batch)
    for [place], run in batch.runs():
        assert together.row(place, batch) == watching.answer(run).row(0, run), run.optimizer


@pytest.mark.parametrize("sustained", [True, False])
@pytest.mark.parametrize("schedule", SCHEDULES, ids=["constant", "to 0", "stairs", "function"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda one: one.name)
def test_lanes_equal_runs_by_themselves(optimizer, schedule, sustained):
    for optimum in (0, [0.2, -1, 3]):
        problem = fe.Quadratic([1, 0.1, 0.03], np.add([1, -0.7, 0.4], optimum), optimum)
        scheduled = optimizer.replace(schedule=schedule)
        batch = over_rates(problem, scheduled, 0.003, max_steps=2500, sustained=sustained)
        assert_same_as_run_by_run(batch)


def test_runs_that_outlast_the_table_of_factors(monkeypatch, instruction_set):
    monkeypatch.setattr(lanes, "_MOST_FACTORS", 1024)
    adam = fe.Adam(schedule=schedules.linear(5000))
    assert_same_as_run_by_run(over_rates(fe.Quadratic([1, 0.1]), adam, 0.01))


@pytest.fixture
def started_twins(monkeypatch):
    started, start_run = [], twins.start_run

    def noted(batch, twin):
        started.append(batch)
        return start_run(batch, twin)

    monkeypatch.setattr(twins, "start_run", noted)
    return started


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda one: one.name)
def test_a_twin_steps_only_near_rest_or_at_a_thin_margin(optimizer, started_twins):
    x0, slow = np.linspace(1, 2, 100), optimizer.replace(lr=1e-3)
    problem = fe.Quadratic(np.ones(100), x0)
    curve = fe.loss_curve(problem, slow, 400)

    def ask(problem, q):
        return fe.steps_to(problem, slow, q, max_steps=400, method="step")

    assert (ask(problem, curve[299:301].mean()).first, len(started_twins)) == (300, 0)
    ask(problem, curve[300])
    assert len(started_twins) == 1
    ask(fe.Quadratic(np.ones(100), np.r_[x0[1:], 1e-3]), curve[299:301].mean())
    assert len(started_twins) == 2
