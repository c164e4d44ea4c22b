"""The cells of a sweep: every combination of some axes, or a list of points."""

import itertools
import math
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastequiv import checks
from fastequiv.checks import InputError, Integers
from fastequiv.grouping import distinct

MAX_CELLS = 5 * 10**7
_NUMBER = int | float | np.number | np.bool_

Codes = dict[str, Integers]  # for each axis, each cell's index into its values
Over = Mapping[str, Any] | Sequence[Mapping[str, Any]] | pd.DataFrame


@dataclass(frozen=True)
class Axis:
    values: NDArray[Any]  # numbers, or any objects
    labels: Sequence[str] = ()  # for objects; by default, how they print

    @property
    def numeric(self) -> bool:
        return self.values.dtype.kind != "O"

    def value(self, code: int) -> Any:
        return self.values[code].item() if self.numeric else self.values[code]

    def kinds(self) -> Integers:
        """Values of one kind pass or fail the same checks: the least, the greatest, the rest."""
        if not self.numeric:
            return np.arange(len(self.values))
        return np.where(self.values == self.values.max(), 2, self.values > self.values.min())

    def column(self, codes: Integers) -> Any:
        if self.numeric:
            return self.values[codes]
        # Objects that differ but print alike, such as two lambdas, are numbered.
        alike: dict[str, dict[Hashable, int]] = {}
        texts = []
        for value, label in zip(self.values, self.labels or map(str, self.values), strict=True):
            numbers = alike.setdefault(label, {})
            number = numbers.setdefault(_identity(value), len(numbers) + 1)
            texts.append(label if number == 1 else f"{label} #{number}")
        places, labels = pd.factorize(np.array(texts, object))
        return pd.Categorical.from_codes(places[codes], pd.Index(labels))


def _identity(value: Any) -> Any:
    try:
        hash(value)
    except TypeError:
        return id(value)
    return type(value), value


def _unwrapped(value: Any) -> Any:
    """The number in an array or a tensor of no dimensions."""
    wrapped = getattr(value, "ndim", None) == 0 and not isinstance(value, np.generic)
    return value.item() if wrapped else value


def _axis(name: str, values: Any) -> Axis:
    # NumPy cannot read a tensor that has a gradient, is on a GPU, or is of bfloat16.
    if hasattr(values, "detach"):
        values = values.tolist() if values.ndim == 1 else values.detach()
    if isinstance(values, str) or not isinstance(values, Sized):
        values = list(values) if isinstance(values, Iterator) else [values]
    if isinstance(values, set | Mapping) or not len(values):
        raise InputError(f"{name} must be a list of values to try, got {checks.shown(values)}")
    typed = getattr(values, "ndim", 0) == 1 and np.asarray(values).dtype.kind in "iufb"
    if not typed and not all(isinstance(value, _NUMBER) for value in values):
        values = [_unwrapped(value) for value in values]
        if not all(isinstance(value, _NUMBER) for value in values):
            return Axis(np.fromiter(values, object, len(values)))
    array = np.array(values)
    if array.dtype.kind not in "iufb" or np.isnan(array).any():
        raise InputError(f"{name} must hold real numbers and no NaN, got {checks.shown(values)}")
    return Axis(array)


def check_size(lengths: Sequence[int]) -> None:
    if (cells := math.prod(lengths)) > MAX_CELLS:
        shape = " x ".join(f"{length:,}" for length in lengths)
        raise InputError(
            f"a sweep can hold at most {MAX_CELLS:,} cells, got {shape} = {cells:,}, "
            f"which would take about {cells * 150 / 1e9:,.0f} GB"
        )


class Grid:
    """Rows are in the user's order, with the last axis varying fastest. Work goes in another,
    set by `order_work`, which puts cells that share something next to each other."""

    def __init__(self, over: Over) -> None:
        self.points: Codes | None = None
        if isinstance(over, Mapping):
            over = {name: _unwrapped(values) for name, values in over.items()}
            check_size([len(v) if isinstance(v, Sized) else 1 for v in over.values()])
            self.axes = {name: _axis(name, values) for name, values in over.items()}
            check_size([len(axis.values) for axis in self.axes.values()])
            self.size = math.prod(len(axis.values) for axis in self.axes.values())
        else:
            self.axes, self.points = {}, {}
            for name, column in _columns(over).items():
                self.axes[name], self.points[name] = _factorised(_axis(name, column))
            self.size = len(over)
        if not self.axes or not all(isinstance(name, str) for name in self.axes):
            raise InputError("over must name what to vary, as in over={'lr': [0.01, 0.1]}")
        self.order_work(list(self.axes))

    def order_work(self, slowest_first: list[str]) -> None:
        self._order = slowest_first
        if self.points is not None:
            self._rows = np.lexsort([self.points[name] for name in reversed(slowest_first)])

    def _shape(self, names: Sequence[str]) -> list[int]:
        return [len(self.axes[name].values) for name in names]

    def _unravelled(self, cells: Integers, names: Sequence[str]) -> Codes:
        return dict(zip(names, np.unravel_index(cells, self._shape(names)), strict=True))

    def work(self, begin: int, end: int) -> tuple[Integers, Codes]:
        """The rows and the codes of a stretch of the work."""
        if self.points is not None:
            return self._rows[begin:end], self.codes(self._rows[begin:end])
        codes = self._unravelled(np.arange(begin, min(end, self.size)), self._order)
        rows = np.ravel_multi_index([codes[name] for name in self.axes], self._shape([*self.axes]))
        return np.asarray(rows), codes

    def codes(self, rows: Integers) -> Codes:
        if self.points is None:
            return self._unravelled(rows, list(self.axes))
        return {name: codes[rows] for name, codes in self.points.items()}

    def cell(self, codes: Codes, index: int) -> dict[str, Any]:
        return {name: axis.value(codes[name][index]) for name, axis in self.axes.items()}

    def cell_at(self, position: int) -> dict[str, Any]:
        """The cell at this place in the work."""
        return self.cell(self.work(position, position + 1)[1], 0)

    def run_starts(self, inner: Collection[str]) -> Sequence[int] | Integers:
        """The places in the work where an axis other than these, the fastest, changes."""
        if self.points is None:
            length = math.prod(self._shape([name for name in self.axes if name in inner]))
            return range(0, self.size + 1, length)
        changes = np.zeros(self.size - 1, bool)
        for name in self.axes.keys() - inner:
            changes |= np.diff(self.points[name][self._rows]) != 0
        return np.flatnonzero(np.r_[True, changes, True])

    def probes(self, names: Sequence[str]) -> Iterator[dict[str, Any]]:
        """A few cells that stand for all when these axes' values are checked."""
        if self.points is not None:
            kinds = [self.axes[name].kinds()[self.points[name]] for name in names]
            rows = np.sort(distinct(kinds, self.size)[0])
            yield from (self.cell(self.points, row) for row in rows)
            return
        first = {name: axis.value(0) for name, axis in self.axes.items()}
        examples = [np.unique(self.axes[name].kinds(), return_index=True)[1] for name in names]
        for codes in itertools.product(*examples):
            yield first | {n: self.axes[n].value(c) for n, c in zip(names, codes, strict=True)}


def _columns(points: Any) -> dict[str, Any]:
    if not isinstance(points, pd.DataFrame | list | tuple) or not len(points):
        raise InputError(
            f"over must be a dict of axes or a list of points, got {checks.shown(points)}"
        )
    check_size([len(points)])
    if isinstance(points, pd.DataFrame):
        return {name: points[name].to_numpy() for name in points}  # type: ignore[misc]
    for index, point in enumerate(points):
        if not isinstance(point, Mapping) or point.keys() != points[0].keys():
            raise InputError(
                f"every point must be a dict with the same keys, but point {index} is {point}"
            )
    return {name: [point[name] for point in points] for name in points[0]}


def _factorised(axis: Axis) -> tuple[Axis, Integers]:
    keys = axis.values
    if not axis.numeric:
        seen: dict[Hashable, int] = {}
        keys = np.array([seen.setdefault(_identity(value), len(seen)) for value in keys])
    _, examples, codes = np.unique(keys, return_index=True, return_inverse=True)
    return Axis(axis.values[examples]), codes
