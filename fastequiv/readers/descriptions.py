"""A problem as the command line and a sweep's spec describe it."""

from typing import Any

import numpy as np

from fastequiv import checks, families
from fastequiv.checks import Floats, InputError
from fastequiv.problems import Quadratic


def described_problem(
    *,
    exponent: float | None = None,
    grad_norm: float | None = None,
    drop_negative: bool = False,
    x0_seed: int | None = None,
    rotation: int | None = None,
    block: int | None = None,
    **given: Any,
) -> Quadratic:
    """A problem from one way to give its spectrum, at most one to give its start, and `optimum`,
    `multiplicity` and `noise`, which may be the word "curvature". `spectrum` is the path of a file
    for `read_spectrum`. `x0_seed` picks the start where `x0` is "normal". `rotation` and `block`
    are those of `families.rotated`."""
    spectrum, value = _one_of(given, ("curvature", "power_law", "log_spaced", "spectrum"))
    if exponent is not None and spectrum != "power_law":
        raise InputError("exponent goes with power_law")
    if checks.flag("drop_negative", drop_negative) and spectrum != "spectrum":
        raise InputError("drop_negative goes with spectrum")
    if spectrum == "spectrum":
        from fastequiv.readers.spectra import read_spectrum  # which loads pandas

        curvature, weights = read_spectrum(value, drop_negative=drop_negative)
        if weights is not None and "multiplicity" in given:
            raise InputError(f"{value} has weights, so multiplicity must not be given too")
        given = {"multiplicity": weights, "basis": "eigenvectors", **given}
    else:
        curvature = _curvature(spectrum, value, 1.0 if exponent is None else exponent)
    if isinstance(given.get("noise"), str) and given["noise"] == "curvature":
        given["noise"] = curvature
    start, value = _one_of(given, ("x0", "share", "gradient"), default=("x0", 1.0))
    if x0_seed is not None:
        given["seed"] = start_seed(x0_seed, value if start == "x0" else None)
    if start == "share":
        problem = Quadratic.from_shares(curvature, value, grad_norm=grad_norm, **given)
    elif grad_norm is not None:
        raise InputError("grad_norm goes with share; x0 and gradient already set the scale")
    elif start == "x0":
        problem = Quadratic(curvature, value, **given)
    else:
        problem = Quadratic.from_gradient(curvature, value, **given)
    return families.rotated(problem, rotation, block)


def start_seed(x0_seed: Any, x0: Any) -> int:
    """A description calls it `x0_seed`, since its `seed` is that of sampled noise."""
    if not isinstance(x0, str):
        raise InputError("x0_seed picks a random start, so it needs x0 to be 'normal'")
    return checks.seed("x0_seed", x0_seed)


def _one_of(
    given: dict[str, Any], names: tuple[str, ...], default: tuple[str, Any] | None = None
) -> tuple[str, Any]:
    found = [(name, given.pop(name)) for name in names if name in given]
    if len(found) == 1 or (not found and default):
        return found[0] if found else default  # type: ignore[return-value]
    got = " and ".join(name for name, _ in found) or "none"
    raise InputError(f"the problem needs one of {', '.join(names)}; got {got}")


def _curvature(spectrum: str, value: Any, exponent: float) -> Floats:
    if spectrum == "power_law":
        return Quadratic.power_law(value, exponent).curvature
    if spectrum == "curvature":
        return checks.numbers("curvature", value, checks.NON_NEGATIVE)
    if np.shape(value) != (3,):
        raise InputError(f"log_spaced must be a size, a low and a high curvature, got {value}")
    return Quadratic.log_spaced(*value).curvature
