"""A sweep's table, as plots read it."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axis import Axis
from numpy.typing import NDArray

from fastequiv import checks
from fastequiv import plot_style as style
from fastequiv.checks import Floats, InputError, Integers
from fastequiv.counts import FOREVER
from fastequiv.display import number, rounded_apart
from fastequiv.plots.scales import set_scale
from fastequiv.verdicts import Bounds

_NEVER = 1e3  # where the error of a prediction of "never" is drawn
_UNREACHED = 1e30  # steps
_TICKED = 6  # up to this many values, each has its own tick
_ACROSS, _BESIDE = 54, 24  # characters that fit along an axis, and beside one
_KINDS = ("optimizer", "schedule", "optimizer.schedule", "reference.schedule")


def methods_of(table: pd.DataFrame) -> list[str]:
    return [name.removesuffix("_verdict") for name in table.columns if name.endswith("_verdict")]


def bounds_of(table: pd.DataFrame) -> Bounds:
    return Bounds(**{key: table.attrs[key] for key in ("holds", "fails") if key in table.attrs})


def endpoint_of(table: pd.DataFrame) -> str:
    return str(table.attrs.get("endpoint", "first"))


def _floats(table: pd.DataFrame, name: str) -> Floats:
    checks.choice("the column", name, list(table.columns))
    return table[name].to_numpy(np.float64, na_value=np.nan)


def steps_of(table: pd.DataFrame) -> Floats:
    """Each cell's count. Left out of a median, the cells without one would make it look fast."""
    return np.nan_to_num(_floats(table, endpoint_of(table)), nan=_UNREACHED)


def if_reached(quantiles: NDArray[Any]) -> Floats:
    """NaN for those that a cell without a count has a part in."""
    return np.where(quantiles < FOREVER, quantiles, np.nan)


def errors_of(table: pd.DataFrame, method: str) -> Floats:
    checks.choice("method (a sweep needs a reference to have any)", method, methods_of(table))
    return np.minimum(_floats(table, f"{method}_error"), _NEVER)


def is_ordered(table: pd.DataFrame, name: str) -> bool:
    return table[checks.choice("the axis", name, list(table.columns))].dtype.kind in "iuf"


def optimizer_axes(table: pd.DataFrame) -> list[str]:
    """The axes whose values are different optimizers: the rule, its schedule, and its flags."""
    swept = table.attrs.get("axes", ())
    flags = [name for name in swept if name in table and table[name].dtype.kind == "b"]
    return [*(name for name in _KINDS if name in table), *flags]


def by_optimizer(table: pd.DataFrame, shown: Collection[str] = ()) -> dict[str, Integers]:
    """The rows of each optimizer, by its label, unless an axis that is `shown` tells them apart."""
    if table.empty:
        raise InputError("the table must hold at least one cell, got none")
    names = [name for name in optimizer_axes(table) if name not in shown]
    if not names:
        return {"": np.arange(len(table))}
    groups = table.groupby(names, observed=True, sort=False, dropna=False).indices.values()
    rows = sorted((np.asarray(one) for one in groups), key=lambda one: one[0])
    labels = [", ".join(_named(name, table[name].iloc[one[0]]) for name in names) for one in rows]
    return dict(zip(rounded_apart(labels), rows, strict=True))


def _named(name: str, value: Any) -> str:
    return str(value) if name == "optimizer" else f"{name}={value}"


def binned(table: pd.DataFrame, name: str, axis: Axis, most: int) -> tuple[Integers, Floats]:
    """Labels and scales the axis; gives each row's bin, and each bin's position."""
    axis.set_label_text(style.plain(name))
    if not is_ordered(table, name):
        codes, labels = pd.factorize(table[name], use_na_sentinel=False)
        _name_ticks(axis, [style.plain(text) for text in rounded_apart(list(labels))])
        return codes, np.arange(len(labels), dtype=np.float64)
    codes, found = pd.factorize(table[name], sort=True)
    values = found.to_numpy(np.float64)
    set_scale(axis, name, values)
    if len(values) <= _TICKED and _are_apart(axis.get_transform().transform(values)):
        axis.set_ticks(values, [number(value, 3) for value in values])
        axis.set_ticks([], minor=True)
    if len(values) <= most:
        return codes, values
    bins = np.arange(len(values)) * most // len(values)
    return bins[codes], np.array(pd.Series(values).groupby(bins).median(), np.float64)


def _name_ticks(axis: Axis, names: list[str]) -> None:
    is_across = axis is axis.axes.xaxis
    width = max(_ACROSS // len(names), 1) if is_across else _BESIDE
    texts = [style.wrapped(name, width) for name in names]
    slant: dict[str, Any] = {}
    if is_across and max(len(line) for text in texts for line in text.split("\n")) > width:
        texts = [style.wrapped(name, _BESIDE) for name in names]
        slant = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
    axis.set_ticks(range(len(names)), texts, fontsize="small", **slant)


def _are_apart(places: Floats) -> bool:
    return bool((np.diff(places) > np.ptp(places) / 11).all())
