"""Momentum in closed form, in NumPy, with bisection. Bisection is right only where the loss has
stopped oscillating, so the benchmarks ask there."""

import numpy as np


def _modes(h, momentum):
    """x(t)/x(0) = a·z1^t + b·z2^t, where the roots are complex if `h` is."""
    gap = 1 - momentum + h
    root = np.sqrt(gap * gap - 4 * h)
    slow, fast = 2 * h / (gap + root), (gap + root) / 2  # 1 − z, without cancellation
    a = (fast - h) / root
    return a, slow, 1 - a, fast


def complex_powers(curvature, shares, lr, momentum):
    """r(t) by the formula as it stands."""
    a, slow, b, fast = _modes(lr * curvature + 0j, momentum)
    z1, z2 = 1 - slow, 1 - fast
    return lambda t: shares @ (a * z1**t + b * z2**t).real ** 2


def real_exponentials(curvature, shares, lr, momentum):
    """r(t) tuned: complex numbers only where needed, logarithms taken once, no temporaries, and
    the fast mode dropped once it has died away."""
    h = lr * curvature
    real = h < (1 - np.sqrt(momentum)) ** 2
    rest = complex_powers(curvature[~real], shares[~real], lr, momentum)
    a, slow, b, fast = _modes(h[real], momentum)
    weights, log_slow, x = shares[real], np.log1p(-slow), np.empty_like(a)

    def ratio(t):
        np.multiply(np.exp(np.multiply(log_slow, t, out=x), out=x), a, out=x)
        if momentum ** (t / 2) > 1e-20:
            np.add(x, b * np.exp(t * np.log1p(-fast)), out=x)
        return weights @ np.square(x, out=x) + rest(t)

    return ratio


def bisect(ratio, q):
    """The step at which `ratio` falls to q."""
    low, high = 0, 1024
    while ratio(high) > q:
        low, high = high, 4 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if ratio(middle) > q else (low, middle)
    return high


def endpoint(form, curvature, lr, momentum, q):
    """From x = 1."""
    return bisect(form(curvature, curvature / curvature.sum(), lr, momentum), q)
