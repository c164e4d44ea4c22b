"""The error of predictions along one axis."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from fastequiv import plot_style as style
from fastequiv.verdicts import Bounds

Values = Sequence[float] | np.ndarray
as_percent = FuncFormatter(lambda value, _: f"{100 * value:,g}%")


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
    """A colour for each label's x values, and a dash pattern for each method's errors at them."""
    ax = style.prepared(ax)
    methods: dict[str, None] = {}
    for index, (label, (x, errors)) in enumerate(lines.items()):
        methods |= dict.fromkeys(errors)
        for kind, values in enumerate(errors.values()):
            look = {"color": style.colour(index), "ls": style.dashes(kind), "clip_on": False}
            ax.plot(x, values, marker="o", ms=3.5, label="" if kind else label, **look)  # type: ignore[arg-type]
    for kind, method in enumerate(methods):
        ax.plot([], [], color=style.GUIDE, ls=style.dashes(kind), label=method)
    ax.set(xlabel=axis, xscale=style.scale_for(np.concatenate([x for x, _ in lines.values()])))
    error_axis(ax, Bounds())
    style.legend(ax)
    return ax
