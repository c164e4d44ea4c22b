"""A monitor's plot, and the look that `fastequiv.plots` shares with it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from fastequiv import plot_style as style
from fastequiv.checks import Floats

ANGLE = "angle a step, radians"
TARGET: dict[str, Any] = {"color": "black", "ls": "--", "linewidth": 1, "zorder": 3}
POINTS = 200


def finish(ax: Axes, label: str, scale: str = "log") -> Axes:
    ax.set(xlabel="steps", ylabel=label, yscale=scale)
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    style.legend(ax)
    return ax


def draw_layers(layers: Mapping[str, Mapping[str, Floats]], ax: Axes | None) -> Axes:
    ax = style.prepared(ax)
    few = len(layers) <= len(style.COLOURS)
    for index, (name, samples) in enumerate(layers.items()):
        if not (count := len(samples["step"])):
            continue
        parts = np.array_split(np.arange(count), min(count, POINTS // 2))
        steps = [samples["step"][part].mean() for part in parts]
        measured, predicted, equilibrium = (
            [np.sqrt(np.mean(samples[column][part] ** 2)) for part in parts]
            for column in ("angle", "predicted", "equilibrium")
        )
        dashed: dict[str, Any] = TARGET | {"color": style.colour(index) if few else "black"}
        ax.plot(steps, predicted, label=None if index else "predicted", **dashed)
        if np.ptp(samples["lr"]):
            label = None if index else "equilibrium at the rate"
            ax.plot(steps, equilibrium, label=label, color=style.GUIDE, linestyle=":")
        if few:
            look: dict[str, Any] = {"marker": style.marker(index), "markevery": 0.1, "ms": 4}
            ax.plot(steps, measured, color=style.colour(index), label=style.plain(name), **look)
        else:
            label = None if index else f"{len(layers)} layers"
            ax.plot(steps, measured, color=style.colour(0), alpha=0.3, label=label)
    return finish(ax, ANGLE, "log" if ax.dataLim.y0 > 0 else "linear")
