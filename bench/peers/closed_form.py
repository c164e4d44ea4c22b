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


def noisy_steps(curvature, counts, lr, momentum, batch_size, target):
    """The steps at which the expected loss falls to `target`, from x = 1 with noise equal to the
    curvature, or infinity. The settings are arrays with an entry for each cell."""
    h, mu = np.outer(lr, curvature), momentum[:, None]
    weight, kick = counts * curvature / 2, np.outer(lr**2 / batch_size, curvature)
    with np.errstate(divide="ignore"):
        floor = (kick * (1 + mu) / ((1 - mu) * h * (2 + 2 * mu - h))) @ weight
    alive = (h.max(axis=1) < 2 + 2 * momentum) & (floor < target)
    h, mu, kick, room = h[alive], mu[alive], kick[alive], target - floor[alive]

    # The loss is its floor plus c11·z1^2t + c12·(z1·z2)^t + c22·z2^2t, summed over directions.
    a, slow, b, fast = _modes(h + 0j, mu)
    z1, z2, kick = 1 - slow, 1 - fast, kick / (fast - slow) ** 2
    c11 = weight * (a * a - kick * z1 * z1 / (slow * (1 + z1)))
    c22 = weight * (b * b - kick * z2 * z2 / (fast * (1 + z2)))
    c12 = 2 * (a * b + kick * mu / (1 - mu)).real @ weight

    def above(t, cells=slice(None)):
        modes = (c[cells] * np.exp(t[:, None] * log[cells]) for c, log in ((c11, l1), (c22, l2)))
        return sum(modes).real.sum(axis=1) + c12[cells] * mu[cells, 0] ** t > room[cells]

    l1, l2 = (2 * np.log(z + 1e-150) for z in (z1, z2))
    low, high = np.zeros(len(h)), np.full(len(h), 2.0**40)
    while (cells := np.flatnonzero(high - low > 1)).size:
        # The geometric mean finds the order of magnitude in a few probes.
        middle = np.sqrt((low[cells] + 1) * high[cells]).astype(int).clip(max=high[cells] - 1)
        late = above(middle, cells)
        low[cells[late]], high[cells[~late]] = middle[late], middle[~late]
    steps = np.full(len(lr), np.inf)
    steps[alive] = high
    return steps
