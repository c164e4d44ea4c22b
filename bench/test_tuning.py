"""The batch-size study

`tune_batch_sizes` over 100 rates, 20 momenta and the batch sizes 2² to 2²¹, on all 10⁴ curvatures
`1/j` with noise equal to them, down to a loss of 0.01. The peer bisects a vectorised closed form on
100 bins, and drops the cells that diverge or whose floor is too high. The error is in the best step
count of each batch size, against the leading cells on the whole spectrum. The peer's comes from its
bins, and at large batches from bisecting a loss that oscillates.
"""

from functools import cache

import numpy as np
import pytest

import fastequiv as fe
from bench.peers import closed_form
from bench.tools.measuring import Peer
from bench.workloads import spectrum, sustained_below

CURVATURE, TARGET = spectrum(10**4), 0.01
OVER = {"lr": np.geomspace(1e-4, 3.9, 100), "momentum": 1 - np.geomspace(1, 1e-3, 20)}
BATCH_SIZES = 2.0 ** np.arange(2, 22)
LEADERS, EARLY = 6, 300

# The rate, momentum and batch size of every cell, with a row for each batch size.
SIZES, *SETTINGS = (
    axis.reshape(len(BATCH_SIZES), -1)
    for axis in np.meshgrid(BATCH_SIZES, *OVER.values(), indexing="ij")
)


def binned_steps():
    """Bins of equal width in the logarithm, as far as whole directions allow."""
    starts = np.r_[0:20, np.geomspace(20, len(CURVATURE), 80, endpoint=False).round().astype(int)]
    counts = np.diff(starts, append=len(CURVATURE))
    means = np.add.reduceat(CURVATURE, starts) / counts
    rows = zip(*SETTINGS, SIZES, strict=True)
    return np.array([closed_form.noisy_steps(means, counts, *row, TARGET) for row in rows])


@cache
def stepped_losses(lr, momentum):
    """The loss without noise, and what the noise of one example adds, from the impulse response."""
    x, v = np.zeros((2, 2, len(CURVATURE)))
    x[0], x[1], v[1] = 1, -lr * np.sqrt(CURVATURE), np.sqrt(CURVATURE)
    losses = np.empty((2 * EARLY, 2))
    for t in range(len(losses)):
        losses[t] = x * x @ CURVATURE / 2
        v = momentum * v + CURVATURE * x
        x -= lr * v
    return losses[:, 0], np.r_[0, losses[:-1, 1].cumsum()]


def true_best(binned, lr, momentum, sizes):
    """At one batch size, on the whole spectrum, among the cells that lead on the bins."""
    leaders = binned.argsort()[:LEADERS]
    if binned.min() > EARLY:
        cells = lr[leaders], momentum[leaders], sizes[leaders]
        return closed_form.noisy_steps(CURVATURE, 1, *cells, TARGET).min()
    # The loss still oscillates here, so bisection may have stopped at a dip.
    parts = [stepped_losses(lr[cell], momentum[cell]) for cell in leaders]
    steps = [sustained_below(signal + noise / sizes[0], TARGET) for signal, noise in parts]
    return min(count for count in steps if count > 0)


def test_study(measure):
    def study():
        problem, heavy = fe.Quadratic(CURVATURE, noise=CURVATURE), fe.SGD(momentum=0.9)
        return fe.tune_batch_sizes(problem, heavy, BATCH_SIZES, target=TARGET, over=OVER)

    binned = Peer("NumPy, 100 bins", lambda: lambda: binned_steps().min(axis=1), 1, tolerance=0.1)
    measure(
        "40,000 cells",
        study,
        answer=lambda found: found.best["steps"].to_numpy(float),
        expected=list(map(true_best, binned_steps(), *SETTINGS, SIZES)),
        peers=[binned],
    )


@pytest.mark.quick
def test_one_batch_size(measure):
    lr, momentum, size = (axis[2] for axis in (*SETTINGS, SIZES))
    curvature = CURVATURE[:100]
    problem = fe.Quadratic(curvature, noise=curvature)
    measure(
        "`tune` at one batch size, 2,000 cells on 100 curvatures",
        lambda: fe.tune(problem, fe.SGD(), target=TARGET, over=OVER, batch_size=size[0]).steps,
        expected=closed_form.noisy_steps(curvature, 1, lr, momentum, size, TARGET).min(),
    )
