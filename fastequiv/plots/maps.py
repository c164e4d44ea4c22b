"""A sweep over two of its axes. Each optimizer has its own panel, and the other axes are summed up
by the median."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colorbar import Colorbar
from matplotlib.colors import BoundaryNorm, ListedColormap, LogNorm
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from numpy.typing import NDArray
from scipy import ndimage

from fastequiv import plot_style as style
from fastequiv.checks import Floats, Integers
from fastequiv.plots import sweep_table
from fastequiv.plots.errors import as_percent
from fastequiv.plots.scales import label_logarithmic
from fastequiv.verdicts import Bounds

# Two shades for each verdict, each darker than the last.
SHADES = ("#f0f7fc", "#c4e0f3", "#f6b95f", "#ec9235", "#c4452d", "#8f2130")
_MISSING: dict[str, Any] = {"fc": "#dcdcdc", "ec": "#999999", "hatch": "///", "linewidth": 0}
_MOST_BINS = 400
_SAMPLES, _BLUR = 300, 1.8  # points along each axis for an outline, and how many it smooths over


@dataclass(frozen=True)
class _Map:
    """One optimizer's medians, with a row for each `y`, and the edges of their cells."""

    ax: Axes
    grid: Floats
    xs: Floats
    ys: Floats
    has_gaps: bool  # whether the sweep has no cell at some places

    def paint(self, **colours: Any) -> Any:
        """Missing cells stay clear, and show the hatching behind."""
        self.ax.grid(False)
        if np.isnan(self.grid).any():
            self.ax.add_artist(
                Rectangle((0, 0), 1, 1, transform=self.ax.transAxes, zorder=0, **_MISSING)
            )
        self.ax.set(xlim=self.xs[[0, -1]], ylim=self.ys[[0, -1]])
        return self.ax.pcolormesh(self.xs, self.ys, self.grid, rasterized=True, **colours)

    def outline(self, inside: NDArray[np.bool_], dashes: str) -> bool:
        """Draws the border of these cells, without specks, and says whether there is any."""
        columns, xs = _sampled(self.xs, self.ax.xaxis)
        rows, ys = _sampled(self.ys, self.ax.yaxis)
        field = ndimage.gaussian_filter(inside[np.ix_(rows, columns)].astype(float), _BLUR)
        if not field.min() < 0.5 < field.max():
            return False
        self.ax.contour(xs, ys, field, [0.5], colors="black", linewidths=1.2, linestyles=dashes)
        return True


def _sampled(edges: Floats, axis: Axis) -> tuple[Integers, Floats]:
    """Points that are evenly spaced in the picture: the cell of each, and its value."""
    scale = axis.get_transform()
    low, high = scale.transform(edges[[0, -1]])
    points = scale.inverted().transform(np.linspace(low, high, _SAMPLES))
    return np.searchsorted(edges[1:-1], points), points


def _edges(centres: Floats, axis: Axis) -> Floats:
    scale = axis.get_transform()
    at = scale.transform(centres)
    steps = np.diff(at) if len(at) > 1 else np.ones(1)
    edges = np.r_[at[0] - steps[0] / 2, (at[:-1] + at[1:]) / 2, at[-1] + steps[-1] / 2]
    found = np.array(scale.inverted().transform(edges))
    found[[0, -1]] = axis.limit_range_for_scale(found[0], found[-1])
    return found


def _maps(
    table: pd.DataFrame, x: str, y: str, values: Floats, title: str, ax: Axes | None
) -> Iterator[_Map]:
    parts, summed = sweep_table.by_optimizer(table, (x, y)), _summed(table, x, y)
    # Scattered points need wider bins than a grid does, or most would be empty.
    ordered = [name for name in (x, y) if sweep_table.is_ordered(table, name)]
    is_scattered = 2 * len(table) < math.prod(table[name].nunique() for name in ordered)
    most = max(int((len(table) / len(parts)) ** 0.5 / 2), 2) if is_scattered else _MOST_BINS
    for panel, (label, own) in zip(style.panels(ax, len(parts)), parts.items(), strict=True):
        columns, xs = sweep_table.binned(table, x, panel.xaxis, most)
        rows, ys = sweep_table.binned(table, y, panel.yaxis, most)
        medians = pd.Series(values[own]).groupby((rows * len(xs) + columns)[own]).median()
        grid = medians.reindex(range(len(xs) * len(ys))).to_numpy(np.float64).reshape(len(ys), -1)
        if len(parts) > 1:
            style.title(panel, style.plain(label), summed, narrow=True)
        else:
            style.title(panel, title, style.plain(label), summed)
        edges = _edges(xs, panel.xaxis), _edges(ys, panel.yaxis)
        yield _Map(panel, sweep_table.if_reached(grid), *edges, len(medians) < grid.size)


def _summed(table: pd.DataFrame, *shown: str) -> str:
    apart = {*shown, *sweep_table.optimizer_axes(table)}
    others = [name for name in table.attrs.get("axes", ()) if name in table and name not in apart]
    varied = [style.plain(name) for name in others if table[name].nunique() > 1]
    return f"(median over {', '.join(varied)})" if varied else ""


def _colour_bar(maps: list[_Map], mesh: Any, **look: Any) -> Colorbar:
    panels = [one.ax for one in maps]
    # A tight layout cannot place a bar beside a list of axes.
    can_share = panels[0].figure.figure.get_constrained_layout()
    return panels[0].figure.colorbar(mesh, ax=panels if can_share else panels[-1], **look)


def _finish(maps: list[_Map], keys: list[Artist], missing: str) -> Axes:
    if any(one.has_gaps for one in maps):
        missing += ", or not swept"
    if any(np.isnan(one.grid).any() for one in maps):
        keys = [*keys, Patch(label=missing, **_MISSING)]
    style.shared_legend([one.ax for one in maps], keys)
    return maps[0].ax


def _levels(bounds: Bounds) -> list[float]:
    """The errors at which the shade changes, with a step at each bound."""
    holds, fails = max(bounds.holds, bounds.fails * 1e-9), bounds.fails
    middle = math.sqrt(holds * fails)
    if holds < (short := float(f"{middle:.1g}")) < fails:
        middle = short
    # An error of exactly `holds` still holds.
    return [0, holds / 5, holds * (1 + 1e-12), middle, fails, 2 * fails, 4 * fails]


def validity_map(
    table: pd.DataFrame, x: str, y: str, method: str = "startup", ax: Axes | None = None
) -> Axes:
    """A prediction's error over two axes of a sweep: blue where it holds, red where it fails, and
    hatched grey without a verdict. Each optimizer of the sweep has its own panel.

    Args:
        table: What `sweep` returned, with a `reference`.
        x: The name of the sweep's axis to draw across.
        y: The name of the one to draw upward. Any others are summed up by the median.
        method: The predictor, which must be among the sweep's.
        ax: Where to draw; by default a new figure. Several panels share out its place.

    Returns:
        The axes; of several panels, the first.
    """
    errors, bounds = sweep_table.errors_of(table, method), sweep_table.bounds_of(table)
    maps = list(_maps(table, x, y, errors, f"Where the {method} prediction holds", ax))
    levels = _levels(bounds)
    colours = {"cmap": ListedColormap(SHADES), "norm": BoundaryNorm(levels, len(SHADES))}
    keys: dict[str, Artist] = {}
    for one in maps:
        mesh = one.paint(**colours)
        for inside, dashes, label in (
            (one.grid <= bounds.holds, "-", f"holds up to {100 * bounds.holds:.3g}%"),
            (one.grid >= bounds.fails, "--", f"fails from {100 * bounds.fails:.3g}%"),
        ):
            if one.outline(inside, dashes):
                keys[label] = Line2D([], [], color="black", lw=1.2, ls=dashes, label=label)
    label = f"error of the {method} prediction"
    _colour_bar(maps, mesh, label=label, ticks=levels[:-1], format=as_percent)
    return _finish(maps, list(keys.values()), "no verdict")


def steps_map(table: pd.DataFrame, x: str, y: str, ax: Axes | None = None) -> Axes:
    """The steps to the sweep's endpoint over two axes; hatched grey where it is not reached. Each
    optimizer of the sweep has its own panel, and all share one scale. In a median, cells that do
    not get there count as the slowest.

    Args:
        table: What `sweep` or `read_sweep` returned.
        x: The name of the sweep's axis to draw across.
        y: The name of the one to draw upward. Any others are summed up by the median.
        ax: Where to draw; by default a new figure. Several panels share out its place.

    Returns:
        The axes; of several panels, the first.
    """
    endpoint, steps = sweep_table.endpoint_of(table), sweep_table.steps_of(table)
    maps = list(_maps(table, x, y, steps, f"Steps over {style.plain(x)} and {style.plain(y)}", ax))
    found = np.concatenate([one.grid[np.isfinite(one.grid)] for one in maps])
    low, high = (found.min(), found.max() + 1) if len(found) else (1, 10)
    meshes = [one.paint(cmap=colormaps["viridis"], norm=LogNorm(low, high)) for one in maps]
    bar = _colour_bar(maps, meshes[0], label=f"steps ({endpoint})")
    label_logarithmic(bar.ax.yaxis, low, high)
    return _finish(maps, [], "not reached")
