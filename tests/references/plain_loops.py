"""Two rules that need more than one coordinate or one point, and the same as NumPy loops."""

import numpy as np

import fastequiv as fe


@fe.rule(vector=True)
def Muon(x, g, m, *, lr=0.02, momentum=0.95, rows=2):
    m = momentum * m + g
    u = (g + momentum * m).reshape(int(rows), -1)
    u = u / (np.linalg.norm(u) + 1e-7)
    for _ in range(5):
        a = u @ u.T
        u = 3.4445 * u + (-4.775 * a + 2.0315 * a @ a) @ u
    return -lr * max(1.0, u.shape[0] / u.shape[1]) ** 0.5 * u.ravel(), m


@fe.rule(loss_at="average")
def ScheduleFree(x, g, z, average, *, lr=1.0, beta=0.9, t):
    z = (x if t == 1 else z) - lr * g
    average += (z - average) / t
    return (1 - beta) * z + beta * average - x, z, average


def muon(gradient, x0, shape, lr, momentum, steps):
    """The iteration acts on each singular value by itself, which is how it is done here."""
    weights, buffer, points = x0.reshape(shape), np.zeros(shape), [x0]
    for _ in range(steps):
        g = gradient(weights.ravel()).reshape(shape)
        buffer = momentum * buffer + g
        left, values, right = np.linalg.svd(g + momentum * buffer, full_matrices=False)
        values = values / (np.sqrt((values**2).sum()) + 1e-7)
        for _ in range(5):
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        weights = weights - lr * max(1, shape[0] / shape[1]) ** 0.5 * (left * values) @ right
        points.append(weights.ravel())
    return np.array(points)


def schedule_free(gradient, x0, lr, beta, steps):
    """Where the gradients are taken, and the averages."""
    base, points, averages = [x0], [x0], [x0]
    for _ in range(steps):
        base.append(base[-1] - lr * gradient(points[-1]))
        averages.append(np.mean(base[1:], axis=0))
        points.append((1 - beta) * base[-1] + beta * averages[-1])
    return np.array(points), np.array(averages)
