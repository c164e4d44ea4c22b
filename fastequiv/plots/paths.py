"""Optimizers' paths over the contours of the loss."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastequiv import checks
from fastequiv import plot_style as style
from fastequiv.checks import Floats, InputError
from fastequiv.counts import LAST_STEP
from fastequiv.display import rounded_apart
from fastequiv.measure import trajectory
from fastequiv.optimizers import Optimizer
from fastequiv.problems import Quadratic

_MOST_POINTS = 4000  # of a path; half are its first steps, and the rest are spaced at equal ratios
_MOST_MARKED = 200  # steps
_FARTHEST = 3.0  # times the start's distance from the optimum: a path may leave the picture
_GRID = 301
_LEVELS = np.array([1e-4, 1e-3, 1e-2, 0.1, 0.3, 1, 3, 10])  # loss ratios


def paths(
    problem: Quadratic,
    optimizers: Optimizer | Sequence[Optimizer],
    steps: int | Sequence[int],
    *,
    coordinates: Sequence[int] = (0, 1),
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Each optimizer's iterates in two coordinates, over contours of the loss ratio.

    With more coordinates than two, the contours are those with all the others at the optimum.

    Args:
        problem: The quadratic to run on.
        optimizers: One optimizer or several.
        steps: The last step to draw, for all optimizers or for each.
        coordinates: The two to draw.
        ax: Where to draw; by default a new figure.
        **options: Go to `trajectory`, such as `measured` and `batch_size`.

    Returns:
        The axes.
    """
    checks.instance("problem", problem, Quadratic, "fastequiv.Quadratic([0.001, 0.5])")
    own = problem.dense or problem
    if own.size < 2:
        raise InputError("paths needs a problem with at least 2 coordinates, got 1")
    pair = checks.integers("coordinates", coordinates, 0, own.size - 1)
    if len(pair) != 2 or pair[0] == pair[1]:
        raise InputError(f"coordinates must be two different ones, got {checks.shown(coordinates)}")
    members = [optimizers] if isinstance(optimizers, Optimizer) else optimizers
    lengths = checks.integers("steps", steps, 1, LAST_STEP)
    checks.same_length(steps=lengths.astype(float), optimizers=np.empty(len(members)))
    drawn = [
        trajectory(problem, one, _steps_to_draw(last), **options)[:, pair]
        for one, last in zip(members, np.resize(lengths, len(members)).tolist(), strict=True)
    ]
    ax, optimum = style.prepared(ax), own.optimum[pair]
    low, high = _window(drawn, optimum, float(np.abs(own.start).max()))
    _draw_contours(ax, _hessian_of(problem, pair) / problem.initial_loss, optimum, low, high)
    for index, (label, points) in enumerate(zip(rounded_apart(members), drawn, strict=True)):
        look: dict[str, Any] = {"color": style.colour(index), "label": style.plain(label)}
        marker = "." if len(points) <= _MOST_MARKED + 1 else ""
        ax.plot(*points.clip(-1e100, 1e100).T, marker=marker, markersize=4, linewidth=1.1, **look)
    ax.plot(*own.x0[pair], "o", color="black", markerfacecolor="white", label="start")
    ax.plot(*optimum, "*", color="black", markersize=10, label="optimum")
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    ax.set(xlabel=f"x[{pair[0]}]", ylabel=f"x[{pair[1]}]")
    ax.grid(visible=False)
    style.legend(ax)
    return ax


def _steps_to_draw(last: int) -> Any:
    if last <= _MOST_POINTS:
        return last
    later = np.geomspace(_MOST_POINTS // 2, last, _MOST_POINTS // 2).round().astype(np.int64)
    return np.r_[: _MOST_POINTS // 2, later.clip(max=last)]


def _hessian_of(problem: Quadratic, pair: Any) -> Floats:
    if problem.dense is None:
        counts = 1.0 if problem.multiplicity is None else problem.multiplicity[pair]
        return np.diag(problem.curvature[pair] * counts)
    units = np.arange(problem.dense.size) == pair[:, None]
    return problem.dense.hessian_times(units.astype(np.float64))[:, pair]


def _window(drawn: list[Floats], optimum: Floats, distance: float) -> tuple[Floats, Floats]:
    """Its corners. Both axes have one scale, so a side is at least half the other."""
    points = np.vstack([optimum, *drawn])
    points = points[(np.abs(points - optimum) <= _FARTHEST * distance).all(axis=1)]
    middle, sides = (points.min(axis=0) + points.max(axis=0)) / 2, np.ptp(points, axis=0)
    longest = sides.max() or distance
    reach = np.maximum(sides, 0.5 * longest) / 2 + 0.12 * longest
    return middle - reach, middle + reach


def _draw_contours(ax: Axes, hessian: Floats, optimum: Floats, low: Floats, high: Floats) -> None:
    grid = np.stack(np.meshgrid(*np.linspace(low, high, _GRID).T), axis=-1)
    errors = grid - optimum
    ratios = (errors @ hessian * errors).sum(axis=-1) / 2
    if len(levels := _LEVELS[ratios.max() > _LEVELS]):
        lines = ax.contour(grid[..., 0], grid[..., 1], ratios, levels, colors="#bbbbbb")
        lines.set_linewidth(0.7)
        ax.clabel(lines, levels[levels >= 0.01], fmt="%g", fontsize="x-small", colors=style.GUIDE)
