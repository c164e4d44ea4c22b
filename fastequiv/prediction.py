"""What the equivalent-time formulas say."""

from collections.abc import Sequence
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from fastequiv import checks, predictors
from fastequiv.checks import FRACTION, Floats, InputError, Interval
from fastequiv.counts import LAST_STEP, Steps, decoded
from fastequiv.endpoints import ENDPOINTS, Endpoint
from fastequiv.engine import check_reachable
from fastequiv.optimizers import Optimizer, OptimizerColumns, check_optimizer
from fastequiv.predictors import PREDICTORS, OneProblem, Questions
from fastequiv.predictors.clocks.catalogue import Coordinates, clock_of
from fastequiv.predictors.gradient import gradient_size
from fastequiv.problems import Quadratic
from fastequiv.progress import shows_progress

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
@shows_progress("steps")
def equivalent_time(
    optimizer: Optimizer, steps: ArrayLike, grad: ArrayLike | None = None, method: str = "startup"
) -> float | Floats:
    """The clock `U`: how far a weight moves in `steps` steps under a constant gradient, divided by
    that gradient.

    Args:
        optimizer: Whose clock to read.
        steps: A step count, or a sequence of them.
        grad: The gradient's size in one coordinate, not its norm; or a sequence of sizes. Adaptive
            optimizers need it.
        method: "startup" for the full clock, or "steady" to leave out the start-up.

    Returns:
        `U`, with an axis for each sequence, steps first. It is NaN once the clock has turned
        chaotic, so that the last bits of `grad` decide it.

    Raises:
        ValueError: If there is no steady clock, or the clock cannot be stepped that far.

    >>> import fastequiv as fe
    >>> round(fe.equivalent_time(fe.SGD(lr=0.1, momentum=0.9), steps=100), 4)
    91.0002
    """
    check_optimizer("optimizer", optimizer)
    counts = checks.integers("steps", steps, 0, LAST_STEP)
    sizes = None if grad is None else _gradient_sizes(grad)
    ordered, places = np.unique(np.ones(1) if sizes is None else sizes, return_inverse=True)
    where = Coordinates(None if sizes is None else ordered)
    steady = checks.choice("method", method, ("steady", "startup")) == "steady"
    clock = clock_of(optimizer, lambda: where, steady)
    if clock is None:
        raise InputError(f"{optimizer} has no steady clock, since U/T has no positive limit")
    times = np.empty((len(counts), len(ordered)))
    chaotic_from = clock.chaotic_from(int(counts.max()))
    for row in np.argsort(counts):
        time = clock.core.at(int(counts[row]))
        times[row] = clock.spread(np.where(counts[row] < chaotic_from, time, np.nan))
    shaped: Floats = times[:, places].reshape(np.shape(steps) + np.shape(grad))  # type: ignore[arg-type]
    return shaped if shaped.ndim else float(shaped)


@shows_progress("steps")
def predict_steps(
    t0: int,
    reference: Optimizer,
    optimizer: Optimizer,
    method: str = "startup",
    *,
    q: float | None = None,
    problem: Quadratic | None = None,
    grad: float | None = None,
    grad_norm: float | None = None,
    parameters: int | None = None,
    losses: ArrayLike | None = None,
    endpoint: Endpoint = "sustained",
) -> Steps | None:
    """The steps that `optimizer` should need for what `reference` did in `t0`.

    Args:
        t0: The steps that the reference took.
        reference: The optimizer that took them.
        optimizer: The optimizer to predict for.
        method: "startup" matches the full clocks and "steady" their long-run slopes. Two more
            serve SGD at a constant rate: "curvature" solves the one direction on which the
            reference takes t0 steps, and "fit" the problem fitted to the reference's curve.
            `fit_loss_curve` also gives a range. `predictors.register` adds others.
        q: For "curvature" and "fit", the fraction of the loss reached at t0.
        problem: Gives an adaptive clock its gradients, and "fit" the reference's curve.
        grad: Instead of a problem, the gradient's size in one coordinate, for an adaptive clock.
            It is not the norm, which is larger by the square root of the number of weights.
        grad_norm: Instead of that, the norm of the whole gradient, as a training script logs it.
        parameters: The number of weights, which `grad_norm` needs.
        losses: Instead of a problem, the reference's losses at steps 0 to t0, for "fit".
        endpoint: For "curvature" and "fit", the endpoint that t0 and the answer count to.

    Returns:
        The count; `NEVER` (infinity) if it is shown that the optimizer does not get there; or None
        for no prediction. That is when there is no steady clock, a clock is chaotic or cannot be
        followed far enough, or no direction takes the reference t0 steps.

    Raises:
        ValueError: If the method does not apply to these optimizers, or lacks an argument.

    >>> import fastequiv as fe
    >>> fe.predict_steps(3466, fe.SGD(lr=0.1), fe.SGD(lr=0.1, momentum=0.9))
    356
    >>> fe.predict_steps(45, fe.SGD(lr=0.1), fe.SGD(lr=0.1, momentum=0.9), "curvature", q=0.01)
    44
    """
    checks.choice("method", method, PREDICTORS)
    gradient = grad, grad_norm, parameters
    questions = question(t0, reference, optimizer, q, problem, gradient, losses, endpoint)
    return predictions(questions, method)[method]


def question(
    t0: int,
    reference: Optimizer,
    optimizer: Optimizer,
    q: float | None,
    problem: Quadratic | None,
    gradient: tuple[float | None, float | None, int | None],
    losses: ArrayLike | None,
    endpoint: Endpoint,
) -> Questions:
    """The arguments of `predict_steps`, checked, as a batch of one."""
    t0 = checks.integer("t0", t0, 0, LAST_STEP)
    check_optimizer("reference", reference)
    check_optimizer("optimizer", optimizer)
    checks.choice("endpoint", endpoint, ENDPOINTS)
    asked = Questions(
        np.array([t0]), OptimizerColumns(reference), OptimizerColumns(optimizer), endpoint
    )
    if q is not None:
        asked.q = np.array([checks.number("q", q, FRACTION)])
        check_reachable(asked.q, 1.0)
    grad, asked.grad_norm = gradient_size(*gradient), gradient[1]
    if problem is not None:
        checks.instance("problem", problem, Quadratic, "fastequiv.Quadratic([0.001, 0.5])")
        if grad is not None:
            raise InputError("give problem or grad, not both: the problem has its own gradient")
        asked.problems = OneProblem(problem)
    if grad is not None:
        asked.grad = float(_gradient_sizes(checks.number("grad", grad, checks.FINITE))[0])
    if losses is not None:
        asked.losses = checks.numbers("losses", losses, checks.FINITE)
    return asked


def predictions(asked: Questions, names: str | Sequence[str] | None) -> dict[str, Steps | None]:
    """One question's answers by these predictors, or by the defaults that have what they need."""
    found = {}
    for predictor in predictors.choose(names, [(asked.reference.like, asked.optimizer.like)]):
        lack = predictor.lack(asked)
        if lack is None:
            found[predictor.name] = decoded(predictor.predict(asked)[0])
        elif names is not None:
            raise InputError(f"method={predictor.name!r} {lack}")
    return found
