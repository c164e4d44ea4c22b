"""What the equivalent-time formulas say."""

from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from fastequiv import checks
from fastequiv.checks import FRACTION, Floats, InputError, Interval
from fastequiv.clocks.catalogue import Coordinates
from fastequiv.clocks.convert import CLOCKS, Converter
from fastequiv.clocks.search import Steps
from fastequiv.engine.skipping import LAST_STEP
from fastequiv.optimizers import Optimizer, check_optimizer
from fastequiv.problem import Quadratic

METHODS = tuple(CLOCKS)
_GRADIENT = Interval(1e-100, 1e100)


def _gradient_sizes(grad: ArrayLike) -> Floats:
    sizes = np.abs(checks.numbers("grad", grad, Interval(-_GRADIENT.high, _GRADIENT.high)))
    return checks.numbers("grad", sizes if len(sizes) > 1 else sizes[0], _GRADIENT)


@overload
def equivalent_time(
    optimizer: Optimizer, steps: int, grad: float | None = None, method: str = "startup"
) -> float: ...
@overload
def equivalent_time(
    optimizer: Optimizer, steps: ArrayLike, grad: ArrayLike | None = None, method: str = "startup"
) -> Floats: ...
def equivalent_time(
    optimizer: Optimizer, steps: ArrayLike, grad: ArrayLike | None = None, method: str = "startup"
) -> float | Floats:
    """The clock `U`: how far a weight moves in `steps` steps under a constant gradient, divided by
    that gradient. Adaptive optimizers need its size, `grad`. `method="steady"` leaves out the
    start-up. Sequences of steps and of sizes give an axis each, in that order.

    >>> import fastequiv as fe
    >>> round(fe.equivalent_time(fe.SGD(lr=0.1, momentum=0.9), steps=100), 4)
    91.0002
    """
    check_optimizer("optimizer", optimizer)
    counts = checks.integers("steps", steps, 0, LAST_STEP)
    sizes = None if grad is None else _gradient_sizes(grad)
    ordered, places = np.unique(np.ones(1) if sizes is None else sizes, return_inverse=True)
    where = Coordinates(None if sizes is None else ordered)
    clock = CLOCKS[checks.choice("method", method, CLOCKS)](optimizer, where)
    if clock is None:
        raise InputError(f"{optimizer} has no steady clock, since U/T has no positive limit")
    times = np.empty((len(counts), len(ordered)))
    for row in np.argsort(counts):
        times[row] = clock.at(int(counts[row]))
    shaped: Floats = times[:, places].reshape(np.shape(steps) + np.shape(grad))  # type: ignore[arg-type]
    return shaped if shaped.ndim else float(shaped)


def predict_steps(
    t0: int,
    reference: Optimizer,
    optimizer: Optimizer,
    method: str = "startup",
    *,
    q: float | None = None,
    problem: Quadratic | None = None,
    grad: float | None = None,
) -> Steps | None:
    """The steps that `optimizer` should need for what `reference` did in `t0`.

    "startup" matches the full clocks and "steady" their long-run slopes. Adaptive optimizers need
    the `problem`, or one gradient size `grad`. The answer is `NEVER` (infinity) if the clock never
    gets there, and None if there is no steady clock.

    >>> import fastequiv as fe
    >>> fe.predict_steps(3466, fe.SGD(lr=0.1), fe.SGD(lr=0.1, momentum=0.9))
    356
    """
    t0 = checks.integer("t0", t0, 0, LAST_STEP)
    check_optimizer("reference", reference)
    check_optimizer("optimizer", optimizer)
    checks.choice("method", method, METHODS)
    if q is not None:
        checks.number("q", q, FRACTION)
    if problem is not None:
        checks.instance("problem", problem, Quadratic, "fastequiv.Quadratic([0.001, 0.5])")
        if grad is not None:
            raise InputError("give problem or grad, not both: the problem has its own gradient")
    if grad is not None:
        grad = float(_gradient_sizes(checks.number("grad", grad, checks.FINITE))[0])
    return Converter(problem, grad).convert(t0, reference, optimizer, method)
