"""Long sweeps, on a simulated clock: what a kill can cost, what is wasted, and what is refused."""

import re

import numpy as np
import pandas as pd
import pytest

import fastequiv as fe
from fastequiv import threads
from fastequiv.sweeps import dispatch, guard, pace, pieces
from fastequiv.sweeps.table import record_type

CORES, DAY = 2, 86_400
NARROW, WIDE = fe.Quadratic([0.1, 1]), fe.Quadratic.power_law(100)


class Enough(Exception):
    pass


class Machine:
    """Cells take the seconds that a test gives them, `width` of them at a time."""

    def __init__(self, monkeypatch):
        self.now, self.attempts = 0.0, []
        monkeypatch.setattr(pieces, "compute_chunk", self.compute)
        monkeypatch.setattr(dispatch, "attempt", self.attempt)
        monkeypatch.setattr(dispatch, "get_threads", lambda: CORES)
        for module in (pieces, guard):
            monkeypatch.setattr(module, "monotonic", lambda: self.now)

    def attempt(self, job, piece):
        if self.now > self.until:
            raise Enough
        self.attempts.append(pieces.attempt(job, piece))
        return self.attempts[-1]

    def compute(self, job, begin, end):
        self.now += 0.001
        costs = np.pad(self.costs[begin:end], (0, -(end - begin) % self.width))
        waves = costs.reshape(-1, self.width).max(axis=1)
        for seconds in [waves.sum()] if waves.sum() < 0.1 else waves:
            frames = int(seconds / 0.1) + 1
            for frame in range(1, frames + 1):
                self.now += seconds / frames
                covered = frame / frames * seconds / (self.to_horizon or seconds)
                threads.checkpoint(covered * 10**7, 10**7)
        return np.zeros(end - begin, record_type(job))

    def sweep(self, costs, lanes=False, to_horizon=None, until=DAY, **options):
        """With `to_horizon`, the seconds that a run would take to get there, runs stop early."""
        self.costs, self.width = np.asarray(costs, float), 64 * CORES if lanes else CORES
        self.to_horizon, self.until = to_horizon, until
        over = {"lr": np.linspace(0.1, 1, len(costs))}
        options |= {"max_steps": 10**7, "sustained": to_horizon is None}
        fe.sweep(NARROW if lanes else WIDE, fe.Adam(), 0.1, over=over, **options)


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


def blocks(*lengths_and_costs):
    return np.concatenate([np.full(length, cost) for length, cost in lengths_and_costs])


SHAPES = {
    "a cliff": blocks((200_000, 1e-5), (2000, 1.0), (200_000, 1e-5)),
    "cliffs": np.tile(blocks((5000, 1e-5), (200, 1.0)), 12),
    "rising": np.geomspace(1e-5, 5, 10_000),
    "falling": np.geomspace(5, 1e-5, 10_000),
    "scattered": np.random.default_rng(0).lognormal(-4, 2, 20_000).clip(max=10),
    "long cells": np.full(40, 100.0),
}


@pytest.mark.parametrize("saving", [False, True])
@pytest.mark.parametrize("lanes", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_little_can_be_lost_and_little_is_wasted(machine, tmp_path, shape, lanes, saving):
    costs = SHAPES[shape]
    machine.sweep(costs, lanes, to_horizon=1000, folder=tmp_path if saving else None)
    done = np.zeros(len(costs), int)
    for attempt in machine.attempts:
        cells = slice(attempt.piece.begin, attempt.piece.end)
        done[cells] += attempt.records is not None
        assert attempt.seconds < max(30, costs[cells].max() + 1)
    assert (done == 1).all()
    width = 8 * CORES if shape == "long cells" and lanes else machine.width
    ideal = np.maximum.reduceat(costs, np.arange(0, len(costs), width)).sum()
    assert machine.now < 1.25 * ideal + 2 * pace.PATIENCE


@pytest.mark.parametrize(
    ("costs", "lanes", "to_horizon"),
    [
        (np.full(10**6, 10.0), False, 240),
        (np.full(50_000, 240.0), False, 240),
        (np.full(200, 1.0 * DAY), False, None),
        (np.full(10**6, 1000.0), True, None),
        (blocks((10**6, 1e-5), (10**6, 10.0)), False, None),
        (blocks((10**6, 1e-3), (10**6, 10.0)), False, 240),
    ],
)
def test_months_are_refused_within_a_minute_with_the_estimate(machine, costs, lanes, to_horizon):
    with pytest.raises(fe.InputError, match="days on 2 cores") as refusal:
        machine.sweep(costs, lanes, to_horizon, until=600)
    assert machine.now < 65
    days = int(re.search(r"about ([\d,]+) days", str(refusal.value))[1].replace(",", ""))
    assert days == pytest.approx(costs.sum() / machine.width / DAY, rel=0.6)


@pytest.mark.parametrize(
    ("costs", "to_horizon"),
    [
        (blocks((1000, 60.0), (10**6, 1e-3)), None),
        (blocks((50_000, 10.0), (10**6, 1e-3)), 240),
        (np.full(50_000, 10.0), 10**5),
        (np.full(10**6, 0.6), None),
    ],
)
def test_a_slow_start_or_a_far_horizon_is_not_refused(machine, costs, to_horizon):
    with pytest.raises(Enough):
        machine.sweep(costs, to_horizon=to_horizon, until=3000)


def test_a_refusal_keeps_what_was_saved(machine, tmp_path):
    costs, saved = blocks((10**5, 1e-5), (10**6, 10.0)), set()
    for _ in range(2):
        with pytest.raises(fe.InputError, match="days"):
            machine.sweep(costs, folder=tmp_path)
        assert saved <= set(tmp_path.glob("chunks/*"))
        saved = set(tmp_path.glob("chunks/*"))
        assert saved


@pytest.mark.parametrize(
    ("problem", "over"),
    [
        (NARROW, {"optimizer": [fe.Adam(), fe.Adagrad(), fe.SGD(), fe.RMSprop()]}),
        (WIDE, {"schedule": [fe.schedules.warmup(length) for length in (5, 6, 7, 8)]}),
        (fe.families.power_law, {"size": [2, 3, 4, 5]}),
    ],
)
def test_long_cells_that_run_in_turn_are_saved_one_by_one(machine, problem, over):
    machine.costs, machine.width, machine.to_horizon, machine.until = np.full(4, 100.0), 1, 0, 600
    fe.sweep(problem, fe.Adam(), 0.1, over=over, max_steps=10**7)
    assert max(attempt.seconds for attempt in machine.attempts) < 101


def test_a_slow_family_is_cut_short_too(machine, monkeypatch):
    def family(start):
        machine.now += 9
        return fe.Quadratic(1, start)

    monkeypatch.setattr(pieces, "compute_chunk", fe.sweeps.table.compute_chunk)
    machine.until = np.inf
    fe.sweep(family, fe.Adam(0.1), 0.1, over={"start": range(1, 41)})
    assert max(attempt.seconds for attempt in machine.attempts) < 30


@pytest.mark.parametrize(
    ("problem", "optimizer", "options"),
    [
        (fe.families.two_directions, fe.Adam(), {"max_steps": 3000}),
        (fe.families.power_law, fe.SGD(momentum=0.99), {"methods": ["startup", "curvature"]}),
        (fe.families.power_law, fe.RMSprop(ema=0.5), {"max_steps": 300}),
    ],
)
def test_rows_do_not_depend_on_the_pieces(monkeypatch, problem, optimizer, options):
    over = {"grad_norm": [0.1, 1, 3], "lr": np.geomspace(0.01, 1, 7), "q": [0.3, 0.1, 1e-4]}
    question = {"over": over, "reference": "same_lr", **options}
    whole = fe.sweep(problem, optimizer, **question)
    for name in ("PATIENCE", "_LEAST_PATIENCE", "_USUAL_SECONDS", "_SECONDS_TO_FILL_THE_LANES"):
        monkeypatch.setattr(pace, name, 0)
    pd.testing.assert_frame_equal(fe.sweep(problem, optimizer, **question), whole, check_exact=True)
