"""Finds the rows that are equal in some columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastequiv.checks import Integers


def _sorted_into_runs(
    columns: list[NDArray[Any]], count: int
) -> tuple[Integers, NDArray[np.bool_]]:
    """An order that puts equal rows together, and where in it a new row begins."""
    varied = [column for column in columns if (column != column[0]).any()]
    order = np.lexsort(varied) if varied else np.arange(count)
    is_new = np.arange(count) == 0
    for column in varied:
        ordered = column[order]
        is_new[1:] |= ordered[1:] != ordered[:-1]
    return order, is_new


def alike(columns: list[NDArray[Any]], count: int) -> Iterator[Integers]:
    """The rows' places, split so that each part is equal in every column."""
    order, is_new = _sorted_into_runs(columns, count)
    yield from np.split(order, np.flatnonzero(is_new)[1:])


def distinct(columns: list[NDArray[Any]], count: int) -> tuple[Integers, Integers]:
    """The place of one of each distinct row, and each row's index into those."""
    order, is_new = _sorted_into_runs(columns, count)
    places = np.empty_like(order)
    places[order] = is_new.cumsum() - 1
    return order[is_new], places
