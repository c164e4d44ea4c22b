"""A sweep's table as pictures. Axes that a picture does not show are summed up by the median."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, patheffects
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.lines import Line2D

from fastequiv import checks
from fastequiv import plot_style as style
from fastequiv.checks import Floats
from fastequiv.plots.errors import as_percent, error_axis
from fastequiv.verdicts import Bounds

_MISSING = "#e3e3e3"
_ERROR_RANGE = 0.002, 5.0
_NEVER = 1e3  # where the error of a prediction of "never" is drawn


def methods_of(table: pd.DataFrame) -> list[str]:
    return [name.removesuffix("_verdict") for name in table.columns if name.endswith("_verdict")]


def _bounds(table: pd.DataFrame) -> Bounds:
    return Bounds(**{key: table.attrs[key] for key in ("holds", "fails") if key in table.attrs})


def _floats(table: pd.DataFrame, name: str) -> Floats:
    checks.choice("the column", name, list(table.columns))
    return table[name].to_numpy(np.float64, na_value=np.nan)


def _errors(table: pd.DataFrame, method: str) -> Floats:
    checks.choice("method (a sweep needs a reference to have any)", method, methods_of(table))
    return np.minimum(_floats(table, f"{method}_error"), _NEVER)


def _binned(table: pd.DataFrame, name: str, axis: Any, most: int) -> tuple[Any, Any]:
    """Labels and scales the axis; gives each row's bin, and each bin's position."""
    column = table[checks.choice("the axis", name, list(table.columns))]
    axis.set_label_text(style.plain(name))
    if column.dtype.kind not in "iuf":
        codes, labels = pd.factorize(column)
        names = [style.plain(label).replace("(", "\n(", 1)[:60] for label in labels]
        axis.set_ticks(range(len(labels)), names, fontsize="small")
        return codes, np.arange(len(labels), dtype=np.float64)
    codes, found = pd.factorize(column, sort=True)
    values = found.to_numpy(np.float64)
    axis.axes.set(**{f"{axis.axis_name}scale": style.scale_for(values)})
    if len(values) <= most:
        return codes, values
    bins = np.arange(len(values)) * most // len(values)
    return bins[codes], pd.Series(values).groupby(bins).median().to_numpy(np.float64)


def _edges(centres: Floats, log: bool) -> Floats:
    at = np.log(centres) if log else centres
    steps = np.diff(at) if len(at) > 1 else np.ones(1)
    edges = np.r_[at[0] - steps[0] / 2, (at[:-1] + at[1:]) / 2, at[-1] + steps[-1] / 2]
    return np.exp(edges) if log else edges  # type: ignore[no-any-return]


def _map(
    table: pd.DataFrame, x: str, y: str, values: Floats, ax: Axes, norm: LogNorm, **bar: Any
) -> tuple[Floats, Floats, Any]:
    # Scattered points need wider bins than a grid does, or most would be empty.
    scattered = (
        len(table) < table[x].nunique() * table[y].nunique() if {x, y} <= {*table} else False
    )
    most = max(int(len(table) ** 0.5 / 2), 2) if scattered else 400
    (columns, xs), (rows, ys) = _binned(table, x, ax.xaxis, most), _binned(table, y, ax.yaxis, most)
    medians = pd.Series(values).groupby(rows * len(xs) + columns).median()
    grid = medians.reindex(range(len(xs) * len(ys))).to_numpy(np.float64).reshape(len(ys), len(xs))
    edges = _edges(xs, ax.get_xscale() == "log"), _edges(ys, ax.get_yscale() == "log")
    ax.grid(False)
    colours = colormaps["cividis"].with_extremes(bad=_MISSING)
    mesh = ax.pcolormesh(*edges, grid, norm=norm, cmap=colours, rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, **bar)
    return xs, ys, grid


def validity_map(
    table: pd.DataFrame, x: str, y: str, method: str = "startup", ax: Axes | None = None
) -> Axes:
    """A prediction's error over two axes of a sweep, with the contours inside which it holds and
    beyond which it fails. Grey cells have no verdict.

    Args:
        table: What `sweep` returned, with a `reference`.
        x: The name of the sweep's axis to draw across.
        y: The name of the one to draw upward. Any others are summed up by the median.
        method: The predictor, which must be among the sweep's.
        ax: Where to draw; by default a new figure.

    Returns:
        The axes.
    """
    ax, bounds = style.prepared(ax), _bounds(table)
    errors = np.maximum(_errors(table, method), _ERROR_RANGE[0] / 2)
    bar = {"label": f"error of the {method} prediction", "format": as_percent, "extend": "both"}
    xs, ys, grid = _map(table, x, y, errors, ax, LogNorm(*_ERROR_RANGE), **bar)
    outline: list[Any] = [patheffects.withStroke(linewidth=2.8, foreground="black")]
    keys = []
    for word, level, dashes in (("holds", bounds.holds, "-"), ("fails", bounds.fails, "--")):
        if level and min(grid.shape) > 1 and (grid < level).any() and (grid > level).any():
            look: dict[str, Any] = {"colors": "white", "linewidths": 1.3, "linestyles": dashes}
            ax.contour(xs, ys, np.log(grid), [np.log(level)], **look).set_path_effects(outline)
            label = f"{100 * level:g}%: {word} {'below' if word == 'holds' else 'above'}"
            keys.append(Line2D([], [], c="white", ls=dashes, path_effects=outline, label=label))
    if keys:
        place = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0.1}
        ax.legend(handles=keys, ncols=2, frameon=False, fontsize="small", **place)  # type: ignore[call-overload]
    return ax


def steps_map(table: pd.DataFrame, x: str, y: str, ax: Axes | None = None) -> Axes:
    """The steps to the sweep's endpoint over two axes. Grey cells do not reach it.

    Args:
        table: What `sweep` or `read_sweep` returned.
        x: The name of the sweep's axis to draw across.
        y: The name of the one to draw upward. Any others are summed up by the median.
        ax: Where to draw; by default a new figure.

    Returns:
        The axes.
    """
    ax, endpoint = style.prepared(ax), table.attrs.get("endpoint", "first")
    steps = _floats(table, endpoint)
    found = steps[np.isfinite(steps)]
    norm = LogNorm(found.min(), found.max() + 1) if len(found) else LogNorm(1, 10)
    _map(table, x, y, steps, ax, norm, label=f"steps ({endpoint})")
    return ax


def _bands(table: pd.DataFrame, axis: str, series: dict[str, Floats], ax: Axes) -> None:
    bins, centres = _binned(table, axis, ax.xaxis, 150)
    ordered = table[axis].dtype.kind in "iuf"
    for index, (label, values) in enumerate(series.items()):
        spread = pd.Series(values).groupby(bins).quantile(np.array([0.1, 0.5, 0.9]))
        low, median, high = spread.to_numpy().reshape(-1, 3).T
        colour, marker = style.colour(index), "osD^"[index % 4] if len(centres) < 25 else ""
        dashes = style.dashes(index) if ordered else ""
        at = centres if ordered else centres + 0.1 * (index - (len(series) - 1) / 2)
        ax.plot(at, median, color=colour, ls=dashes, marker=marker, ms=4, label=label)
        if ordered:
            ax.fill_between(at, low, high, color=colour, alpha=0.15, linewidth=0)
        else:
            ax.vlines(at, low, high, color=colour, alpha=0.4)


def error_against(table: pd.DataFrame, axis: str, ax: Axes | None = None) -> Axes:
    """Each prediction's median error along one axis, in a band from the 10th to 90th percentile.

    Args:
        table: What `sweep` returned, with a `reference`.
        axis: The name of the sweep's axis to draw across. The band spans the others.
        ax: Where to draw; by default a new figure.

    Returns:
        The axes.
    """
    ax = style.prepared(ax)
    _bands(table, axis, {name: _errors(table, name) for name in methods_of(table) or [""]}, ax)
    error_axis(ax, _bounds(table))
    style.legend(ax)
    return ax


def steps_against(table: pd.DataFrame, axis: str, ax: Axes | None = None) -> Axes:
    """The median steps to the sweep's endpoint along one axis, in a band from the 10th to 90th
    percentile. Only the cells that reach the endpoint count.

    Args:
        table: What `sweep` or `read_sweep` returned.
        axis: The name of the sweep's axis to draw across. The band spans the others.
        ax: Where to draw; by default a new figure.

    Returns:
        The axes.
    """
    ax, endpoint = style.prepared(ax), table.attrs.get("endpoint", "first")
    _bands(table, axis, {endpoint: _floats(table, endpoint)}, ax)
    ax.set(
        ylabel=f"steps ({endpoint})", yscale="log" if table[endpoint].notna().any() else "linear"
    )
    return ax
