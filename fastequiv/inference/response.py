"""SGD on one direction in closed form, for whole grids of curvatures and steps at once.

This is for inference, which needs eight digits of many values. The kernels decide every count.
"""

import numpy as np

from fastequiv.checks import Floats
from fastequiv.engine.native import Records
from fastequiv.optimizers import SGD


def gain(settings: Records) -> Floats:
    """The part of a gradient that enters the momentum buffer."""
    return np.where(settings["momentum"] > 0, 1 - settings["dampening"], 1.0)


def reach(settings: Records, steps: Floats | float) -> Floats:
    """An upper bound on the clock U."""
    return settings["lr"] * steps / (1 - settings["momentum"])  # type: ignore[no-any-return]


def stability_edge(sgd: SGD) -> float:
    """The curvature above which it diverges."""
    pull = 1 + 2 * sgd.momentum if sgd.nesterov else 1 - sgd.dampening * (sgd.momentum > 0)
    edge = max(2 * (1 + sgd.momentum) / (sgd.lr * max(pull, 1e-100)) - sgd.weight_decay, 0)
    with np.errstate(over="ignore"):
        return float(np.float64(edge) ** (1 / max(1 - sgd.preconditioner, 1e-9)))


def error_after(settings: Records, slope: Floats, steps: Floats) -> Floats:
    """The signed error over its start, where `slope` is curvature plus weight decay. The
    arguments broadcast."""
    h, momentum, nesterov = settings["lr"] * slope, settings["momentum"], settings["nesterov"]
    with np.errstate(all="ignore"):
        if not momentum.any() and (h < 1).all():
            return np.exp(steps * np.log1p(-h))  # type: ignore[no-any-return]
        # The roots of the recurrence are 1 − s, where s² − 2·middle·s + pull = 0.
        pull = h * gain(settings)
        middle = (1 - momentum * (1 - nesterov * h) + pull) / 2
        gap = middle**2 - pull
        gap = np.where(np.abs(gap) < 1e-14 * pull, 1e-14 * pull, gap)  # critical damping
        fast = middle + np.sqrt(gap + 0j)
        slow = pull / fast
        weight = (fast - h * (1 + nesterov * momentum)) / (fast - slow)
        return _mode(weight, slow, steps) + _mode(1 - weight, fast, steps)


def _mode(weight: np.ndarray, s: np.ndarray, steps: Floats) -> Floats:
    """The real part of `weight·(1 − s)^steps`, which keeps the digits of a tiny s."""
    near_one = np.log1p(s.real * (s.real - 2) + s.imag**2) / 2
    decay = np.maximum(np.where(np.abs(s) < 0.5, near_one, np.log(np.abs(1 - s))), -700)
    turned = np.cos(np.angle(weight) + steps * np.angle(1 - s))
    return np.abs(weight) * np.exp(steps * decay) * turned  # type: ignore[no-any-return]
