"""Losses like a language model's, stepped one update at a time with no shortcuts."""

import numpy as np

import fastequiv as fe

CURVATURES = np.array([0.1, 1.5, 12.0])
NOISE = np.array([2.0, 3.0, 2.5])


def losses(optimizer, steps, batch=1.0, seed=None):
    """After each of 0 to `steps` updates of AdamW. With a seed they scatter as an evaluation's."""
    schedule = optimizer.rate_schedule
    rates = optimizer.lr * (np.ones(steps) if schedule is None else schedule.factors(0, steps))
    square, clock, noise, found = 0.02**2, 0.0, np.zeros(3), []
    for rate in [0.0, *rates]:
        angle = rate / np.sqrt(square) * batch**0.25
        square = (1 - rate * optimizer.weight_decay) ** 2 * square + rate**2
        clock += angle
        noise += -np.expm1(-2 * CURVATURES * angle) * ((angle / batch) ** 0.8 - noise)
        found.append(2.6 + 4 * (clock + 0.5) ** -0.5 + NOISE @ noise)
    scatter = 0 if seed is None else np.random.default_rng(seed).normal(0, 5e-4, steps + 1)
    return np.array(found) + scatter


def adamw(schedule=None, lr=5e-4, weight_decay=0.1):
    return fe.AdamW(lr, weight_decay=weight_decay, schedule=schedule)


def logged(optimizer, steps, seed, batch_size=None):
    chosen = np.arange(0, steps + 1, 100)
    curve = losses(optimizer, steps, batch_size or 1.0, seed)
    return fe.LoggedRun(curve[chosen], optimizer, steps=chosen, batch_size=batch_size)
