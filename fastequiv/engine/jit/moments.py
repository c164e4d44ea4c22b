"""The exact expected loss of SGD under gradient noise, by stepping means and covariances.

A coordinate's state is its error e, buffer v and moving average a. Their covariance is kept as
L·D·Lᵀ and updated by weighted Gram-Schmidt. Stepping the covariance itself would square the
cancellation after a spike in the loss, and can even turn a variance negative.
"""

from typing import Any

import numpy as np

from fastequiv.checks import Floats
from fastequiv.engine.jit.bridge import flush_subnormals, restore_mode
from fastequiv.engine.jit.compiler import inlined, kernel
from fastequiv.engine.jit.loops import add_in_any_order, entry

# Rows of the state: the means, the diagonal D, and L's entries below its diagonal.
E, V, A, D_E, D_V, D_A, V_ON_E, A_ON_E, A_ON_V = ROWS = range(9)
_BLOCK = 256
_TINY = 1e-300  # a variance of zero explains nothing, instead of giving 0 / 0
# A mean is kept this far from 0, for the reasons in csrc/stepping/rounding.h.
_FAINTEST, _TWINS_FAINTEST = 1e-250, 1e-220

Triple = tuple[float, float, float]


@inlined
def _moved(step: Any, e: float, v: float, a: float, kick: float) -> Triple:
    """One step, which is linear; `kick` is whatever the gradient has besides `slope·e`."""
    slope, mu, gain, from_v, from_g, keep = step
    g = slope * e + kick
    e -= from_v * v + from_g * g
    return e, mu * v + gain * g, e + keep * (a - e)


@inlined
def _dot(weights: Triple, x: Triple, y: Triple) -> float:
    return weights[0] * x[0] * y[0] + weights[1] * x[1] * y[1] + weights[2] * x[2] * y[2]


@inlined
def _less(x: Triple, times: float, y: Triple) -> Triple:
    return x[0] - times * y[0], x[1] - times * y[1], x[2] - times * y[2]


@inlined
def _step_covariance(step: Any, s: Floats, j: int, noise: float, keep: float) -> float:
    """Returns the variance of what the loss is measured at."""
    weights = s[D_E, j], s[D_V, j], noise
    first = _moved(step, 1.0, s[V_ON_E, j], s[A_ON_E, j], 0.0)
    second = _moved(step, 0.0, 1.0, s[A_ON_V, j], 0.0)
    fresh = _moved(step, 0.0, 0.0, 0.0, 1.0)
    e, v = (first[0], second[0], fresh[0]), (first[1], second[1], fresh[1])
    d_e = _dot(weights, e, e)
    v_on_e = _dot(weights, v, e) / (d_e + _TINY)
    v = _less(v, v_on_e, e)
    d_v = _dot(weights, v, v)
    s[D_E, j], s[D_V, j], s[V_ON_E, j] = d_e, d_v, v_on_e
    a = first[2], second[2], fresh[2]
    a_on_e = _dot(weights, a, e) / (d_e + _TINY)
    a = _less(a, a_on_e, e)
    a_on_v = _dot(weights, a, v) / (d_v + _TINY)
    a = _less(a, a_on_v, v)
    d_a = _dot(weights, a, a) + keep * keep * s[D_A, j]
    s[D_A, j], s[A_ON_E, j], s[A_ON_V, j] = d_a, a_on_e, a_on_v
    return a_on_e * a_on_e * d_e + a_on_v * a_on_v * d_v + d_a  # type: ignore[no-any-return]


@kernel("the noise moments")
def advance_moments(
    problem: Any, sgd: Any, state: Floats, begin: int, end: int, steps: Any, losses: Floats
) -> None:
    mu, nesterov, decay, keep, noise_scale, twin = sgd
    rates, gains = steps
    mode = flush_subnormals()
    s, fixed = np.zeros((len(state), _BLOCK)), np.zeros((5, _BLOCK))
    for first in range(begin, end, _BLOCK):
        size = min(_BLOCK, end - first)
        for j in range(size):
            curvature = problem.curvature[first + j]
            fixed[0, j], fixed[1, j] = curvature + decay, decay * entry(problem.optimum, first + j)
            fixed[2, j] = noise_scale * entry(problem.noise, first + j)
            fixed[3, j] = 0.5 * curvature * entry(problem.multiplicity, first + j)
            rounding = _TWINS_FAINTEST + 2.0**-47 * abs(entry(problem.optimum, first + j))
            fixed[4, j] = rounding if twin else _FAINTEST
            for row in range(len(state)):
                s[row, j] = state[row, first + j]
        for t in range(len(rates)):
            gain, loss = gains[t], 0.0
            from_v = rates[t] * (mu * mu if nesterov else mu)
            from_g = rates[t] * (1 + mu if nesterov else gain)
            for j in range(size):
                step = fixed[0, j], mu, gain, from_v, from_g, keep
                e, v, a = _moved(step, s[E, j], s[V, j], s[A, j], fixed[1, j])
                e = np.copysign(fixed[4, j], e) if 0 < abs(e) < fixed[4, j] else e
                s[E, j], s[V, j], s[A, j] = e, v, a
                loss = add_in_any_order(loss, fixed[3, j] * a * a)
            for j in range(size if noise_scale else 0):
                step = fixed[0, j], mu, gain, from_v, from_g, keep
                variance = _step_covariance(step, s, j, fixed[2, j], keep)
                loss = add_in_any_order(loss, fixed[3, j] * variance)
            losses[t] += loss
        for j in range(size):
            for row in range(len(state)):
                state[row, first + j] = s[row, j]
    restore_mode(mode)
