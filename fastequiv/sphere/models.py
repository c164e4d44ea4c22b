"""Scale-invariant models to simulate. Each gives a gradient at the direction `u = w/|w|`; the
simulator projects it off `w` and divides it by `|w|`, as a normalisation layer does."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastequiv import checks
from fastequiv.checks import FINITE, NON_NEGATIVE, Floats, InputError, Interval
from fastequiv.sphere.laws import SCALE

MAX_DIMENSION = 10**7


class Terms(NamedTuple):
    """The gradient `curvature·(u − target) + spread·n` at the direction `u`, for standard normal
    `n`.

    Attributes:
        curvature: Each coordinate's curvature; empty where there is no loss.
        target: The direction of least loss; empty where there is no loss.
        spread: The noise's standard deviation, for all coordinates or for each.
        correlation: The part of itself that `n` keeps from step to step.
    """

    curvature: Floats
    target: Floats
    spread: Floats
    correlation: float


def _dimension(value: Any) -> int:
    return checks.integer("dimension", value, 2, MAX_DIMENSION)


def direction(name: str, values: ArrayLike, dimension: int) -> Floats:
    vector = checks.numbers(name, values, FINITE)
    if len(vector) not in (1, dimension):
        raise InputError(f"{name} must have {dimension:,} entries, got {len(vector):,}")
    if not vector.any():
        raise InputError(f"{name} must have a direction, but is all zeros")
    vector = np.broadcast_to(vector / abs(vector).max(), dimension)
    return vector / np.linalg.norm(vector)


@dataclass(frozen=True)
class RandomGradients:
    """A model whose gradients are isotropic noise, orthogonal to the weights.

    Args:
        dimension: The number of weights, at least 2.
        unit_gradient: The root mean square of `|g|·|w|`.
        correlation: That of one gradient with the next, between −1 and 1.
    """

    dimension: int = 128
    unit_gradient: float = 1.0
    correlation: float = 0.0

    def __post_init__(self) -> None:
        self.__dict__.update(
            dimension=_dimension(self.dimension),
            unit_gradient=checks.number("unit_gradient", self.unit_gradient, SCALE),
            correlation=checks.number("correlation", self.correlation, Interval(-1, 1, "()")),
        )

    def terms(self) -> Terms:
        """The model as the simulator takes it.

        Returns:
            Noise, and no loss.
        """
        spread = self.unit_gradient / math.sqrt(self.dimension - 1)
        return Terms(np.empty(0), np.empty(0), np.array([spread]), self.correlation)


class NormalisedQuadratic:
    """A model with the loss `½ Σ curvature·(u − target)²` at the direction `u = w/|w|`.

    Args:
        curvature: Each coordinate's curvature. There must be at least two coordinates.
        target: The direction of least loss, which is scaled to length 1.
        noise: The variance of one example's gradient, for all coordinates or for each.
        batch_size: The number of examples in a gradient.

    Attributes:
        dimension: The number of weights.
    """

    def __init__(
        self,
        curvature: ArrayLike,
        target: ArrayLike = 1.0,
        noise: ArrayLike = 0.0,
        batch_size: float = 1,
    ) -> None:
        self.curvature = checks.numbers("curvature", curvature, NON_NEGATIVE)
        self.noise = checks.numbers("noise", noise, NON_NEGATIVE)
        given = checks.numbers("target", target, FINITE)
        length = checks.same_length(curvature=self.curvature, target=given, noise=self.noise)
        self.dimension = checks.integer("the length of curvature", length, 2, MAX_DIMENSION)
        self.target = direction("target", given, self.dimension)
        self.batch_size = checks.number("batch_size", batch_size, Interval(1, 1e50))

    def terms(self) -> Terms:
        """The model as the simulator takes it.

        Returns:
            The loss, and the noise of a batch.
        """
        arrays = self.curvature, self.target, np.sqrt(self.noise / self.batch_size)
        curvature, target, spread = (np.broadcast_to(a, self.dimension).copy() for a in arrays)
        return Terms(curvature, target, spread, 0.0)

    def __repr__(self) -> str:
        return f"NormalisedQuadratic({self.dimension:,} dimensions, batch_size={self.batch_size:g})"


class OwnGradient:
    """A model with your own gradient, which Numba compiles.

    Args:
        gradient: A function of `(u)` or `(u, noise)`. `u` has length 1, `noise` holds as many fresh
            standard normal numbers, and the result is an array like them.
        dimension: The number of weights, at least 2.

    Attributes:
        takes_noise: Whether `gradient` has the second parameter.
    """

    def __init__(self, gradient: Callable[..., Any], dimension: int) -> None:
        self.gradient, self.dimension = (
            getattr(gradient, "py_func", gradient),
            _dimension(dimension),
        )
        code = self.gradient.__code__ if inspect.isfunction(self.gradient) else None
        if not code or code.co_argcount not in (1, 2) or code.co_kwonlyargcount:
            raise InputError(
                f"gradient must be a function of (u) or (u, noise), got {checks.shown(gradient)}"
            )
        self.takes_noise = code.co_argcount == 2

    def terms(self) -> Terms:
        """The model as the simulator takes it.

        Returns:
            Empty terms, since the function gives the whole gradient.
        """
        return Terms(np.empty(0), np.empty(0), np.empty(0), 0.0)

    def __repr__(self) -> str:
        return f"OwnGradient({self.gradient.__name__}, {self.dimension})"


Model = RandomGradients | NormalisedQuadratic | OwnGradient
