"""The exact expected loss of SGD under gradient noise, by stepping means and covariances."""

from typing import Any

import numpy as np

from fastequiv.checks import Floats
from fastequiv.engine.jit.bridge import flush_subnormals, restore_mode
from fastequiv.engine.jit.compiler import kernel
from fastequiv.engine.jit.loops import add_in_any_order, entry

# Rows of the state: the means of the error e, the buffer v and the moving average a, and their
# covariances.
E, V, A, EE, EV, VV, EA, VA, AA = ROWS = range(9)
_BLOCK = 256


@kernel("the noise moments")
def advance_moments(
    problem: Any, sgd: Any, state: Floats, begin: int, end: int, steps: Any, losses: Floats
) -> None:
    mu, nesterov, decay, keep, noise_scale = sgd
    rates, gains = steps
    mode = flush_subnormals()
    s, fixed = np.zeros((len(state), _BLOCK)), np.zeros((4, _BLOCK))
    for first in range(begin, end, _BLOCK):
        size = min(_BLOCK, end - first)
        for j in range(size):
            curvature = problem.curvature[first + j]
            fixed[0, j], fixed[1, j] = curvature + decay, decay * entry(problem.optimum, first + j)
            fixed[2, j] = noise_scale * entry(problem.noise, first + j)
            fixed[3, j] = 0.5 * curvature * entry(problem.multiplicity, first + j)
            for row in range(len(state)):
                s[row, j] = state[row, first + j]
        for t in range(len(rates)):
            # v <- mu v + gain g, and e <- e - from_v v - from_g g, with the v from before.
            gain, loss = gains[t], 0.0
            from_v = rates[t] * (mu * mu if nesterov else mu)
            from_g = rates[t] * (1 + mu if nesterov else gain)
            for j in range(size):
                slope, variance = fixed[0, j], fixed[2, j]
                e, v, ee, ev, vv = s[E, j], s[V, j], s[EE, j], s[EV, j], s[VV, j]
                g, eg, vg = slope * e + fixed[1, j], slope * ee, slope * ev
                gg = slope * eg + variance
                # Covariances of the new e with the old e, v and g.
                with_e = ee - from_v * ev - from_g * eg
                with_v = ev - from_v * vv - from_g * vg
                with_g = eg - from_v * vg - from_g * gg
                s[V, j] = mu * v + gain * g
                s[VV, j] = mu * (mu * vv + 2 * gain * vg) + gain * gain * gg
                e, ee = e - from_v * v - from_g * g, with_e - from_v * with_v - from_g * with_g
                ev = mu * with_v + gain * with_g
                s[E, j], s[EE, j], s[EV, j] = e, ee, ev
                if keep:
                    ag = slope * s[EA, j]
                    with_a = s[EA, j] - from_v * s[VA, j] - from_g * ag
                    s[VA, j] = keep * (mu * s[VA, j] + gain * ag) + (1 - keep) * ev
                    s[EA, j] = keep * with_a + (1 - keep) * ee
                    ee = keep * (keep * s[AA, j] + (1 - keep) * with_a) + (1 - keep) * s[EA, j]
                    e += keep * (s[A, j] - e)
                    s[A, j], s[AA, j] = e, ee
                loss = add_in_any_order(loss, fixed[3, j] * (e * e + ee))
            losses[t] += loss
        for j in range(size):
            for row in range(len(state)):
                state[row, first + j] = s[row, j]
    restore_mode(mode)
