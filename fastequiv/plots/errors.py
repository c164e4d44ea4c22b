"""The error of predictions along one axis."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from fastequiv import plot_style as style
from fastequiv.plots.scales import set_scale
from fastequiv.verdicts import Bounds

Values = Sequence[float] | np.ndarray
as_percent = FuncFormatter(lambda value, _: f"{float(f'{100 * value:.3g}'):,g}%")


def error_axis(ax: Axes, bounds: Bounds) -> None:
    """Logarithmic, but with room for an error of exactly zero."""
    ax.set_yscale("symlog", linthresh=0.001, linscale=0.4)
    ax.set_ylim(0, max(ax.dataLim.y1 * 1.5, 2 * bounds.fails))
    ax.yaxis.set_major_formatter(as_percent)
    ax.set_ylabel("error of the prediction")
    style.guide(ax, bounds.holds, "holds")
    style.guide(ax, bounds.fails, "fails")


def error_lines(
    lines: Mapping[str, tuple[Values, Mapping[str, Values]]], axis: str, ax: Axes | None = None
) -> Axes:
    """A colour and a marker for each label's x values, and dashes for each method's errors."""
    ax = style.prepared(ax)
    methods: dict[str, None] = {}
    for index, (label, (x, errors)) in enumerate(lines.items()):
        methods |= dict.fromkeys(errors)
        for kind, values in enumerate(errors.values()):
            look: dict[str, Any] = {"color": style.colour(index), "marker": style.marker(index)}
            look |= {"ls": style.dashes(kind), "ms": 4, "clip_on": False}
            ax.plot(x, values, label="" if kind else label, **look)
    ax.set_xlabel(axis)
    set_scale(ax.xaxis, axis, np.concatenate([x for x, _ in lines.values()]))
    error_axis(ax, Bounds())
    for kind, method in enumerate(methods):
        ax.plot([], [], color=style.GUIDE, ls=style.dashes(kind), label=method)
    style.legend(ax)
    return ax
