"""Where along one axis a verdict changes."""

from typing import Any

import numpy as np
import pandas as pd

from fastequiv import checks
from fastequiv.checks import FINITE, Floats, InputError, Interval
from fastequiv.optimizers import Optimizer
from fastequiv.problems import Quadratic
from fastequiv.progress import shows_progress
from fastequiv.sweeps.job import Family, Reference
from fastequiv.sweeps.run import sweep

_PARTS = 8  # each refinement may uncover further flips, so it looks at several points


@shows_progress("cells")
def find_flips(
    problem: Quadratic | Family,
    optimizer: Optimizer,
    q: float | None = None,
    *,
    along: str,
    between: tuple[float, float],
    reference: Reference = "same_lr",
    method: str = "startup",
    samples: int = 2000,
    tolerance: float = 1e-6,
    **options: Any,
) -> pd.DataFrame:
    """Every change of `method`'s verdict along one axis: a row with the last value `before` it, the
    first `after` it, and the two verdicts.

    The axis is scanned at `samples` points, at equal ratios if it is positive, and each change is
    narrowed to the relative `tolerance`. An island narrower than the scan's spacing may be missed.

    Args:
        problem: A `Quadratic`, or a function that returns one.
        optimizer: The optimizer whose steps are predicted.
        q: The fraction of the initial loss to reach.
        along: The axis, named as in `sweep`. "size" takes whole numbers.
        between: Its lowest and its highest value.
        reference: The optimizer to predict from, or "same_lr" for plain SGD at the same rate.
        method: The prediction to judge.
        samples: The number of points in the first scan.
        tolerance: The relative width to which each change is narrowed.
        **options: Other arguments of `sweep`, except `over`, `methods` and `folder`.

    Returns:
        A table with the columns `before`, `after`, `verdict_before` and `verdict_after`.
    """
    checks.instance("along", along, str, "'alpha', the name of an axis")
    checks.instance("method", method, str, "'startup'")
    if taken := sorted(options.keys() & {"over", "methods", "folder"}):
        raise InputError(f"find_flips makes sweeps of its own, so it takes no {taken[0]}")
    ends = checks.numbers("between", between, FINITE)
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise InputError(f"between must be a low and a higher value, got {checks.shown(between)}")
    samples = checks.integer("samples", samples, 2, 10**6)
    tolerance = checks.number("tolerance", tolerance, Interval(1e-14, 1))
    whole = along.rpartition(".")[2] == "size"

    def verdicts_at(values: Floats) -> "pd.Series[Any]":
        axis = np.unique(values.round().astype(np.int64) if whole else values)
        table = sweep(
            problem,
            optimizer,
            q,
            over={along: axis},
            reference=reference,
            methods=method,
            **options,
        )
        return table[f"{method}_verdict"].set_axis(axis)

    known = verdicts_at((np.geomspace if ends[0] > 0 else np.linspace)(ends[0], ends[1], samples))
    least_width = 1 if whole else 0 if ends[0] > 0 else tolerance * (ends[1] - ends[0])
    while True:
        values = known.index.to_numpy()
        flips = np.flatnonzero(np.diff(known.cat.codes))
        low, high = values[flips], values[flips + 1]
        wide = high - low > np.maximum(tolerance * np.abs(high), least_width)
        # Chaos or rounding can make flips without end.
        if not wide.any() or len(known) > 100 * samples + 10_000:
            break
        finer = verdicts_at(np.linspace(low[wide], high[wide], _PARTS + 1)[1:-1].ravel())
        known = pd.concat([known, finer[~finer.index.isin(known.index)]]).sort_index()
    sides = {"verdict_before": known.array[flips], "verdict_after": known.array[flips + 1]}
    return pd.DataFrame({"before": low, "after": high, **sides})
