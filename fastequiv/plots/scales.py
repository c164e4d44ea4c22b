"""A scale for an axis that spreads its values out, with ticks that can be read."""

import re
from typing import Any

import numpy as np
from matplotlib.axis import Axis
from matplotlib.scale import FuncTransform, ScaleBase
from matplotlib.ticker import (
    FuncFormatter,
    Locator,
    LogLocator,
    MaxNLocator,
    NullFormatter,
    NullLocator,
)

from fastequiv.checks import Floats
from fastequiv.display import number

_AVERAGE = re.compile(r"(\w+\.)?(momentum|beta\d?|ema)|(optimizer|reference)\.alpha")
_BELOW_ONE = 1 - 1e-15
_SPREAD = 8  # the ratio of its ends from which an axis may be logarithmic
_MOST_TICKS = 7


def _decades(values: Any) -> Any:
    """How many decades an average that keeps this fraction spans."""
    return -np.log10(1 - np.minimum(values, _BELOW_ONE))


def _fraction(decades: Any) -> Any:
    return 1 - 10.0 ** -np.maximum(decades, -300)


class _NearOneTicks(Locator):
    def __call__(self) -> list[float]:
        assert self.axis is not None
        low, high = sorted(self.axis.get_view_interval())
        span = _decades(high) - _decades(low)
        if span < 0.9:
            ticks = np.array(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high))
        else:
            gaps = [1, 0.5, 0.2] if span < 2.1 else [1, 0.5] if span < 2.5 else [1]
            ticks = 1 - np.outer(10.0 ** -np.arange(15), gaps).ravel()
        ticks = ticks[(ticks >= low) & (ticks <= high)]
        return list(ticks[:: len(ticks) // (_MOST_TICKS + 2) + 1])


class NearOne(ScaleBase):
    """Logarithmic in 1 − x, so that 0, 0.9, 0.99 and 0.999 are evenly spaced, within [0, 1)."""

    name = "near one"

    def __init__(self) -> None:
        pass  # the base class's arguments differ between versions of Matplotlib

    def get_transform(self) -> FuncTransform:
        return FuncTransform(_decades, _fraction)

    def set_default_locators_and_formatters(self, axis: Axis) -> None:
        axis.set_major_locator(_NearOneTicks())
        axis.set_major_formatter(FuncFormatter(lambda value, _: number(round(value, 15))))
        axis.set_minor_locator(NullLocator())

    def limit_range_for_scale(self, vmin: float, vmax: float, minpos: float) -> tuple[float, float]:
        low, high = np.clip([vmin, vmax], 0, _BELOW_ONE)
        return float(low), float(high)


def _bunch_low(ordered: Floats) -> bool:
    """Whether positive, sorted values are better spread by their logarithms."""
    if len(ordered) < 2 or ordered[0] <= 0 or ordered[-1] < _SPREAD * ordered[0]:
        return False
    return len(ordered) == 2 or bool(np.median(ordered) < ordered[-1] / 3)


def _is_near_one(name: str, ordered: Floats) -> bool:
    if not len(ordered) or ordered[0] < 0 or ordered[-1] >= 1:
        return False
    # A user's rule may call its average anything.
    crowds_one = len(ordered) > 2 and np.median(ordered) >= 0.9 and _bunch_low(1 - ordered[::-1])
    return bool(_AVERAGE.fullmatch(name) or crowds_one)


def set_scale(axis: Axis, name: str, values: Floats) -> None:
    """Picks the scale for these values of the setting `name`."""
    ordered = np.unique(values[np.isfinite(values)])
    apply = getattr(axis.axes, f"set_{axis.axis_name}scale")  # type: ignore[attr-defined]
    if _is_near_one(name, ordered):
        apply(NearOne())
    elif _bunch_low(ordered):
        apply("log")
        label_logarithmic(axis, ordered[0], ordered[-1])
    elif len(ordered) > 2 and ordered[0] == 0 and _bunch_low(ordered[1:]):
        apply("symlog", linthresh=ordered[1], linscale=0.9)
    elif len(ordered) and (ordered == ordered.round()).all():
        axis.set_major_locator(MaxNLocator(_MOST_TICKS, integer=True, min_n_ticks=1))


def label_logarithmic(axis: Axis, low: float, high: float) -> None:
    """Plain numbers on a logarithmic axis too short to show several powers of ten."""
    if high >= 100 * low or low < 1e-4 or high > 1e7:
        return
    is_short = high < 5 * low
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10], integer=low >= 1, min_n_ticks=1)
    axis.set_major_locator(ticks if is_short else LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.8g}"))
    axis.set_minor_formatter(NullFormatter())
