"""One run's loss ratio at chosen steps and in the limit, and its iterates."""

import numpy as np

from fastequiv.checks import Floats, Integers
from fastequiv.engine import skipping, stepping
from fastequiv.engine.batch import Batch
from fastequiv.engine.compression import costs


def curve(run: Batch, steps: Integers | None = None) -> Floats:
    """At these steps, or at every step through the horizon. The run's q plays no part."""
    last = run.horizon
    count = last + 1 if steps is None else len(steps)
    if run.options.skips(run.optimizer) and _jumps_pay(run, count):
        chosen = np.arange(count) if steps is None else steps
        return skipping.ratios_at(run.problems, run.questions, chosen)
    if steps is None:
        return _stepped(run, None)
    ordered, places = np.unique(steps, return_inverse=True)
    return _stepped(run, ordered)[places]


def _stepped(run: Batch, steps: Integers | None) -> Floats:
    if not run.is_joint and costs.applies(run.optimizer, run.options, run.problems.size):
        from fastequiv.engine.compression import curves

        return curves.curve(run, steps)
    wanted = run.horizon if steps is None else steps
    if run.options.samples(run.optimizer):
        from fastequiv.engine import sampling

        return sampling.curve(run, wanted)
    return stepping.curve(run, wanted)


def _jumps_pay(run: Batch, count: int) -> bool:
    """Rough costs in nanoseconds. Stepping noise needs Numba, which has to be loaded first."""
    if run.options.method == "skip":
        return True
    size = run.problems.size
    jumping = 15 * size + count * 30 * min(max(size, 8), 4000)
    if run.options.batch_size is not None:
        return jumping < 5e8 + run.horizon * max(size, 16)
    return jumping < run.horizon * max(size, 100) / 20


def iterates(run: Batch, steps: Integers, measured: bool) -> Floats:
    """x less the optimum after each of the rising, positive `steps`."""
    from fastequiv.engine import trajectories

    return trajectories.errors_at(run, steps, measured)


def floor(run: Batch) -> float:
    """Where a linear run ends up, accurate for ratios down to its least q."""
    finest = run.questions[[run.q.argmin()]]
    return float(skipping.tail_bounds(run.problems, finest, np.zeros(1, np.int64))["floor"][0])
