"""Step counts that may be absent or infinite, in arrays and as users see them."""

import math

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


def decoded(code: int) -> Steps | None:
    return NEVER if code == FOREVER else finite(code)


def finite(code: int) -> int | None:
    """The count, unless it is absent or infinite."""
    return int(code) if 0 <= code < FOREVER else None
