"""The closed forms in which an optimizer can declare its clock U.

Each field is one number, or an array with a value for each cell of a sweep.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from fastequiv.checks import Floats

Numbers = Any  # an optimizer's settings as attributes, each one number or an array


def buffer_gain(s: Numbers) -> Any:
    """The part of a gradient that enters SGD's momentum buffer, after the first step."""
    return 1 - s.dampening * (s.momentum != 0)


class AsSGD(NamedTuple):
    """The clock of SGD with these settings, times `curvature^−power`, over a divisor: `eps`, plus
    the gradient's size if it is `adaptive`.

    Attributes:
        lr: The rate.
        momentum: The part of the buffer that each step keeps.
        dampening: The part of each later gradient that stays out of the buffer.
        nesterov: Whether a step looks ahead.
        decay: The weight decay.
        power: The power of the curvature by which the gradient is divided.
        eps: The constant in the divisor.
        adaptive: Whether the divisor also holds the gradient's size.
    """

    lr: Any
    momentum: Any = 0.0
    dampening: Any = 0.0
    nesterov: Any = False
    decay: Any = 0.0
    power: Any = 0.0
    eps: Any = 1.0
    adaptive: bool = False

    def slope_and_lag(self) -> tuple[Any, Any]:
        """Without decay, `U(T) = slope·T − lag·(1 − momentum^T)`. Fractions stay exact.

        Returns:
            `slope` and `lag`.
        """
        buffer = buffer_gain(self) / (1 - self.momentum)
        lag = self.lr * (buffer - 1) / (1 - self.momentum)
        return self.lr * buffer, lag * (1 + self.nesterov * (self.momentum - 1))


class SumOfSteps(NamedTuple):
    """Step t adds `term(settings, gradient's size, t)`, which has no singularity at Re t > 1.

    Attributes:
        term: That function, which takes arrays.
        bounded: Whether the terms come to fall as `t^−1.5`.
    """

    term: Callable[[Numbers, Floats, Floats], Floats]
    bounded: bool = False


class Fading(NamedTuple):
    """The steps differ from those of the steady clock by a part that falls as `ratio^t`.

    Attributes:
        ratio: The factor by which that part falls in a step.
    """

    ratio: Any


StartupForm = AsSGD | SumOfSteps | Fading
NO_SLOPE = AsSGD(lr=0.0)  # the steady form where U/T has no positive limit
