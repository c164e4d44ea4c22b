"""Logged losses, their fit, and the curve forecast for another run."""

import numpy as np
from matplotlib.axes import Axes

from fastequiv import plot_style as style
from fastequiv.checks import Floats
from fastequiv.display import count, rounded, rounded_apart
from fastequiv.plots.scales import label_logarithmic
from fastequiv.predictors.fit.fit import Fit
from fastequiv.predictors.fit.forecast import Forecast
from fastequiv.predictors.fit.runs import LoggedRun

_DOTS = 250
_FLAT = 2.0  # a late fall by less than this factor is drawn on linear axes
_LATE = 0.1  # of the shortest log
_MOST_LABELS = 6


def fitted_curve(
    fit: Fit, forecast: Forecast | None = None, ax: Axes | None = None, *, steps: int | None = None
) -> Axes:
    """The logs and the curves fitted to them, above the floor.

    Args:
        fit: What `fit_runs` or `fit_loss_curve` returned.
        forecast: What `fit.predict` returned. It adds its curve and band, its count and its range.
        ax: Where to draw; by default a new figure.
        steps: How far to draw the forecast. By default, somewhat past its count.

    Returns:
        The axes.
    """
    ax = style.prepared(ax)
    is_flat = _is_flat(fit)
    spaced = np.linspace if is_flat else _geometric
    begin = _LATE * min(run.end for run in fit.runs) if is_flat else 0
    for index, (run, label) in enumerate(zip(fit.runs, _labels(fit), strict=True)):
        colour = style.colour(index + (index > 0))  # the second colour is the forecast's
        x, y = _dots(run, spaced(max(begin, run.steps[0]), run.end, _DOTS))
        ax.plot(x, y - _base(fit), style.marker(index), ms=2.5, mew=0, color=colour, alpha=0.45)
        drawn = spaced(x[0], x[-1], 1000).round()
        if run in fit.logs.fitted:
            curve = fit.loss_curve(run.optimizer, drawn, batch_size=run.batch_size) - _base(fit)
            ax.plot(drawn, curve, color=colour, lw=1, label=label)
    if not is_flat:
        ax.set(yscale="log")
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
    top = min(ax.dataLim.y1, 3 * max(abs(run.losses[0]) for run in fit.runs) - _base(fit))
    begin, levels = ax.dataLim.x0, [ax.dataLim.y0 if is_flat else ax.dataLim.minposy, top]
    ax.set(xlabel="steps", ylabel="loss above the floor" if _base(fit) else "loss")

    keys = []
    if forecast is not None and not fit.refusal_for(forecast.optimizer):
        drawn = spaced(begin, steps or _last_step(fit, forecast), 1000).round()
        lowest = _draw_forecast(ax, fit, forecast, drawn)
        levels.append(lowest if is_flat else max(lowest, levels[0] / 4))
        is_open = _is_open(fit, forecast, drawn[-1])
        keys.append(style.band_key("its range, with no upper end" if is_open else "its range"))
    if forecast is not None and forecast.target > fit.floor:
        style.guide(ax, forecast.target - _base(fit), "goal")
        levels.append(forecast.target - _base(fit))
    _frame(ax, begin, min(levels), max(levels), is_flat)
    if forecast is not None and forecast.steps is not None:
        style.title(ax, f"steps to the goal: {count(forecast.steps)} ({forecast.span})")
    elif forecast is not None or fit.refusal:
        style.title(ax, "no prediction of the steps")
    style.legend(ax, keys)
    return ax


def _base(fit: Fit) -> float:
    """What the drawn losses are measured from."""
    return 0.0 if fit.logs.lacks_floor else fit.floor


def _is_flat(fit: Fit) -> bool:
    if fit.logs.lacks_floor:  # negative losses need linear axes
        return True
    run = min(fit.runs, key=lambda one: one.end)
    late = run.losses[run.steps >= _LATE * run.end] - _base(fit)
    tenth = len(late) // 10 + 1
    return bool(len(late) > 10 and late[:tenth].mean() < _FLAT * late[-tenth:].mean())


def _geometric(first: float, last: float, count: int) -> Floats:
    return np.append(first, np.geomspace(max(first, 1), max(last, 1), count))


def _labels(fit: Fit) -> list[str | None]:
    if len(fit.runs) > _MOST_LABELS:
        return [f"{len(fit.runs)} logs and their fits", *[None] * (len(fit.runs) - 1)]
    names = rounded_apart([run.name or run.optimizer for run in fit.runs])
    return [style.plain(f"log and fit: {name}") for name in names]


def _dots(run: LoggedRun, edges: Floats) -> tuple[Floats, Floats]:
    """The mean step and loss from each edge to the next."""
    starts = np.unique(np.searchsorted(run.steps, edges).clip(max=len(run.steps) - 1))
    rows = np.diff(starts, append=len(run.steps))
    return np.add.reduceat(run.steps, starts) / rows, np.add.reduceat(run.losses, starts) / rows


def _last_step(fit: Fit, forecast: Forecast) -> float:
    counts = [n for n in (forecast.steps, forecast.low, forecast.high) if n and n < np.inf]
    last = 1.3 * min(max(counts), 3 * counts[0]) if counts else fit.runs[0].end
    schedule = forecast.optimizer.rate_schedule
    end = (schedule and schedule.end) or 0
    return end if end >= (forecast.steps or 0) > 0 else max(last, end, 2)


def _is_open(fit: Fit, forecast: Forecast, step: float) -> bool:
    _, [high] = fit.loss_range(forecast.optimizer, [step], batch_size=forecast.batch_size)
    return bool(high == np.inf)


def _draw_forecast(ax: Axes, fit: Fit, forecast: Forecast, steps: Floats) -> float:
    """Gives the lowest loss drawn. A band with no upper end is drawn up to the curve."""
    optimizer, size, colour = forecast.optimizer, forecast.batch_size, style.colour(1)
    curve = fit.loss_curve(optimizer, steps, batch_size=size) - _base(fit)
    low, high = (edge - _base(fit) for edge in fit.loss_range(optimizer, steps, batch_size=size))
    label = style.plain(f"forecast: {rounded(optimizer)}")
    ax.plot(steps, curve.clip(max=1e30), color=colour, ls=style.dashes(1), label=label)
    high = np.where(high < np.inf, high, curve).clip(max=1e30)
    ax.fill_between(steps, low.clip(max=1e30), high, color=colour, alpha=style.BAND_OPACITY, lw=0)
    if forecast.steps is not None and forecast.steps <= steps[-1]:
        level = forecast.target - _base(fit)
        ends = [forecast.low or 0, min(forecast.high or 0, steps[-1])]
        ax.plot(ends, [level, level], color=colour, lw=2.5, solid_capstyle="butt")
        ax.plot(forecast.steps, level, "o", color=colour, mec="white")
    return float(low.min())


def _frame(ax: Axes, begin: float, low: float, high: float, is_flat: bool) -> None:
    if is_flat:
        margin = 0.04 * (high - low) or 0.1
        ax.set(ylim=(low - margin, high + margin), xlim=(0, None))
        ax.xaxis.set_major_formatter("{x:,.0f}")
        ax.locator_params("x", nbins=6)  # so that long counts do not touch
    elif 0 < low < np.inf:
        ax.set(ylim=(low / 1.3, high * 1.3), xlim=(begin * 0.8, None))
        label_logarithmic(ax.yaxis, low / 1.3, high * 1.3)
