"""The angular clock: predicted, simulated and measured on a network."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastequiv import checks
from fastequiv import plot_style as style
from fastequiv.display import number
from fastequiv.optimizers import Optimizer
from fastequiv.sphere import Monitor, ScheduleCheck, Trace, recovery_steps
from fastequiv.sphere.drawing import ANGLE, POINTS, TARGET, finish
from fastequiv.sphere.laws import law_of
from fastequiv.sphere.relaxation import Position, angle_at, relaxed


def schedule_angles(
    check: ScheduleCheck, simulated: Mapping[str, Trace] | None = None, ax: Axes | None = None
) -> Axes:
    """The angle through a schedule, beside the equilibrium at each rate and any simulations.

    Args:
        check: What `sphere.check_schedule` returned.
        simulated: Results of `sphere.simulate`, by the label to give each.
        ax: Where to draw; by default a new figure.

    Returns:
        The axes.
    """
    ax = style.prepared(ax)
    ax.plot(check.step, check.target, label="equilibrium at the rate", **TARGET)
    ax.plot(check.step, check.angle, color=style.colour(0), label="predicted", zorder=2.5)
    for index, (label, trace) in enumerate((simulated or {}).items(), 1):
        look: dict[str, Any] = {"color": style.colour(index), "linewidth": 3.5, "alpha": 0.55}
        look |= {"marker": style.marker(index), "markevery": (0.03 * index, 0.1), "ms": 7, "mew": 0}
        ax.plot(_middles(trace), trace.angle, label=style.plain(label), **look)
    for index, stage in enumerate(check.stages[1:]):
        label = "" if index else "a stage begins"
        ax.axvline(stage.begin, color=style.GUIDE, linewidth=0.5, linestyle=":", label=label)
    # A schedule that falls to zero would stretch a logarithmic axis over many empty decades.
    low = np.quantile(np.interp(np.linspace(0, check.step[-1]), check.step, check.angle), 0.1)
    stepwise = all(stage.steps_needed is not None for stage in check.stages)
    return finish(ax, ANGLE, "log" if stepwise and 0 < 4 * low < check.angle.max() else "linear")


def recovery(
    optimizer: Optimizer,
    drop: float = 10,
    within: float = 0.05,
    ax: Axes | None = None,
    **sizes: Any,
) -> Axes:
    """The angle over its new target, after the rate was divided by `drop`.

    Args:
        optimizer: The optimizer, at the new rate.
        drop: The old rate over the new one. Below 1 it is a rise.
        within: The fraction of the target to draw a band at, and to count the steps to.
        ax: Where to draw; by default a new figure.
        **sizes: `unit_gradient` and `dimension`, as in `sphere.recovery_steps`.

    Returns:
        The axes.
    """
    wait, law = recovery_steps(optimizer, drop, within, **sizes), law_of(optimizer, **sizes)
    ax = style.prepared(ax)
    steps = np.linspace(0, max(1.3 * wait, 3 * law.relaxation), POINTS)
    ratios = angle_at(law, 1, relaxed(law, Position(drop), 1, 1, steps)) / law.angle
    band = f"within {100 * within:.3g}%"
    ax.axhspan(1 - within, 1 + within, color=style.GUIDE, alpha=0.15, linewidth=0, label=band)
    ax.axhline(1, label="with rescaling", **TARGET)
    change = f"divided by {number(drop)}" if drop >= 1 else f"multiplied by {number(1 / drop)}"
    ax.plot(steps, ratios, color=style.colour(0), label=f"the rate {change}")
    ax.axvline(wait, color=style.colour(1), lw=1, ls="-.", label=f"there after {wait:,} steps")
    return finish(ax, "angle / equilibrium angle", "linear")


def simulated_series(
    traces: Trace | Mapping[str, Trace], series: str = "angle", ax: Axes | None = None
) -> Axes:
    """One series of a simulation, or of several by name.

    Args:
        traces: What `sphere.simulate` returned, or a dict of such by label.
        series: "norm", "angle", "unit_gradient", "inner_product", "loss" or "lr"; see `Trace`.
        ax: Where to draw; by default a new figure.

    Returns:
        The axes.
    """
    named = {"": traces} if isinstance(traces, Trace) else traces
    ax, positive = style.prepared(ax), True
    for index, (label, trace) in enumerate(named.items()):
        values = getattr(trace, checks.choice("series", series, trace.series))
        positive &= bool(values.min() > 0)
        ax.plot(_middles(trace), values, label=style.plain(label), **style.line(index))
    wide = positive and ax.dataLim.y1 > 8 * ax.dataLim.y0
    label = ANGLE if series == "angle" else series.replace("_", " ")
    return finish(ax, label, "log" if wide else "linear")


def layer_angles(monitor: Monitor, ax: Axes | None = None) -> Axes:
    """Each scale-invariant layer's measured angle, and its prediction.

    Args:
        monitor: One that has taken samples. If the rate moved, each rate's equilibrium shows too.
        ax: Where to draw; by default a new figure.

    Returns:
        The axes.
    """
    return monitor.plot(ax)


def _middles(trace: Trace) -> checks.Floats:
    return trace.step - np.diff(trace.step, prepend=0) / 2
