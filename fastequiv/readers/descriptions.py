"""A problem as the command line and a sweep's spec describe it."""

from typing import Any

import numpy as np

from fastequiv import checks, families
from fastequiv.checks import Floats, InputError
from fastequiv.problems import Quadratic

FILE_KEYS = ("spectrum", "hessian", "least_squares")
SOURCES = ("curvature", "power_law", "log_spaced", *FILE_KEYS)


def described_problem(
    *,
    exponent: float | None = None,
    grad_norm: float | None = None,
    drop_negative: bool = False,
    y_column: str | int | None = None,
    x0_seed: int | None = None,
    rotation: int | None = None,
    block: int | None = None,
    **given: Any,
) -> Quadratic:
    """A problem from one of `SOURCES`, at most one way to give its start, and `optimum`,
    `multiplicity` and `noise`, which may be the word "curvature". Each of `FILE_KEYS` is a path.
    `x0_seed` picks the start where `x0` is "normal". `rotation` and `block` are those of
    `families.rotated`."""
    source, value = _one_of(given, SOURCES)
    if exponent is not None and source != "power_law":
        raise InputError("exponent goes with power_law")
    if checks.flag("drop_negative", drop_negative) and source not in ("spectrum", "hessian"):
        raise InputError("drop_negative goes with spectrum or hessian")
    if y_column is not None and source != "least_squares":
        raise InputError("y_column goes with least_squares")
    if grad_norm is not None:
        if "share" not in given:
            raise InputError("grad_norm goes with share; x0 and gradient already set the scale")
        given["grad_norm"] = grad_norm
    if x0_seed is not None:
        given["seed"] = start_seed(x0_seed, given.get("x0"))
    if source in ("hessian", "least_squares"):
        problem = _dense(source, value, drop_negative, y_column, given)
    else:
        problem = _diagonal(source, value, drop_negative, exponent, given)
    return families.rotated(problem, rotation, block)


def _dense(
    source: str, path: Any, drop_negative: bool, y_column: str | int | None, given: dict[str, Any]
) -> Quadratic:
    from fastequiv.readers import matrices

    noise = given.pop("noise", None)
    allowed = ("x0", "seed", "optimum") if source == "hessian" else ()
    if others := [name for name in given if name not in allowed]:
        reason = "takes x0 and optimum" if allowed else "starts from zero weights"
        raise InputError(f"{others[0]} does not go with {source}, which {reason}")
    if source == "hessian":
        hessian, x0 = matrices.read_hessian(path), given.pop("x0", 1.0)
        problem = Quadratic.from_hessian(hessian, x0, drop_negative=drop_negative, **given)
    else:
        problem = Quadratic.from_least_squares(*matrices.read_least_squares(path, y_column))
    if noise is None:
        return problem
    return problem.with_noise(_variances(noise, problem.curvature))


def _diagonal(
    source: str, value: Any, drop_negative: bool, exponent: float | None, given: dict[str, Any]
) -> Quadratic:
    if source == "spectrum":
        from fastequiv.readers.spectra import read_spectrum  # which loads pandas

        curvature, weights = read_spectrum(value, drop_negative=drop_negative)
        if weights is not None and "multiplicity" in given:
            raise InputError(f"{value} has weights, so multiplicity must not be given too")
        given = {"multiplicity": weights, "basis": "eigenvectors", **given}
    else:
        curvature = _curvature(source, value, 1.0 if exponent is None else exponent)
    given["noise"] = _variances(given.get("noise"), curvature)
    start, value = _one_of(given, ("x0", "share", "gradient"), default=("x0", 1.0))
    if start == "share":
        return Quadratic.from_shares(curvature, value, **given)
    if start == "x0":
        return Quadratic(curvature, value, **given)
    return Quadratic.from_gradient(curvature, value, **given)


def _variances(noise: Any, curvature: Floats) -> Any:
    return curvature if isinstance(noise, str) and noise == "curvature" else noise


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
