"""Slow, obvious references that share no code with the product."""

import mpmath
import numpy as np


def sgd_curve(problem, sgd, steps, number=np.longdouble, factors=None):
    """torch's rule, word for word, in a wider type."""

    def widened(values):
        return np.array([number(float(value)) for value in np.atleast_1d(values)])

    curvature, e, optimum = map(widened, (problem.curvature, problem.start, problem.optimum))
    weight = curvature * widened(1 if problem.multiplicity is None else problem.multiplicity)
    lr, mu, dampening, decay = widened([sgd.lr, sgd.momentum, sgd.dampening, sgd.weight_decay])
    scale = widened(problem.curvature**-sgd.preconditioner)
    losses, buffer, average = [(weight * e * e).sum()], None, e
    with np.errstate(all="ignore"):
        for t in range(steps):
            g = scale * curvature * e + decay * (e + optimum)
            if sgd.momentum:
                buffer = g if buffer is None else mu * buffer + (1 - dampening) * g
                g = g + mu * buffer if sgd.nesterov else buffer
            e = e - lr * (1 if factors is None else factors[t]) * g
            average = sgd.ema * average + (1 - sgd.ema) * e if sgd.ema else e
            losses.append((weight * average * average).sum())
        return np.array(losses) / losses[0]


def endpoints(curve, q):
    below = curve <= q
    first = int(below.argmax()) if below.any() else None
    return first, int(np.flatnonzero(~below)[-1]) + 1 if below[-1] else None


def agrees(result, curve, q):
    """Whether each endpoint is the curve's for some q' within a relative 1e-9 of q."""
    early, late = (endpoints(curve, q * (1 + side * 1e-9)) for side in (1, -1))
    found = result.first, result.sustained
    return all(
        (low or np.inf) <= (step or np.inf) <= (high or np.inf)
        for low, step, high in zip(early, found, late, strict=True)
    )


def exact_ratio(problem, sgd, step):
    """The loss ratio after any number of steps, from matrix powers in 80 digits."""
    with mpmath.workdps(80):
        lr, mu, gain = mpmath.mpf(sgd.lr), mpmath.mpf(sgd.momentum), 1 - mpmath.mpf(sgd.dampening)
        now = before = 0
        for curvature, e in zip(problem.curvature.tolist(), problem.start.tolist(), strict=True):
            slope = mpmath.mpf(curvature) + sgd.weight_decay

            def matrix(gain, slope=slope):
                v = [gain * slope, mu]
                move = [slope + mu * v[0], mu * v[1]] if sgd.nesterov else v
                return mpmath.matrix([[1 - lr * move[0], -lr * move[1]], v])

            power = matrix(gain if mu else 1) ** (step - 1) * matrix(1) if step else mpmath.eye(2)
            now += curvature * (power[0, 0] * e) ** 2
            before += curvature * mpmath.mpf(e) ** 2
        return now / before


def expected_curve(problem, sgd, steps, batch_size, factors=None, number=float):
    """The expected loss under noise, from the second moments of (e, v, average, 1)."""
    widened = np.vectorize(number, otypes=[float if number is float else object])
    total, unit = widened(np.zeros(steps + 1)), widened(np.eye(5))
    mu, keep, decay = widened([sgd.momentum, sgd.ema, sgd.weight_decay])
    counts = np.ones(problem.size) if problem.multiplicity is None else problem.multiplicity
    columns = problem.curvature, problem.start, problem.optimum, problem.noise, counts
    for curvature, e, optimum, noise, count in zip(*map(widened, columns), strict=True):
        moments = np.outer([e, 0, e, 1], [e, 0, e, 1])
        scale = curvature**-sgd.preconditioner
        for t in range(steps + 1):
            total[t] += count * curvature * moments[2, 2]
            # Rows over (e, v, average, 1, noise).
            g = np.array([scale * curvature + decay, 0, 0, decay * optimum, scale])
            v = unit[1] * mu + g * (1 - sgd.dampening if t and mu else 1)
            rate = number(sgd.lr * (1 if factors is None else factors[min(t, len(factors) - 1)]))
            new_e = unit[0] - (g + v * mu if sgd.nesterov else v) * rate
            rows = np.array([new_e, v, unit[2] * keep + new_e * (1 - keep), unit[3]])
            kick = np.outer(rows[:, 4], rows[:, 4]) * noise / batch_size
            moments = rows[:, :4] @ moments @ rows[:, :4].T + kick
    return total / total[0]


def exact_noisy_ratio(curvature, sgd, step, batch_size):
    """One direction from 1 with unit noise: the moments of (e, v) by doubling, in 80 digits."""
    with mpmath.workdps(80):
        lr, mu, slope = map(mpmath.mpf, (sgd.lr, sgd.momentum, curvature))
        lead, echo = (1 + mu, mu * mu) if sgd.nesterov else (1, mu)
        move = mpmath.matrix([[1 - lr * lead * slope, -lr * echo], [slope, mu]])
        kick = mpmath.matrix([-lr * lead, 1])
        added, moments = kick * kick.T / batch_size, mpmath.matrix([[1, 0], [0, 0]])
        while step:
            if step & 1:
                moments = move * moments * move.T + added
            added, move, step = move * added * move.T + added, move * move, step >> 1
        return float(moments[0, 0])
