"""Validation of users' values. Every message names the argument, the value and what is allowed."""

import math
import re
import reprlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

MAX_SIZE = 10**8

_NOT_COUNTS = (str, bool)
_MAY_BE_FLAGS = (int, np.bool_, np.integer)


class InputError(ValueError):
    """A value that fastequiv cannot work with."""


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    ends: str = "[]"

    def __contains__(self, value: float) -> bool:
        above = value >= self.low if self.ends[0] == "[" else value > self.low
        return above and (value <= self.high if self.ends[1] == "]" else value < self.high)

    def __str__(self) -> str:
        return f"{self.ends[0]}{self.low:g}, {self.high:g}{self.ends[1]}"


# The outer limits keep every square that a kernel forms within the range of a double.
FINITE = Interval(-1e50, 1e50)
NON_NEGATIVE = Interval(0, 1e50)
POSITIVE = Interval(0, 1e50, "(]")
UNIT = Interval(0, 1)
BELOW_ONE = Interval(0, 1, "[)")
FRACTION = Interval(0, 1, "()")


def shown(value: object) -> str:
    return reprlib.repr(value.item() if isinstance(value, np.generic) else value)


def number(name: str, value: Any, allowed: Interval) -> float:
    """Also accepts an array or a tensor of one element, as torch does for a rate."""
    if type(value) is float and value in allowed:
        return value
    try:
        if set(getattr(value, "shape", ())) == {1} and not _is_masked(value):
            value = value.item()
        is_scalar = not isinstance(value, str | bytes | bool | complex) and not np.ndim(value)
        result = float(value) if is_scalar else math.nan
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if result not in allowed:
        raise InputError(f"{name} must be a number in {allowed}, got {shown(value)}")
    return result


def integer(name: str, value: Any, low: int, high: int) -> int:
    """Also accepts a float with no fraction, such as 1e6."""
    try:
        whole = not isinstance(value, _NOT_COUNTS) and int(value) == value
    except (TypeError, ValueError, OverflowError):
        whole = False
    if not whole or not low <= value <= high:
        raise InputError(f"{name} must be an integer in [{low:,}, {high:,}], got {shown(value)}")
    return int(value)


def seed(name: str, value: Any) -> int:
    return integer(name, value, 0, 2**63 - 1)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, _MAY_BE_FLAGS) or value not in (0, 1):
        raise InputError(f"{name} must be True or False, got {shown(value)}")
    return bool(value)


def choice(name: str, value: Any, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise InputError(
            f"{name} must be one of {', '.join(allowed)}, got {shown(value)}"
            + suggestion(value, allowed)
        )
    return value


THOUSANDS = re.compile(r"(?<![\w.])\d{1,3},\d{3}(?![\w.])")


def ungrouped(name: str, text: str) -> None:
    """In a written list, `1,024` would pass for 1 and 24, and `0,01` for 0 and 1. Milestones are
    written in order, so `step([1,500, 2,500])` holds two of them."""
    found = re.search(r"\d+[,\s]0\d+", text)
    if not found and (listed := re.search(r"step\((milestones\s*=\s*)?[\[(]([\d,\s]+)", text)):
        milestones = [int(digits) for digits in re.findall(r"\d+", listed[2])]
        found = THOUSANDS.search(listed[2]) if milestones != sorted(milestones) else None
    if found:
        raise InputError(
            f"{name} holds {found[0]!r}, which looks like one number; write numbers like 1024 "
            "and 0.01, since commas and spaces separate them"
        )


def suggestion(word: object, known: Collection[str]) -> str:
    from difflib import get_close_matches

    by_lower_case = {name.lower(): name for name in known}
    close = get_close_matches(str(word).lower(), by_lower_case, n=1)
    return f"; did you mean {by_lower_case[close[0]]}?" if close else ""


def instance(name: str, value: object, kind: type, example: str) -> None:
    if not isinstance(value, kind):
        raise InputError(f"{name} must be something like {example}, got {shown(value)}")


def _is_masked(values: Any) -> bool:
    """NumPy's own test would load `numpy.ma`, which takes longer than a small question."""
    mask = getattr(values, "mask", None) if isinstance(values, np.ndarray) else None
    return mask is not None and bool(np.any(mask))


def _array(name: str, values: Any) -> NDArray[Any]:
    if isinstance(values, range) and len(values) > MAX_SIZE:
        raise InputError(f"{name} may hold at most {MAX_SIZE:,} values, got {len(values):,}")
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InputError(f"{name} must hold real numbers, got {shown(values)}: {error}") from None
    if array.dtype.kind not in "iuf" or _is_masked(values):
        raise InputError(f"{name} must hold real numbers, got {shown(values)}")
    if array.ndim > 1:
        raise InputError(f"{name} must be a number or a flat sequence, got shape {array.shape}")
    if not 0 < array.size <= MAX_SIZE:
        raise InputError(f"{name} must hold 1 to {MAX_SIZE:,} values, got {array.size:,}")
    return array


def numbers(name: str, values: Any, allowed: Interval) -> Floats:
    """A read-only float64 copy, with one dimension."""
    given = _array(name, values)
    array = np.array(given, dtype=np.float64, ndmin=1)
    for extreme in (array.argmin(), array.argmax()):  # both find a NaN first
        if float(array[extreme]) not in allowed:
            number(f"{name}[{extreme}]" if given.ndim else name, array[extreme], allowed)
    array.flags.writeable = False
    return array


def integers(name: str, values: Any, low: int, high: int) -> Integers:
    array = np.atleast_1d(_array(name, values))
    for suspect in (array.argmin(), array.argmax(), (array != np.floor(array)).argmax()):
        integer(f"{name}[{suspect}]", array[suspect].item(), low, high)
    return array.astype(np.int64)


def same_length(**arrays: Floats | None) -> int:
    """The length that the arrays share, single values aside."""
    lengths = {name: len(a) for name, a in arrays.items() if a is not None and len(a) != 1}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise InputError(f"lengths must agree, or be 1: {listed}")
    return max(lengths.values(), default=1)
