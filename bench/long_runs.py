"""The million-step runs, and their first crossings as stepping every coordinate gives them.

That takes minutes for each, so they are recorded. After changing a run, record them again:

    python -m bench.long_runs
"""

import json
from pathlib import Path

import numpy as np

import fastequiv as fe
from bench.workloads import first_below, normal_start, spectrum

SIZE = STEPS = 10**6
Q = 0.01
RECORDING = Path(__file__).with_suffix(".json")

_COSINE = fe.schedules.cosine(STEPS, final=0.1, warmup=1000)
RUNS = {
    "Adam": fe.Adam(2.5e-6),
    "AdamW under a cosine": fe.AdamW(5e-6, schedule=_COSINE),
    "RMSprop": fe.RMSprop(4e-6),
    "Adagrad": fe.Adagrad(2e-3, eps=0),
    "Momentum under a cosine": fe.SGD(0.15, 0.9, schedule=_COSINE),
    "Momentum with `ema`": fe.SGD(0.15, 0.9, ema=0.99),
    "Lion, a user's rule": fe.Lion(4e-6),
}


def arrays(size=SIZE):
    """Curvatures and starts. A larger problem repeats them, and so has the same endpoints."""
    return np.resize(spectrum(SIZE), size), normal_start(size, SIZE)


def stepped_crossing(optimizer):
    problem = fe.Quadratic(*arrays())
    far_enough = min(fe.steps_to(problem, optimizer, Q).first + 1000, STEPS)
    return int(first_below(fe.loss_curve(problem, optimizer, far_enough, method="step"), Q))


def recorded(optimizer):
    return json.loads(RECORDING.read_text())[repr(optimizer)]


if __name__ == "__main__":
    crossings = {repr(optimizer): stepped_crossing(optimizer) for optimizer in RUNS.values()}
    RECORDING.write_text(json.dumps(crossings, indent=2) + "\n")
