"""A sweep along one of its axes. Optimizers are kept apart, and a band spans the other axes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from fastequiv import plot_style as style
from fastequiv.checks import Floats, Integers
from fastequiv.plots import sweep_table
from fastequiv.plots.errors import error_axis
from fastequiv.plots.scales import label_logarithmic

_MOST_BINS = 150
_MOST_MARKERS = 12
_QUANTILES = np.array([0.1, 0.5, 0.9])

Lines = Mapping[str, tuple[Floats, Integers]]  # by label, a column and the rows of it to draw


def _profiles(table: pd.DataFrame, axis: str, lines: Lines, ax: Axes) -> list[Artist]:
    """Returns the key to the bands, if there are any."""
    bins, centres = sweep_table.binned(table, axis, ax.xaxis, _MOST_BINS)
    ordered, keys = sweep_table.is_ordered(table, axis), list[Artist]()
    for index, (label, (values, rows)) in enumerate(lines.items()):
        spread = pd.Series(values[rows]).groupby(bins[rows]).quantile(_QUANTILES)
        low, median, high = spread.to_numpy().reshape(-1, 3).T
        low, median = sweep_table.if_reached(low), sweep_table.if_reached(median)
        at = centres[np.unique(bins[rows])]
        look: dict[str, Any] = style.line(index) | {"marker": style.marker(index), "ms": 4}
        if ordered:
            look["markevery"] = _marked(median)
        else:
            at, look["ls"] = at + 0.5 * ((index + 0.5) / len(lines) - 0.5), ""
            ax.set_xlim(-0.5, len(centres) - 0.5)
        ax.plot(at, median, label=style.plain(label), clip_on=False, **look)
        if not (high > low).any():
            continue
        keys = [style.band_key("10th to 90th percentile")]
        if ordered:
            ax.fill_between(at, low, high, color=look["color"], alpha=style.BAND_OPACITY, lw=0)
        else:
            ax.vlines(at, low, high, color=look["color"], alpha=2 * style.BAND_OPACITY, lw=5)
    # The axis spans what was swept, also where nothing gets there.
    ax.update_datalim([(centres[0], 1), (centres[-1], 1)], updatey=False)
    ax.autoscale_view(scaley=False)
    return keys


def _marked(values: Floats) -> list[bool]:
    """A few points, and any that has no neighbour to draw a line to."""
    known = np.r_[False, np.isfinite(values), False]
    marked = ~known[:-2] & ~known[2:]
    marked[:: math.ceil(len(values) / _MOST_MARKERS)] = True
    return list(marked.tolist())


def error_against(table: pd.DataFrame, axis: str, ax: Axes | None = None) -> Axes:
    """Each prediction's median error along one axis, in a band from the 10th to 90th percentile.
    Each optimizer of the sweep has its own panel.

    Args:
        table: What `sweep` returned, with a `reference`.
        axis: The name of the sweep's axis to draw across. The band spans the others.
        ax: Where to draw; by default a new figure. Several panels share out its place.

    Returns:
        The axes; of several panels, the first.
    """
    methods = sweep_table.methods_of(table) or [""]
    errors = {name: sweep_table.errors_of(table, name) for name in methods}
    judged = [name for name in methods if not np.isnan(errors[name]).all()]
    parts = sweep_table.by_optimizer(table, [axis])
    panels, keys = style.panels(ax, len(parts)), list[Artist]()
    for panel, (label, rows) in zip(panels, parts.items(), strict=True):
        lines = {name: (errors[name], rows) for name in judged}
        keys = _profiles(table, axis, lines, panel) or keys
        error_axis(panel, sweep_table.bounds_of(table))
        style.title(panel, style.plain(label), narrow=len(panels) > 1)
    for panel in panels:
        panel.set_ylim(0, max(one.get_ylim()[1] for one in panels))
    style.shared_legend(panels, keys)
    return panels[0]


def steps_against(table: pd.DataFrame, axis: str, ax: Axes | None = None) -> Axes:
    """The median steps to the sweep's endpoint along one axis, in a band from the 10th to 90th
    percentile. Each optimizer has its own line. Cells that do not get there count as the slowest,
    so a line breaks off where half of them do not.

    Args:
        table: What `sweep` or `read_sweep` returned.
        axis: The name of the sweep's axis to draw across. The band spans the others.
        ax: Where to draw; by default a new figure.

    Returns:
        The axes.
    """
    steps, parts = sweep_table.steps_of(table), sweep_table.by_optimizer(table, [axis])
    ax = style.prepared(ax)
    reached, lines = sweep_table.if_reached(steps), {}
    for label, rows in parts.items():
        is_lost = label and np.isnan(reached[rows]).all()
        lines[f"{label}: not reached" if is_lost else label] = steps, rows
    keys = _profiles(table, axis, lines, ax)
    ax.set_ylabel(f"{'median steps' if keys else 'steps'} ({sweep_table.endpoint_of(table)})")
    if np.isfinite(reached).any():
        ax.set(yscale="log", ylim=(np.nanmin(reached) / 1.3, np.nanmax(reached) * 1.3))
        label_logarithmic(ax.yaxis, *ax.get_ylim())
    else:
        ax.set_yticks([])
        ax.text(0.5, 0.5, "not reached in any cell", ha="center", transform=ax.transAxes)
    style.legend(ax, keys)
    return ax
