"""Problems described by a few parameters, for sweeps and for the command line."""

import numpy as np

from fastequiv import checks
from fastequiv.checks import POSITIVE, UNIT, Floats
from fastequiv.problems import Quadratic
from fastequiv.problems.quadratic import Start

__all__ = ["log_spaced", "power_law", "rotated", "two_directions"]

# These are known by their name and their numbers, as in a sweep's spec.
BY_NAME = ("log_spaced", "power_law", "two_directions")


def two_directions(
    alpha: float = 0.02,
    slow: float = 0.001,
    fast: float = 0.5,
    grad_norm: float | None = None,
    rotation: int | None = None,
) -> Quadratic:
    """The study's problem: a slow direction and a fast one.

    Args:
        alpha: The slow direction's share of the initial loss, from 0 to 1.
        slow: Its curvature.
        fast: The other direction's curvature.
        grad_norm: The norm of the initial gradient. Without it, the initial loss is 1.
        rotation: If given, the seed of a random rotation; see `rotated`.

    Returns:
        The problem.
    """
    alpha = checks.number("alpha", alpha, UNIT)
    slow, fast = checks.number("slow", slow, POSITIVE), checks.number("fast", fast, POSITIVE)
    curvature, shares = two_curvatures_and_shares(alpha, slow, fast)
    return rotated(Quadratic.from_shares(curvature, shares, grad_norm=grad_norm), rotation)


def two_curvatures_and_shares(
    alpha: Floats | float, slow: Floats | float, fast: Floats | float
) -> tuple[Floats, Floats]:
    """Those of `two_directions`, or for arrays of one length, a row for each problem."""
    return np.array([slow, fast]).T, np.array([alpha, 1 - alpha]).T


def power_law(
    size: int = 1000,
    exponent: float = 1.0,
    top: float = 1.0,
    grad_norm: float | None = None,
    x0: Start = 1.0,
    seed: int = 0,
    rotation: int | None = None,
    block: int | None = None,
) -> Quadratic:
    """Curvatures `top / j^exponent`.

    Args:
        size: The number of coordinates.
        exponent: How fast the curvatures fall.
        top: The largest curvature.
        grad_norm: If given, the start is scaled so that the initial gradient has this norm.
        x0: The start, or "normal" for a standard normal one.
        seed: Picks the normal start.
        rotation: If given, the seed of a random rotation; see `rotated`.
        block: How many coordinates are rotated at a time.

    Returns:
        The problem.
    """
    problem = Quadratic.power_law(size, exponent, top, x0=x0, seed=seed)
    return rotated(_rescaled(problem, grad_norm), rotation, block)


def log_spaced(
    size: int = 1000,
    slow: float = 0.001,
    fast: float = 1.0,
    grad_norm: float | None = None,
    x0: Start = 1.0,
    seed: int = 0,
    rotation: int | None = None,
    block: int | None = None,
) -> Quadratic:
    """Curvatures at equal ratios.

    Args:
        size: The number of coordinates.
        slow: The first curvature.
        fast: The last curvature.
        grad_norm: If given, the start is scaled so that the initial gradient has this norm.
        x0: The start, or "normal" for a standard normal one.
        seed: Picks the normal start.
        rotation: If given, the seed of a random rotation; see `rotated`.
        block: How many coordinates are rotated at a time.

    Returns:
        The problem.
    """
    problem = Quadratic.log_spaced(size, slow, fast, x0=x0, seed=seed)
    return rotated(_rescaled(problem, grad_norm), rotation, block)


def rotated(problem: Quadratic, rotation: int | None = None, block: int | None = None) -> Quadratic:
    """Any problem in a random basis. To sweep it, bind the problem with `functools.partial`.

    Args:
        problem: What to rotate, by `Quadratic.rotated`.
        rotation: The seed. It is 0 if only `block` is given.
        block: Rotates each run of this many entries by itself. By default all of them mix.

    Returns:
        The rotated problem; with neither `rotation` nor `block`, the problem itself.
    """
    checks.instance("problem", problem, Quadratic, "fastequiv.Quadratic([0.001, 0.5])")
    if rotation is None and block is None:
        return problem
    return problem.rotated(0 if rotation is None else checks.seed("rotation", rotation), block)


def _rescaled(problem: Quadratic, grad_norm: float | None) -> Quadratic:
    if grad_norm is None:
        return problem
    scale = checks.number("grad_norm", grad_norm, POSITIVE) / np.sqrt((problem.gradient**2).sum())
    return Quadratic(problem.curvature, scale * problem.x0)
