"""A logged loss curve, its fit, and the curve predicted for another optimizer."""

import numpy as np
from matplotlib.axes import Axes

from fastequiv import plot_style as style
from fastequiv.checks import Floats
from fastequiv.display import count
from fastequiv.predictors.fit.fit import Fit
from fastequiv.predictors.fit.forecast import Forecast


def fitted_curve(fit: Fit, forecast: Forecast | None = None, ax: Axes | None = None) -> Axes:
    """A log and the curve fitted to it, above the floor.

    Args:
        fit: What `fit_loss_curve` returned.
        forecast: What `fit.predict` returned. It adds its curve, its count and its range.
        ax: Where to draw; by default a new figure.

    Returns:
        The axes.
    """
    ax, bins = style.prepared(ax), fit.bins
    shift = fit.offset - fit.floor
    ax.plot(bins.step, bins.loss + shift, "o", ms=3, mew=0, color="#aaaaaa", label="log")
    ax.set_yscale("log")
    low = ax.dataLim.minposy / 1.3
    steps = _steps(bins.step[0], bins.step[-1])
    label = style.plain(f"fit: {fit.reference}")
    ax.plot(steps, fit.curve(fit.reference, steps) - fit.floor, color=style.colour(0), label=label)
    ax.set_xscale("symlog", linthresh=1, linscale=0.3)
    ax.set(xlabel="steps", ylabel="loss above the floor" if fit.floor else "loss")
    high = 1.3 * ax.dataLim.y1
    if forecast is not None and (goal := forecast.target - fit.floor) > 0:
        style.guide(ax, goal, "goal")
        low = min(low, goal / 1.5)
    if forecast is not None and forecast.steps is not None:
        _draw_forecast(ax, fit, forecast)
    elif forecast is not None or fit.refusal:
        ax.set_title("no prediction", fontsize="medium")
    ax.set(ylim=(low, high), xlim=(bins.step[0] * 0.8, None))
    style.legend(ax)
    return ax


def _steps(first: float, last: float) -> Floats:
    return np.unique(np.append(first, np.geomspace(max(first, 1), max(last, 1), 1000)).round())


def _draw_forecast(ax: Axes, fit: Fit, forecast: Forecast) -> None:
    counts = [n for n in (forecast.steps, forecast.low, forecast.high) if n and n < np.inf]
    last = 1.5 * max(counts, default=fit.bins.step[-1])
    steps, colour = _steps(fit.bins.step[0], last), style.colour(1)
    label = style.plain(f"predicted: {forecast.optimizer}")
    ax.plot(steps, fit.curve(forecast.optimizer, steps) - fit.floor, color=colour, label=label)
    if counts:
        ax.axvspan(min(counts), min(forecast.high or 0, last), color=colour, alpha=0.15, lw=0)
        ax.plot(forecast.steps or 0, forecast.target - fit.floor, "o", color=colour)
    ax.set_title(f"steps to the goal: {count(forecast.steps)} ({forecast.span})", fontsize="medium")
