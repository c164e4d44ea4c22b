"""Random adaptive questions that burst, against extended precision and against torch's own way.

For a long run: python tests/references/chaotic_problems.py 20000
"""

import sys
from collections import Counter

import numpy as np

import fastequiv as fe

SIZE = 3  # smaller problems are padded with coordinates that never move
KINDS = ("Adam", "AdamW", "RMSprop", "Adagrad", "NAdam", "RAdam")
MIX = (*KINDS, "Adam", "AdamW", "RMSprop", "AdamW")  # of a long run


def question(rng, kind, longest):
    def log_uniform(low, high, size=None):
        return 10 ** rng.uniform(low, high, size)

    size = rng.integers(1, SIZE + 1)
    start = rng.choice([-1, 1], size) * log_uniform(-1.5, 0.5, size)
    optimum = rng.normal(size=size) * log_uniform(-2, 2) * (rng.random() < 0.6)
    if rng.random() < 0.2:
        optimum = -start  # weights that start at 0
    problem = fe.Quadratic(log_uniform(-3, 1, size), optimum + start, optimum)
    horizon = int(log_uniform(2.5, np.log10(longest)))
    settings = {
        "lr": log_uniform(-3.5, -0.5),
        "eps": rng.choice([1e-8, 1e-8, log_uniform(-12, -2)]),
        "weight_decay": log_uniform(-5, -1) * (rng.random() < (0.9 if kind == "AdamW" else 0.3)),
    }
    if kind == "RMSprop":
        settings["alpha"] = rng.choice([0.5, 0.9, 0.99, 0.99, 0.999])
        settings["momentum"] = rng.choice([0, 0, 0.5, 0.9])
    elif kind != "Adagrad":
        settings["betas"] = rng.choice([0, 0.5, 0.9, 0.9, 0.99]), rng.choice([0.9, 0.99, 0.999])
    if kind in ("NAdam", "RAdam"):
        settings["decoupled_weight_decay"] = bool(rng.random() < 0.5)
    if kind == "NAdam":
        settings["momentum_decay"] = rng.choice([4e-3, 4e-3, log_uniform(-4, 0)])
    if rng.random() < 0.2:
        settings["schedule"] = fe.schedules.cosine(horizon, rng.choice([0, 0.1]), horizon // 20)
    return problem, getattr(fe, kind)(**settings), log_uniform(rng.choice([-3, -8]), -0.3), horizon


class Runs:
    """torch's rule for many questions of one kind at once. In float64 it steps x, as torch does.
    In the wider type it steps the distance from the point of rest, which keeps all its digits."""

    def __init__(self, questions, number):
        problems, self.optimizers, *_ = zip(*questions, strict=True)
        self.curvature, x0, start, optimum = (
            np.array([np.pad(getattr(p, name), (0, SIZE - p.size)) for p in problems], number)
            for name in ("curvature", "x0", "start", "optimum")
        )
        self.kind, self.number = self.optimizers[0].name, number
        self.lr, self.eps, self.decay = map(self.column, ("lr", "eps", "weight_decay"))
        self.beta1 = self.column("beta1") + self.column("momentum")
        self.beta2 = self.column("beta2") + self.column("alpha")
        self.coupled = self.decay * (1 - self.column("decoupled_weight_decay"))
        self.momentum_decay, self.t = self.column("momentum_decay"), 0
        if number is np.float64:
            self.x, self.origin, self.optimum = x0, 0 * x0, optimum
        else:
            rest = -self.coupled * optimum / np.maximum(self.curvature + self.coupled, 1e-300)
            self.x, self.origin, self.optimum = start - rest, optimum + rest, -rest
        self.m, self.v = np.zeros((2, *x0.shape), number)
        self.power1, self.power2, self.product = np.ones((3, *self.lr.shape), number)

    def column(self, name):
        return np.array([[getattr(one, name, 0)] for one in self.optimizers], self.number)

    def keep(self, count):
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                setattr(self, name, value[:count])

    def loss(self):
        return (self.curvature * (self.x - self.optimum) ** 2).sum(axis=1)

    def gradient(self):
        if self.number is np.float64:
            return self.curvature * (self.x - self.optimum) + self.coupled * self.x
        return (self.curvature + self.coupled) * self.x

    def step(self, factors):
        rate, g = self.lr * factors[:, None], self.gradient()
        if self.kind == "Adagrad":
            self.v += g * g
            self.x = self.x - rate * (g / (np.sqrt(self.v) + self.eps))
            return
        self.v = self.beta2 * self.v + (1 - self.beta2) * g * g
        if self.kind == "RMSprop":
            self.m = self.beta1 * self.m + g / (np.sqrt(self.v) + self.eps)
            self.x = self.x - rate * self.m
            return
        shrink = rate * (self.decay - self.coupled)
        self.x = self.x * (1 - shrink) - shrink * self.origin
        self.t += 1
        self.m += (1 - self.beta1) * (g - self.m)
        self.power1, self.power2 = self.power1 * self.beta1, self.power2 * self.beta2
        if self.kind == "RAdam":
            self.x = self.x - self.m / (1 - self.power1) * rate * self.rectified()
            return
        root = np.sqrt(self.v) / np.sqrt(1 - self.power2) + self.eps
        if self.kind == "NAdam":
            mu, ahead = self.momentum(self.t), self.momentum(self.t + 1)
            self.product = self.product * mu
            self.x = self.x - rate * (1 - mu) / (1 - self.product) * (g / root)
            self.x = self.x - rate * ahead / (1 - self.product * ahead) * (self.m / root)
            return
        self.x = self.x - rate / (1 - self.power1) * (self.m / root)

    def momentum(self, t):
        return self.beta1 * (1 - np.exp(t * self.momentum_decay * np.log(self.number(0.96))) / 2)

    def rectified(self):
        limit = 2 / (1 - self.beta2) - 1
        rho = limit - 2 * self.t * self.power2 / (1 - self.power2)
        factor = np.sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho))
        adaptive = np.sqrt(1 - self.power2) / (np.sqrt(self.v) + self.eps)
        return np.where(rho > 5, factor * adaptive, 1)


def reference(questions, number, kind=Runs):
    """For questions in order of falling horizon: first, sustained (0 if missing), and the first
    step at which a coordinate turned round."""
    runs = kind(questions, number)
    _, optimizers, q, horizons = map(np.array, zip(*questions, strict=True))
    factors = np.ones((horizons[0], len(q)))
    for index, one in enumerate(optimizers):
        if one.schedule:
            factors[:, index] = one.schedule.factors(0, horizons[0])
    level, heading = q * runs.loss(), None
    first, last_above, turned = np.zeros((3, len(q)), int)
    for t in range(1, horizons[0] + 1):
        n = np.count_nonzero(horizons >= t)
        if n < len(runs.x):
            runs.keep(n)
        before = runs.x
        runs.step(factors[t - 1, :n])
        heading = np.sign(runs.x - before) if t == 1 else heading[:n]
        turned[:n][(turned[:n] == 0) & ((runs.x - before) * heading < 0).any(axis=1)] = t
        below = runs.loss() <= level[:n]
        first[:n][below & (first[:n] == 0)] = t
        last_above[:n][~below] = t
    return first, np.where(last_above < horizons, last_above + 1, 0), turned


def trial(seed, kind, count, longest):
    """The unmarked endpoints that are not the references', and a tally of all endpoints."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    questions = sorted((question(rng, kind, longest) for _ in range(count)), key=lambda q: -q[3])
    with np.errstate(all="ignore"):
        wide, plain = (reference(questions, number) for number in (np.longdouble, np.float64))
    wrong, tally = [], Counter()
    for index, (problem, optimizer, q, horizon) in enumerate(questions):
        if index % 8 == 0:  # enough coordinates for the wide kernel
            arrays = problem.curvature, problem.x0, problem.optimum
            problem = fe.Quadratic(*(np.tile(array, 33) for array in arrays))
        result = fe.steps_to(problem, optimizer, q, max_steps=horizon)
        for place, name in enumerate(("first", "sustained")):
            found, expected = getattr(result, name) or 0, (wide[place][index], plain[place][index])
            is_marked = getattr(result, f"{name}_sensitive")
            tally[name, "marked" if is_marked else "unmarked"] += 1
            if not is_marked and expected != (found, found):
                wrong.append(f"{seed} {index} {optimizer}: {name} is {found}, not {expected}")
        if 0 < wide[0][index] < (wide[2][index] or horizon + 1):
            tally["first before any turn", "marked" if result.first_sensitive else "unmarked"] += 1
    return wrong, tally


def long_run(trial, mix, batch, longest):
    """As many problems as the command line asks for."""
    count, failures, total = int(sys.argv[1]), [], Counter()
    for seed in range(count // batch):
        wrong, tally = trial(seed, mix[seed % len(mix)], batch, longest)
        failures += wrong
        total += tally
    print(*failures[:40], *sorted(total.items()), sep="\n")
    print(f"{len(failures)} unmarked disagreements in {count:,} problems")
    sys.exit(bool(failures))


if __name__ == "__main__":
    long_run(trial, MIX, 1000, 40_000)
