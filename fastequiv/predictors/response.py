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


def swing_angle(settings: Numbers, slope: Floats) -> Floats:
    """The angle by which the error turns in a step, or 0 if it hardly swings."""
    with np.errstate(all="ignore"):
        weight, slow, _ = _roots(settings, settings.lr * slope)
        return np.where((slow.imag != 0) & (np.abs(weight) < 100), np.angle(1 - slow), 0)


def slope_at_angle(sgd: SGD, angle: Floats) -> Floats:
    """The inverse of `swing_angle`, up to a quarter turn."""
    root, pull = np.sqrt(sgd.momentum), sgd.lr * buffer_gain(sgd)
    if sgd.nesterov:
        radius = 2 * sgd.momentum * np.cos(angle) / (1 + sgd.momentum)
        return (1 - radius**2 / sgd.momentum) / pull  # type: ignore[no-any-return]
    return ((1 - root) ** 2 + 4 * root * np.sin(angle / 2) ** 2) / pull  # type: ignore[no-any-return]


def mean_swinging_loss(
    settings: Numbers,
    slope: Floats,
    middle: Floats,
    rows: Floats,
    stride: Floats,
    blur: Floats | float = 0.0,
) -> Floats:
    """The mean squared error over `rows` steps that lie `stride` apart around `middle`, and over
    angles with the standard deviation `blur`. It is NaN unless the error swings."""
    with np.errstate(all="ignore"):
        weight, slow, _ = _roots(settings, settings.lr * slope)
        rate, first = 2 * np.log(1 - slow), middle - stride * (rows - 1) / 2

        def mean(rate: np.ndarray) -> np.ndarray:
            total = np.expm1(rate * stride * rows) / np.expm1(rate * stride)
            return np.exp(rate * first) * total / rows  # type: ignore[no-any-return]

        swing = (weight**2 * mean(rate)).real * np.exp(-2 * (blur * middle) ** 2)
        loss = 2 * (np.abs(weight) ** 2 * mean(rate.real) + swing)
    return np.where(swing_angle(settings, slope) > 0, loss, np.nan)


def blurred_swing(
    settings: Numbers, slope: Floats, middle: Floats, rows: Floats, stride: Floats, blur: Floats
) -> Floats:
    """The variance of one direction's mean around `mean_swinging_loss`: what the blur hides."""
    weight, slow, _ = _roots(settings, settings.lr * slope)
    height = 2 * np.abs(weight) ** 2 * np.abs(1 - slow) ** (2 * middle)
    turn = np.angle(1 - slow) * stride
    # Swings cancel within a mean, but only by chance if its rows are too far apart to follow them.
    cancelled = np.where(turn < np.pi / 2, 1 + (rows**2 - 1) * np.sin(turn) ** 2, rows)
    return -np.expm1(-4 * (blur * middle) ** 2) * height**2 / (2 * cancelled)  # type: ignore[no-any-return]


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
