"""Why the clocks missed, in the cases where the problem and the optimizers show it."""

from fastequiv.measure import loss_floor
from fastequiv.optimizers import SGD, Optimizer
from fastequiv.problems import Quadratic

_TELLING = 0.1  # the part of q, or of the weights, from which noise or decay counts
_EARLY = 0.9  # the q down to which the adaptive clocks serve


def noise_reason(
    problem: Quadratic, optimizer: Optimizer, q: float, batch_size: float | None
) -> str | None:
    if batch_size is None or not optimizer.linear or problem.basis == "fitted":
        return None
    floor = loss_floor(problem, optimizer, batch_size=batch_size)
    if not _TELLING * q <= floor - loss_floor(problem, optimizer) < q:
        return None
    return f"With noise the loss levels off at {floor / q:.0%} of the target, which no clock sees."


def oscillation_reason(problem: Quadratic, optimizer: Optimizer, q: float) -> str | None:
    if not (isinstance(optimizer, SGD) and optimizer.linear and optimizer.momentum):
        return None
    momentum = optimizer.momentum
    slope = problem.curvature ** (1 - optimizer.preconditioner) + optimizer.weight_decay
    h = optimizer.lr * (1 - optimizer.dampening) * slope
    # Where the roots of a direction's recurrence stop being real and positive.
    edge = (1 - momentum**0.5) ** 2
    if optimizer.nesterov:
        edge = ((1 - momentum) / (1 + momentum)) ** 2
    calm = float(problem.shares[h <= edge].sum())
    if calm > q * (1 + 1e-9):
        return None
    if not calm:
        return "Momentum makes every direction oscillate, which no clock sees."
    share = f"{100 * calm:.3g}%"
    return f"The slow directions' share, {share}, is not above q, so oscillation sets the count."


def adaptive_reason(optimizer: Optimizer, q: float, steps: int) -> str | None:
    """For a clock that predicts more than the `steps` that the optimizer took."""
    settings = optimizer.settings
    if optimizer.rule is None or "eps" not in settings or q >= _EARLY:
        return None
    decay = settings.get("weight_decay", 0)
    if optimizer.decays_in_gradient or steps * settings["lr"] * decay > _TELLING:
        return None
    return f"A clock shrinks the step with the gradient, but {optimizer.name}'s shrinks far less."
