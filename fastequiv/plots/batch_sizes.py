"""Tuned steps against batch size."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from fastequiv import plot_style as style

if TYPE_CHECKING:
    from fastequiv.tuning import BatchSizeStudy


def steps_against_batch_size(study: "BatchSizeStudy", ax: Axes | None = None) -> Axes:
    """A line for each optimizer, with a diamond at its critical batch size.

    Args:
        study: What `tune_batch_sizes` returned.
        ax: Where to draw; by default a new figure.

    Returns:
        The axes.
    """
    ax = style.prepared(ax)
    for index, (label, critical) in enumerate(study.critical.items()):
        own = study.best[study.best["optimizer"] == label].dropna(subset="steps")
        sizes, steps = own["batch_size"].to_numpy(float), own["steps"].to_numpy(float)
        colour = style.colour(index)
        ax.plot(sizes, steps, ".", color=colour, ls=style.dashes(index), label=style.plain(label))
        if critical:
            level = np.exp(np.interp(np.log(critical), np.log(sizes), np.log(steps)))
            ax.plot(critical, level, "D", color=colour, markeredgecolor="white", markersize=8)
    ax.plot([], [], "D", color=style.GUIDE, label="critical batch size")
    ax.set(xlabel="batch size", ylabel="steps at the best settings")
    if study.best["steps"].notna().any():
        ax.set_xscale("log", base=2)
        ax.set_yscale("log")
    style.legend(ax)
    return ax
