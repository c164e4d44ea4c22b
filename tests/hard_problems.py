"""Random linear questions, weighted toward the regimes that break closed forms.

For a long run of skipping against stepping: python tests/hard_problems.py 100000
"""

import sys

import numpy as np

import fastequiv as fe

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


if __name__ == "__main__":
    count = int(sys.argv[1])
    horizons = (1001, 3000, 20_001, 200_000 if count > 1000 else 50_000)
    found = [disagreement(seed, horizons[min(seed % 16 // 5, 3)]) for seed in range(count)]
    failures = [line for line in found if line]
    print(*failures[:20], f"{len(failures)} disagreements in {count:,} problems", sep="\n")
    sys.exit(bool(failures))
