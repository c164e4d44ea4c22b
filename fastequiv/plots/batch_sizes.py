"""Tuned steps against batch size."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from fastequiv import plot_style as style
from fastequiv.display import rounded_apart
from fastequiv.plots.scales import label_logarithmic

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
    labels = rounded_apart(list(study.critical))
    for index, (label, critical) in enumerate(study.critical.items()):
        own = study.best[study.best["optimizer"] == label].dropna(subset="steps")
        sizes, steps = own["batch_size"].to_numpy(float), own["steps"].to_numpy(float)
        colour, shown = style.colour(index), style.plain(labels[index])
        look: dict[str, Any] = style.line(index) | {"marker": style.marker(index), "ms": 4}
        ax.plot(sizes, steps, label=shown if len(own) else f"{shown}: not reached", **look)
        if critical:
            level = np.exp(np.interp(np.log(critical), np.log(sizes), np.log(steps)))
            ax.plot(critical, level, "D", color=colour, markeredgecolor="white", markersize=8)
    if any(study.critical.values()):
        ax.plot([], [], "D", color=style.GUIDE, label="critical batch size")
    ax.set(xlabel="batch size", ylabel="steps at the best settings")
    if study.best["steps"].notna().any():
        ax.set_xscale("log", base=2)
        ax.set_yscale("log")
        label_logarithmic(ax.yaxis, *ax.get_ylim())
    style.legend(ax)
    return ax
