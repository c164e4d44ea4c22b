"""The problems and optimizers that several groups share."""

from functools import cache, partial

import numpy as np
import pytest

import fastequiv as fe
from bench.peers import textbook
from bench.tools.measuring import Peer

# The rates are low enough that no coordinate oscillates or turns subnormal within 10,000 steps.
LINEAR = {
    "SGD": fe.SGD(lr=0.01),
    "momentum": fe.SGD(lr=0.001, momentum=0.9),
    "Nesterov": fe.SGD(lr=0.001, momentum=0.9, nesterov=True),
}
ADAPTIVE = {
    "Adam": fe.Adam(lr=5e-8),
    "AdamW": fe.AdamW(lr=5e-8),
    "RMSprop": fe.RMSprop(lr=5e-8),
    "Adagrad": fe.Adagrad(lr=2e-6, eps=0),
}
OPTIMIZERS = LINEAR | ADAPTIVE

STEPS = {10**3: 10_000, 10**4: 10_000, 10**5: 1000, 10**6: 1000, 10**7: 500}
_PERIOD = 1000
_PEER_WORK = 10**8  # coordinate-steps


def case(*values, quick):
    """Parameters of a benchmark, in the quick set or not."""
    return pytest.param(*values, marks=[pytest.mark.quick] if quick else [])


def spectrum(size):
    return 1 / np.arange(1.0, size + 1)


def repeated_spectrum(size, period=_PERIOD):
    """1/j for j up to `period`, over and over. Every size then has the same loss ratios, which
    is what makes a reference in extended precision affordable."""
    return np.resize(spectrum(period), size)


def normal_start(size, period=None):
    """What `x0="normal"` gives, repeated after `period`. Releases without it are timed too."""
    return np.resize(np.random.default_rng(0).standard_normal(period or size), size)


def repeated_start(optimizer, size):
    """From equal starts, an adaptive optimizer would see one coordinate many times over."""
    return 1.0 if optimizer.name == "SGD" else normal_start(size, _PERIOD)


def repeated_problem(optimizer, size):
    return fe.Quadratic(repeated_spectrum(size), repeated_start(optimizer, size))


@cache
def true_curve(optimizer, steps):
    x0 = repeated_start(optimizer, _PERIOD)
    return textbook.numpy_curve(optimizer, repeated_spectrum(_PERIOD), steps, x0=x0)


def stepping_peer(name, curve, optimizer, size, target=None, most_steps=10**4):
    """Every step costs a peer the same, so it takes only the first few of a long run."""
    steps = min(STEPS[size], _PEER_WORK // size, most_steps)
    return Peer(
        name,
        partial(curve, optimizer, repeated_spectrum(size), steps, repeated_start(optimizer, size)),
        target,
        fraction=steps / STEPS[size],
        expected=true_curve(optimizer, STEPS[size])[: steps + 1],
        tolerance=1e-10,
    )


def first_below(curve, q):
    """Along the first axis; -1 where the curve never gets there."""
    below = curve <= q
    return np.where(below.any(axis=0), below.argmax(axis=0), -1)


def sustained_below(curve, q):
    above = curve[::-1] > q
    return np.where(above[0], -1, len(curve) - above.argmax(axis=0))
