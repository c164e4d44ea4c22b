"""Random linear questions, weighted toward the regimes that break closed forms.

For a long run of skipping against stepping: python tests/references/hard_problems.py 100000
Every hundredth problem also has a large companion, with decay toward another point.
"""

import sys
from dataclasses import replace
from unittest import mock

import numpy as np

import fastequiv as fe
from fastequiv.engine import problem_batch

import naive


def hard_question(rng):
    mu = rng.choice([0, rng.random(), 0.9, 0.99, 1 - 10 ** rng.uniform(-4, -1), 0.9999])
    nesterov = mu > 0 and rng.random() < 0.3
    dampening = 0 if nesterov or rng.random() < 0.8 else rng.choice([rng.random(), mu, 1])
    critical = ((1 - mu) / (1 + mu)) ** 2 if nesterov else (1 - np.sqrt(mu)) ** 2
    edge = 2 * (1 + mu) / (1 + 2 * mu) if nesterov else 2 * (1 + mu)

    def near():
        return 1 + rng.choice([-1, 1]) * 10 ** rng.uniform(-13, -1)

    regimes = [
        lambda: 10 ** rng.uniform(-14, -4),
        lambda: 10 ** rng.uniform(-4, 0),
        lambda: 10 ** rng.uniform(-4, 0),
        lambda: critical * rng.choice([1, near()]),
        lambda: critical * 10 ** rng.uniform(0, 2),
        lambda: rng.uniform(0.9, edge),  # oscillating fast, or negative roots
        lambda: min((1 + np.sqrt(mu)) ** 2 * near(), edge * 0.999),
        lambda: edge * near() if rng.random() < 0.4 else rng.choice([1, 1 + mu]) * near(),
    ]
    size = rng.choice([1, 1, 2, 2, 3, 5, 9, 20])
    h = np.array([regimes[rng.integers(len(regimes))]() for _ in range(size)])
    lr = rng.choice([1.0, 0.1, 10 ** rng.uniform(-3, 0)])
    decay = 0 if rng.random() < 0.8 else 10 ** rng.uniform(-5, -1) / lr
    optimum = rng.normal(size=size) * 10 ** rng.uniform(-3, 1) * (rng.random() < 0.5)
    shares = 10 ** rng.uniform(rng.choice([-1, -4, -20]), 0, size)
    problem = fe.Quadratic.from_shares(h / lr, shares, optimum=optimum)
    q = 10 ** rng.uniform(rng.choice([-1, -3, -3, -12]), 0) * 0.999
    return problem, fe.SGD(lr, mu, dampening, decay, bool(nesterov)), q


def disagreement(seed, horizon):
    """Compares skipping with the raw stepped curve, and with stepping's own endpoints."""
    problem, sgd, q = hard_question(np.random.default_rng(seed))
    skipped = fe.steps_to(problem, sgd, q, max_steps=horizon, method="skip")
    stepped = fe.steps_to(problem, sgd, q, max_steps=horizon, method="step")
    forever = fe.steps_to(problem, sgd, q)
    if skipped != stepped:
        return f"seed {seed}: {skipped.to_dict()} != {stepped.to_dict()}"
    if not naive.agrees(skipped, fe.loss_curve(problem, sgd, horizon, method="step"), q):
        return f"seed {seed}: {skipped.to_dict()} is not on the stepped curve"
    within = [
        step if step and step <= horizon else None for step in (forever.first, forever.sustained)
    ]
    if within[0] != skipped.first or within[1] not in (None, skipped.sustained):
        return f"seed {seed}: {forever.to_dict()} contradicts {skipped.to_dict()}"
    return None


def offset_question(rng):
    """A problem that is large enough to compress, with decay toward a point off its optimum."""
    size = rng.choice([600, 2000, 6000])
    curvature = [
        lambda: 1 / np.arange(1, size + 1),
        lambda: 10 ** rng.uniform(rng.choice([-0.5, -2, -6]), 0, size),
        lambda: 0.01 * (1 + 10 ** rng.uniform(-14, -1) * rng.random(size)),
        lambda: rng.choice([0, 1e-3, 1.001e-3, 1.002e-3, 0.3], size),
        lambda: rng.choice([1e-3, 0.5], size) * (1 + 0.01 * rng.normal(size=size)),
    ][rng.integers(5)]()
    lr, mu = 10 ** rng.uniform(-2, 0.4), rng.choice([0, 0.5, 0.9, 0.99])
    decay = 10 ** rng.uniform(-8, -1)
    normal, other = rng.normal(size=(2, size))
    start = [
        normal,
        np.ones(size),
        normal * 10 ** rng.uniform(-8, 0, size),
        normal * (rng.random(size) < 0.01) + (np.arange(size) == curvature.argmax()),
    ][rng.integers(4)]
    optimum = [
        other,
        np.ones(size),
        start,  # every error passes through 0
        -start,
        start * (1 + 10 ** rng.uniform(-15, -3) * other),
        start * curvature,
        other * 10 ** rng.uniform(-8, 0, size),
        other * (rng.random(size) < 0.01),
        -start * (curvature + decay) / decay,  # at rest from the start, but for rounding
    ][rng.integers(9)] * rng.choice([1, 1, 10 ** rng.uniform(-6, 3)])
    scale = rng.choice([1, 1, 1e-30, 1e30])
    multiplicity = 10 ** rng.uniform(-3, 3, size) if rng.random() < 0.2 else None
    x0, optimum = scale * (start + optimum), scale * optimum
    sgd = fe.SGD(lr, mu, weight_decay=decay, nesterov=bool(mu and rng.random() < 0.3))
    return fe.Quadratic(curvature, x0, optimum, multiplicity=multiplicity), sgd


def offset_disagreement(seed):
    """Compares compressed answers with those from every direction, a hair to either side of values
    that the loss takes."""
    rng = np.random.default_rng(seed)
    problem, sgd = offset_question(rng)
    steps = np.unique(np.geomspace(1, 1e8, 60).astype(int))
    with mock.patch.object(problem_batch, "COMPRESSIBLE", 10**9):
        exact = fe.loss_curve(problem, sgd, steps, method="skip")
        levels = np.r_[exact.min(), rng.choice(exact, 2)]
        # Nearer the floor than this, rounding alone moves a crossing.
        levels = levels[~np.isclose(levels, exact[-1], 1e-3, 0)]
        q = np.r_[0.5, 1e-3, levels * (1 + 2e-10), levels * (1 - 2e-10)]
        q = q[(q > 1e-100) & (q < 0.999)]
        expected = fe.steps_to(problem, sgd, q, max_steps=10**6, method="skip")
    if not np.allclose(fe.loss_curve(problem, sgd, steps, method="skip"), exact, 1e-10, 1e-200):
        return f"offset seed {seed}: the curves differ"
    found = fe.steps_to(problem, sgd, q, max_steps=10**6, method="skip")
    for ours, theirs in zip(found, expected, strict=True):
        floors_agree = np.isclose(ours.floor or 0, theirs.floor or 0, 1e-10, 0)
        if replace(ours, floor=theirs.floor) != theirs or not floors_agree:
            return f"offset seed {seed}: {ours.to_dict()} != {theirs.to_dict()}"
    return None


if __name__ == "__main__":
    count = int(sys.argv[1])
    horizons = (1001, 3000, 20_001, 200_000 if count > 1000 else 50_000)
    found = [disagreement(seed, horizons[min(seed % 16 // 5, 3)]) for seed in range(count)]
    found += [offset_disagreement(seed) for seed in range(count // 100)]
    failures = [line for line in found if line]
    print(*failures[:20], f"{len(failures)} disagreements in {count:,} problems", sep="\n")
    sys.exit(bool(failures))
