"""The gradient's size for an adaptive clock: per coordinate, or from the norm that people log."""

import math

from fastequiv import checks
from fastequiv.checks import InputError, Interval


def gradient_size(
    grad: float | None, grad_norm: float | None, parameters: int | None
) -> float | None:
    """The size per coordinate, or None if nothing was given."""
    if grad_norm is None and parameters is None:
        return grad
    if grad is not None:
        raise InputError(
            "grad is the gradient's size in one coordinate, so it takes no grad_norm or "
            "parameters; for a logged norm, give grad_norm and parameters instead of grad"
        )
    if grad_norm is None or parameters is None:
        raise InputError(
            "grad_norm and parameters go together: a clock needs the gradient's size in one "
            "coordinate, which is the norm over the square root of the number of weights"
        )
    count = checks.integer("parameters", parameters, 1, 10**15)
    return checks.number("grad_norm", grad_norm, Interval(1e-90, 1e100)) / math.sqrt(count)
