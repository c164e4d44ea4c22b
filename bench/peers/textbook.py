"""The update rules as their papers state them, in a NumPy loop and in a plain Numba loop."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

import fastequiv as fe


def rule_of(optimizer):
    """`rule(x, g, m, v, lr, c1, c2)` gives the new x, m and v, for numbers or for arrays.
    c1 and c2 undo the bias of Adam's averages."""
    b1, b2 = _betas(optimizer)
    names = "momentum", "alpha", "eps", "weight_decay"
    mu, alpha, eps, decay = (optimizer.arguments.get(name, 0.0) for name in names)

    def sgd(x, g, m, v, lr, c1, c2):
        return x - lr * g, m, v

    def momentum(x, g, m, v, lr, c1, c2):
        m = mu * m + g
        return x - lr * m, m, v

    def nesterov(x, g, m, v, lr, c1, c2):
        m = mu * m + g
        return x - lr * (g + mu * m), m, v

    def adam(x, g, m, v, lr, c1, c2):
        m, v = b1 * m + (1 - b1) * g, b2 * v + (1 - b2) * g * g
        return x - lr * (c1 * m / (np.sqrt(c2 * v) + eps) + decay * x), m, v

    def rmsprop(x, g, m, v, lr, c1, c2):
        v = alpha * v + (1 - alpha) * g * g
        return x - lr * g / (np.sqrt(v) + eps), m, v

    def adagrad(x, g, m, v, lr, c1, c2):
        v = v + g * g
        return x - lr * g / (np.sqrt(v) + eps), m, v

    def lion(x, g, m, v, lr, c1, c2):
        return x - lr * np.sign(b1 * m + (1 - b1) * g), b2 * m + (1 - b2) * g, v

    def sign(x, g, m, v, lr, c1, c2):
        return x - lr * np.sign(g), m, v

    if optimizer.name == "SGD":
        return nesterov if optimizer.nesterov else momentum if mu else sgd
    rules = {"RMSprop": rmsprop, "Adagrad": adagrad, "Lion": lion, "SignDescent": sign}
    return (rules | {"Adam": adam, "AdamW": adam})[optimizer.name]


def _betas(optimizer):
    arguments = optimizer.arguments
    return arguments.get("betas", (arguments.get("beta1", 0.0), arguments.get("beta2", 0.0)))


def numpy_curve(optimizer, curvature, steps, rates=None, dtype=np.longdouble, noise=None, x0=1.0):
    """Loss ratios from `x0`, by default in extended precision. `rates[t]` replaces the rate of
    step t + 1, and may hold one for each of several runs, which are then columns of `curvature`.
    `noise` yields what to add to each step's gradient."""
    rule, (b1, b2) = rule_of(optimizer), np.array(_betas(optimizer), dtype)
    curvature = np.asarray(curvature, dtype)
    x, m, v = np.full_like(curvature, x0), 0.0, 0.0
    g = curvature * x
    losses = [(g * x).sum(axis=0)]
    for t in range(1, steps + 1):
        lr = optimizer.lr if rates is None else rates[t - 1]
        g = g if noise is None else g + next(noise)
        x, m, v = rule(x, g, m, v, lr, 1 / (1 - b1**t), 1 / (1 - b2**t))
        g = curvature * x
        losses.append((g * x).sum(axis=0))
    return np.array(losses) / losses[0]


@cache
def _numba_loop(optimizer):
    import numba

    options = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy", "nogil": True}
    rule, lr, (b1, b2) = numba.njit(rule_of(optimizer), **options), optimizer.lr, _betas(optimizer)

    @numba.njit("f8[::1](f8[::1], f8[::1], f8[::1], f8[::1], i8)", **options)
    def loop(curvature, x, m, v, steps):
        losses, power1, power2 = np.empty(steps), 1.0, 1.0
        for t in range(steps):
            # The floor keeps the powers from going subnormal.
            power1, power2 = max(power1 * b1, 1e-30), max(power2 * b2, 1e-30)
            c1, c2, loss = 1 / (1 - power1), 1 / (1 - power2), 0.0
            for j in range(len(x)):
                moved, m[j], v[j] = rule(x[j], curvature[j] * x[j], m[j], v[j], lr, c1, c2)
                x[j] = moved
                loss += curvature[j] * moved * moved
            losses[t] = loss
        return losses

    return loop


def numba_curve(optimizer, curvature, steps, x0=1.0):
    """Each thread takes its coordinates through all the steps, which beats a `prange` a step."""
    loop, initial = _numba_loop(optimizer), (curvature * x0 * x0).sum()
    rows = np.array(np.broadcast_arrays(curvature, x0, 0.0, 0.0))
    parts = np.array_split(rows, min(fe.get_threads(), -(-len(curvature) // 256)), axis=1)
    states = [part.copy() for part in parts]

    def run():
        with ThreadPoolExecutor(len(states)) as pool:
            return np.r_[1, sum(pool.map(lambda state: loop(*state, steps), states)) / initial]

    return run


def _momentum_endpoints(curvature, x0, q, steps, lr, momentum):
    x, v, level = x0.copy(), np.zeros_like(x0), q * (curvature * x0 * x0).sum()
    first, last_above = -1, 0
    for t in range(1, steps + 1):
        loss = energy = 0.0
        for j in range(len(x)):
            # The nudge is far below anything measured, and keeps x and v from going subnormal.
            v[j] = momentum * v[j] + curvature[j] * x[j] + 1e-100
            x[j] -= lr * v[j]
            loss += curvature[j] * x[j] ** 2
            energy += lr * v[j] ** 2
        if loss > level:
            last_above = t
        elif first < 0:
            first = t
        if loss + energy < 1e-6 * level:  # too little is left to swing back
            break
    return first, last_above + 1 if last_above < steps else -1


def momentum_endpoints(curvature, x0, q, steps, lr, momentum):
    """Rows of `first` and `sustained`, or -1, for runs that are the columns of `x0`."""
    loop, runs = _compiled(_momentum_endpoints), zip(x0.T, lr, momentum, strict=True)
    return np.array([loop(curvature, x.copy(), q, steps, *rest) for x, *rest in runs]).T


@cache
def _compiled(function):
    import numba

    return numba.njit(function, cache=True)
