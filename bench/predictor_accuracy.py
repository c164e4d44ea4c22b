"""Figures for docs/predictors.md: python -m bench.predictor_accuracy [random] [logs] [models]"""

import sys

import numpy as np

import fastequiv as fe

METHODS = ("steady", "startup", "curvature", "fit")
PLAIN, HEAVY = fe.SGD(lr=0.1), fe.SGD(lr=0.1, momentum=0.9)
SEED, COUNT = 90_417, 200


def random_questions(count, rng, from_ones=False):
    for _ in range(count):
        size = rng.integers(2, 51)
        h = np.exp(rng.uniform(np.log(5e-5), np.log(0.5), size))
        q = np.exp(rng.uniform(np.log(0.001), np.log(0.8)))
        shares = h if from_ones else rng.dirichlet(np.ones(size))
        yield fe.Quadratic.from_shares(h / PLAIN.lr, shares), q


def random():
    for from_ones in (False, True):
        questions = random_questions(1000, np.random.default_rng(SEED), from_ones)
        results = [fe.compare(p, PLAIN, HEAVY, q, methods=METHODS) for p, q in questions]
        for method in METHODS:
            print(method, [sum(r.verdict[method] is one for r in results) for one in fe.Verdict])


def logged(label, noise=0.0, every=1, floor=0.0, smoothing=0.0, pair=(PLAIN, HEAVY), **kind):
    from scipy.signal import lfilter

    rng, (reference, optimizer) = np.random.default_rng([SEED, *label.encode()]), pair
    holds = inside = narrow = refused = 0
    count, widths = COUNT, []
    for problem, q in random_questions(count, rng, **kind):
        t0, truth = (fe.steps_to(problem, one, q).sustained for one in pair)
        losses = fe.loss_curve(problem, reference, t0 + every - 1)[::every] + floor
        scatter = lfilter(
            [np.sqrt(1 - smoothing**2)], [1, -smoothing], rng.standard_normal(len(losses))
        )
        fit = fe.fit_loss_curve(losses * (1 + noise * scatter), reference, every=every)
        forecast = fit.predict(optimizer, target=q + floor)
        if forecast.refusal:
            refused += 1
            continue
        holds += abs(forecast.steps - truth) <= 0.05 * truth
        inside += forecast.low <= truth <= forecast.high
        low, high = forecast.quadratic_range or (forecast.low, forecast.high)
        narrow += low <= truth <= high
        widths.append((high - low) / truth)
    parts = (f"{part / count:.1%}" for part in (holds, refused, inside, narrow))
    print("", label, *parts, f"{np.median(widths):.1%}", "", sep=" | ", flush=True)


def logs():
    logged("Clean")
    logged("Clean, from x0 = 1", from_ones=True)
    logged("Every 10th step", every=10)
    logged("A floor of 0.3", floor=0.3)
    logged("1% noise", noise=0.01)
    logged("10% noise", noise=0.1)
    logged("3% noise, correlated over 10 steps", noise=0.03, smoothing=0.9)
    logged("3% noise, every 10th step, a floor of 0.3", noise=0.03, every=10, floor=0.3)
    logged("Clean, from momentum to plain SGD", pair=(HEAVY, PLAIN))
    for momentum in (0.99, 0.999):
        pair = fe.SGD(lr=0.1, momentum=momentum), PLAIN
        logged(f"Clean, from momentum {momentum} to plain SGD", pair=pair)


def logistic_regression():
    from sklearn.datasets import load_breast_cancer

    features, labels = load_breast_cancer(return_X_y=True)
    signed = (features - features.mean(0)) / features.std(0) * (2 * labels[:, None] - 1)

    def loss_and_gradient(weights):
        margins = signed @ weights
        losses = np.logaddexp(0, -margins)
        return losses.mean(), signed.T @ np.expm1(-losses) / len(signed)

    return loss_and_gradient, np.zeros(signed.shape[1])


def small_network(hidden=16):
    from sklearn.datasets import load_digits

    pixels, labels = (array[:500] for array in load_digits(return_X_y=True))
    pixels, wanted = pixels / 16, np.eye(10)[labels]

    def loss_and_gradient(weights):
        inner = weights[: 64 * hidden].reshape(64, hidden)
        outer = weights[64 * hidden :].reshape(hidden, 10)
        units = np.tanh(pixels @ inner)
        odds = np.exp(units @ outer)
        odds /= odds.sum(1, keepdims=True)
        miss = (odds - wanted) / len(pixels)
        gradients = pixels.T @ (miss @ outer.T * (1 - units**2)), units.T @ miss
        return -np.log(odds[wanted == 1]).mean(), np.concatenate(gradients, axis=None)

    return loss_and_gradient, np.random.default_rng(SEED).normal(0, 0.1, 74 * hidden)


def trained(loss_and_gradient, weights, optimizer, steps=20_000):
    losses, velocity = np.empty(steps + 1), 0
    for step in range(steps + 1):
        losses[step], gradient = loss_and_gradient(weights)
        velocity = optimizer.momentum * velocity + gradient
        weights = weights - optimizer.lr * velocity
    return losses


def models():
    for model in (logistic_regression, small_network):
        print(model.__name__)
        curves = [trained(*model(), optimizer) for optimizer in (PLAIN, HEAVY)]
        for q in (0.9, 0.5, 0.2, 0.1, 0.05, 0.01):
            t0, truth = (int(np.flatnonzero(c > q * c[0])[-1]) + 1 for c in curves)
            if t0 == len(curves[0]):
                continue
            counts = [fe.predict_steps(t0, PLAIN, HEAVY, name, q=q) for name in METHODS[:3]]
            fit = fe.fit_loss_curve(curves[0][: t0 + 1], PLAIN).predict(HEAVY, q)
            cells = [
                "refused" if n is None else f"{n:,} ({n / truth - 1:+.0%})"
                for n in (*counts, fit.steps)
            ]
            row = q, f"{t0:,}", f"{truth:,}", *cells, fit.span, f"{fit.residual:.2%}"
            print("", *row, "", sep=" | ")


if __name__ == "__main__":
    for part in (random, logs, models):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
