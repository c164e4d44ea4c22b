"""SGD on one direction in closed form, for whole grids of curvatures and steps at once.

This is for inference, which needs eight digits of many values. The kernels decide every count.
"""

import numpy as np

from fastequiv.checks import Floats
from fastequiv.optimizers import SGD
from fastequiv.optimizers.clock_forms import Numbers, buffer_gain


def reach(settings: Numbers, steps: Floats | float) -> Floats:
    """An upper bound on the clock U."""
    return settings.lr * steps / (1 - settings.momentum)  # type: ignore[no-any-return]


def stability_edge(sgd: SGD) -> float:
    """The curvature above which it diverges."""
    edge = max(sgd.edge / sgd.lr - sgd.weight_decay, 0)
    with np.errstate(over="ignore"):
        return float(np.float64(edge) ** (1 / max(1 - sgd.preconditioner, 1e-9)))


def error_after(settings: Numbers, slope: Floats, steps: Floats) -> Floats:
    """The signed error over its start, where `slope` is curvature plus weight decay. The
    arguments broadcast."""
    h = settings.lr * slope
    with np.errstate(all="ignore"):
        if not np.any(settings.momentum) and (h < 1).all():
            return np.exp(steps * np.log1p(-h))  # type: ignore[no-any-return]
        weight, slow, fast = _roots(settings, h)
        return _mode(weight, slow, steps) + _mode(1 - weight, fast, steps)


def mean_swinging_loss(
    settings: Numbers, slope: Floats, middle: Floats, rows: Floats, stride: Floats
) -> Floats:
    """The mean squared error over `rows` steps that lie `stride` apart around `middle`. It is NaN
    unless the error swings noticeably among them."""
    with np.errstate(all="ignore"):
        weight, slow, _ = _roots(settings, settings.lr * slope)
        rate = 2 * np.log(1 - slow)

        def mean(rate: np.ndarray) -> np.ndarray:
            total = np.expm1(rate * stride * rows) / np.expm1(rate * stride)
            return np.exp(rate * (middle - stride * (rows - 1) / 2)) * total / rows  # type: ignore[no-any-return]

        loss = 2 * (np.abs(weight) ** 2 * mean(rate.real) + (weight**2 * mean(rate)).real)
    return np.where((slow.imag != 0) & (np.abs(rate.imag) * stride * rows > 0.2), loss, np.nan)


def _roots(settings: Numbers, h: Floats) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The slow mode's weight, and both `s`. The recurrence has the roots 1 − s, where
    s² − 2·middle·s + pull = 0."""
    momentum, nesterov, pull = settings.momentum, settings.nesterov, h * buffer_gain(settings)
    middle = (1 - momentum * (1 - nesterov * h) + pull) / 2
    gap = middle**2 - pull
    gap = np.where(np.abs(gap) < 1e-14 * pull, 1e-14 * pull, gap)  # critical damping
    fast = middle + np.sqrt(gap + 0j)
    slow = pull / fast
    return (fast - h * (1 + nesterov * momentum)) / (fast - slow), slow, fast


def _mode(weight: np.ndarray, s: np.ndarray, steps: Floats) -> Floats:
    """The real part of `weight·(1 − s)^steps`, which keeps the digits of a tiny s."""
    near_one = np.log1p(s.real * (s.real - 2) + s.imag**2) / 2
    decay = np.maximum(np.where(np.abs(s) < 0.5, near_one, np.log(np.abs(1 - s))), -700)
    turned = np.cos(np.angle(weight) + steps * np.angle(1 - s))
    return np.abs(weight) * np.exp(steps * decay) * turned  # type: ignore[no-any-return]
