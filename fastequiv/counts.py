"""Step counts that may be absent or infinite, in arrays and as users see them."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastequiv.checks import Integers

Steps = int | float  # a count, or NEVER
NEVER = math.inf
LAST_STEP = 2**62  # the largest count that is followed

# What an int64 array holds for None and for NEVER. The kernels use the same two values.
ABSENT = -1
FOREVER = 2**63 - 1


def encoded(steps: Steps | None) -> int:
    """A count as arrays hold it. One that is too large to hold is absent."""
    if steps == NEVER:
        return FOREVER
    return ABSENT if steps is None or steps >= FOREVER else int(steps)


def column(steps: Sequence[Steps | None]) -> Integers:
    """Predictions as an array. A single call may predict a count that is too large for int64, so
    an array with such a count holds Python's integers."""
    codes = [one if one and FOREVER < one < NEVER else encoded(one) for one in steps]
    return np.array(codes, object if max(codes) > FOREVER else np.int64)


def storable(codes: Integers) -> Integers:
    """A `column` in int64, without the counts that are too large for that."""
    if codes.dtype == object:
        codes = np.where(codes > FOREVER, ABSENT, codes)
    return codes.astype(np.int64, copy=False)


def decoded(code: int) -> Steps | None:
    if code == FOREVER:
        return NEVER
    return None if code < 0 else int(code)


def not_finite(codes: Integers) -> NDArray[np.bool_]:
    return (codes < 0) | (codes == FOREVER)  # type: ignore[no-any-return]


def finite(code: int) -> int | None:
    """The count, unless it is absent or infinite."""
    return int(code) if 0 <= code < FOREVER else None
