"""Tuned steps against batch size, and the critical batch size."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fastequiv import checks
from fastequiv.display import Table, Tabular, count, rounded_apart
from fastequiv.endpoints import Endpoint
from fastequiv.engine import BATCH_SIZE, RunOptions
from fastequiv.optimizers import Optimizer
from fastequiv.problems import Quadratic
from fastequiv.progress import report, shows_progress
from fastequiv.tuning.entrants import Optimizers
from fastequiv.tuning.tuner import tuners_for


@dataclass(frozen=True, repr=False)
class BatchSizeStudy(Tabular):
    """Tuned steps against batch size.

    Attributes:
        best: A row for each optimizer and batch size, with the steps and the settings, and under
            sampled noise a 95% interval.
        critical: Each optimizer's critical batch size; None if the sizes tried do not lie on both
            sides of it.
    """

    best: pd.DataFrame
    critical: dict[str, float | None]

    def to_dict(self) -> dict[str, Any]:
        """The result as a dict.

        Returns:
            `best` as a list of rows, and `critical`.
        """
        rows = self.best.astype(object).where(self.best.notna(), None)
        return {"best": rows.to_dict("records"), "critical": self.critical}

    def table(self) -> Table:
        steps = self.best.pivot(index="batch_size", columns="optimizer", values="steps")
        steps = steps[list(self.critical)].astype(object)
        rows = [
            (f"{size:,.10g}", *(count(None if pd.isna(n) else n) for n in row))
            for size, *row in steps.itertuples()
        ]
        rows.append(("critical", *(count(size and round(size)) for size in self.critical.values())))
        header = "batch size", *rounded_apart(list(self.critical))
        return Table("Steps at the best settings", header, rows)


@shows_progress("settings tuned")
def tune_batch_sizes(
    problem: Quadratic,
    optimizers: Optimizer | Optimizers,
    batch_sizes: ArrayLike,
    q: float | None = None,
    *,
    over: Mapping[str, Any] | None = None,
    target: float | None = None,
    endpoint: Endpoint | None = None,
    max_steps: int | None = None,
    replicas: int = 32,
    seed: int = 0,
) -> BatchSizeStudy:
    """Tunes each optimizer at each batch size.

    The critical batch size is the fewest examples that reach the target over the fewest steps:
    there, perfect scaling would meet the large-batch limit.

    Args:
        problem: A quadratic with noise.
        optimizers: One or several, or a dict of them by label.
        batch_sizes: The numbers of examples in a gradient to try.
        q: The fraction of the initial loss to reach.
        over: As in `tune`.
        target: The loss to reach, instead of `q`.
        endpoint: As in `tune`.
        max_steps: As in `tune`.
        replicas: The number of runs to average, where noise is sampled.
        seed: The seed of sampled noise.

    Returns:
        The best steps and settings at each size, and each optimizer's critical batch size.
    """
    sizes = np.unique(checks.numbers("batch_sizes", batch_sizes, BATCH_SIZE))
    options = RunOptions(max_steps, False, batch_size=sizes[0], replicas=replicas, seed=seed)
    tuners = tuners_for(problem, optimizers, q, target, over, endpoint, options)
    rows: list[dict[str, Any]] = []
    for label, tuner in tuners.items():
        found = []
        for size in sizes[::-1].tolist():
            tuned = tuner.at(size)
            row = {"optimizer": label, "batch_size": size, "steps": tuned.steps, **tuned.settings}
            if tuned.interval:
                row["interval_low"], row["interval_high"] = tuned.interval
            found.append(row)
            report(len(rows) + len(found), len(sizes) * len(tuners), "settings tuned")
        rows += found[::-1]
    best = pd.DataFrame(rows).astype({"steps": "Int64"})
    critical = {label: _critical(best[best["optimizer"] == label]) for label in tuners}
    return BatchSizeStudy(best, critical)


def _critical(best: pd.DataFrame) -> float | None:
    reached = best.dropna(subset="steps")
    if reached.empty:
        return None
    sizes, steps = reached["batch_size"].to_numpy(float), reached["steps"].to_numpy(float)
    critical = float((sizes * steps).min() / steps.min())
    return critical if 2 * sizes[0] <= critical <= sizes[-1] / 2 else None
