"""Two real runs side by side."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastequiv import plot_style as style
from fastequiv.counts import NEVER
from fastequiv.display import rounded_apart
from fastequiv.plots.scales import label_logarithmic, set_scale
from fastequiv.run_comparison import RunComparison

_MOST_POINTS = 5000


def logged_losses(result: RunComparison, ax: Axes | None = None) -> Axes:
    """Both runs' losses without their scatter, and where each reaches the target.

    Args:
        result: What `compare_runs` returned.
        ax: Where to draw; by default a new figure.

    Returns:
        The axes.
    """
    ax, runs = style.prepared(ax), (result.reference_run, result.run)
    labels = rounded_apart([run.name or run.optimizer for run in runs])
    logs = result.logs
    for index, (log, steps) in enumerate(zip(logs, (result.t0, result.observed), strict=True)):
        some = np.unique(np.geomspace(1, len(log.steps), _MOST_POINTS).astype(np.int64)) - 1
        look: dict[str, Any] = style.line(index) | {"label": style.plain(labels[index])}
        ax.plot(log.steps[some].clip(1), log.losses[some].clip(max=3 * abs(log.losses[0])), **look)
        if steps is not None:
            ax.plot(steps, result.target, style.marker(index), color=style.colour(index))
    ax.set(xscale="log", xlabel="steps", ylabel="loss")
    label_logarithmic(ax.xaxis, *ax.get_xlim())
    set_scale(ax.yaxis, "loss", logs[0].losses)
    style.guide(ax, result.target, "target")
    style.legend(ax)
    return ax


def speed_up(result: RunComparison, ax: Axes | None = None) -> Axes:
    """The reference's steps over the other run's, against the loss that both have reached.

    Args:
        result: What `compare_runs` returned. Its predictions are marked at its target.
        ax: Where to draw; by default a new figure.

    Returns:
        The axes.
    """
    ax, (losses, ratios) = style.prepared(ax), result.speed_ups
    ax.plot(losses, ratios, **style.line(0), label="measured")
    for index, (name, steps) in enumerate(result.predicted.items(), 1):
        if result.t0 and steps and steps < NEVER:
            look: dict[str, Any] = {
                "color": style.colour(index),
                "mfc": "none",
                "label": f"predicted, {name}",
            }
            ax.plot(result.target, result.t0 / steps, style.marker(index), **look)
    style.guide(ax, 1, "same")
    set_scale(ax.xaxis, "loss", losses)
    ax.invert_xaxis()
    ax.set(xlabel="loss reached", ylabel="speed-up over the reference")
    style.legend(ax)
    return ax
