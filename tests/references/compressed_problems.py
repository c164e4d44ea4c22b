"""Random problems that are hard to compress, against stepping every coordinate.

For a long run: python tests/references/compressed_problems.py 20000

The problems are small, so that stepping them is quick, and the costs that would keep compression
away from them are waived. With --as-shipped, they are as large as it takes, and nothing is waived.
"""

import sys
from collections import Counter
from contextlib import nullcontext
from unittest import mock

import numpy as np

import fastequiv as fe
from fastequiv.engine.compression import costs


def eager():
    """Compresses anything, and gives it twice the work of stepping in full."""

    def spend(budget, work, step):
        budget.spent += work
        return budget.spent < 2 * budget.size * max(budget.full_steps, step, 1000)

    free = dict.fromkeys(("OF_A_RUN", "OF_A_LOOK", "OF_A_MEMBER", "OF_A_QUESTION"), 0)
    return mock.patch.multiple(
        costs,
        LEAST_SIZE=64,
        COORDINATES_PER_QUESTION=1,
        CHEAP_SCHEDULE=0,
        least_steps=lambda size: 1,
        Budget=type("Budget", (costs.Budget,), {"spend": spend}),
        **free,
    )


@fe.rule
def Lopsided(x, g, m, *, lr, limit=0.1):
    """Neither odd nor smooth."""
    m = 0.8 * m + 0.2 * min(max(g, -limit), 3 * limit)
    return -lr * m / limit, m


def starts(rng, size):
    match rng.integers(7):
        case 0:
            return rng.normal(size=size)
        case 1:
            return rng.standard_t(rng.choice([1.5, 3]), size)
        case 2:
            return rng.choice([-1, 1], size) * rng.lognormal(-1, rng.uniform(0.3, 2), size)
        case 3:  # clusters of any width, down to none
            centres, widths = (
                rng.normal(size=4),
                10 ** rng.uniform(-9, -1, 4) * rng.integers(0, 2, 4),
            )
            which = rng.integers(rng.integers(1, 5), size=size)
            return centres[which] + widths[which] * rng.normal(size=size)
        case 4:  # a cluster hidden in a spread
            return np.where(rng.random(size) < 0.6, rng.normal(), rng.normal(size=size))
        case 5:  # a lattice
            return rng.integers(1, rng.choice([8, 300]), size) / rng.choice([8, 100])
        case _:
            return rng.uniform(rng.choice([0, 0.9]), 1.1, size)


def curvatures(rng, size):
    match rng.integers(4):
        case 0:
            return np.arange(1.0, size + 1) ** -rng.uniform(0.5, 2)
        case 1:
            return 10 ** rng.uniform(-rng.uniform(0, 8), 0, size)
        case 2:
            modes = np.where(
                rng.random(size) < 10 ** rng.uniform(-3, -0.3), 1, 10 ** rng.uniform(-6, -1)
            )
            return modes * rng.lognormal(0, rng.choice([0, 0.01, 0.5]), size)
        case _:
            return rng.uniform(0, 1, size) * (rng.random(size) < 0.9)


def optimizer_for(rng, problem, steps):
    """One that takes about this many steps."""

    def pick(*values):
        return values[rng.integers(len(values))]

    gradients = np.abs(problem.gradient)
    lr = np.sqrt(problem.shares @ problem.start**2) / steps
    near_eps = np.quantile(gradients[gradients > 0], rng.random()) * 10 ** rng.uniform(-3, 0)
    eps, decay = pick(1e-8, near_eps), pick(0, 0, 10 ** rng.uniform(-3, -1))
    shared = {"ema": pick(0, 0, 0, 0.9, 0.99), "schedule": None}
    if rng.random() < 0.4:
        shared["schedule"] = pick(
            fe.schedules.cosine(3 * steps, pick(0, 0.1), steps // 10),
            fe.schedules.step([steps // 2, 2 * steps], 0.3),
            fe.schedules.warmup(steps // 2),
        )
    betas = pick(0, 0.5, 0.9, 0.9, 0.99), pick(0.9, 0.99, 0.999, 0.999)
    match pick("Adam", "Adam", "AdamW", "RMSprop", "Adagrad", "SGD", "SGD", "sign", "Lopsided"):
        case "Adam":
            kind = pick(*(one for one in fe.optimizers.BUILT_IN if one.endswith("Adam")))
            return getattr(fe, kind)(lr, betas, eps, decay * near_eps, **shared)
        case "AdamW":
            return fe.AdamW(lr, betas, eps, 3 * decay, amsgrad=pick(False, False, True), **shared)
        case "RMSprop":
            momentum = pick(0, 0, 0.9)
            return fe.RMSprop(lr * (1 - momentum), betas[1], eps, 0, momentum, **shared)
        case "Adagrad":
            return fe.Adagrad(lr * steps**0.5, eps=eps, weight_decay=decay * near_eps, **shared)
        case "SGD":
            momentum, typical = (
                pick(0, 0.9, 0.99),
                np.exp(problem.shares @ np.log(problem.curvature + 1e-300)),
            )
            lr = min(5 * (1 - momentum) / (typical * steps), pick(1, 2.2) / problem.curvature.max())
            shared["ema"] = shared["ema"] if shared["schedule"] else 0.95
            return fe.SGD(lr, momentum, pick(0, 0, 0.3), decay * typical, **shared)
        case "sign":
            return pick(fe.Lion, fe.SignDescent)(lr, weight_decay=decay, **shared)
        case _:
            return Lopsided(lr, limit=near_eps, **shared)


def question(seed, size, steps):
    rng = np.random.default_rng(seed)
    size, steps = int(size * rng.uniform(1, 2)), int(steps * 10 ** rng.uniform(-0.7, 0))
    curvature, start = curvatures(rng, size), starts(rng, size)
    optimum = [0, 0, -start, rng.normal(), rng.normal(size=size)][rng.integers(5)]
    multiplicity = rng.lognormal(size=size) if rng.random() < 0.2 else None
    noise = curvature * 10 ** rng.uniform(-4, 0)
    problem = fe.Quadratic(
        curvature, start + optimum, optimum, multiplicity=multiplicity, noise=noise
    )
    optimizer = optimizer_for(rng, problem, steps)
    options = {"max_steps": 4 * steps, "sustained": rng.random() < 0.7}
    if optimizer.name == "SGD" and rng.random() < 0.4:
        options["batch_size"] = 64
    # An easy target, one that the run passes closely, and one near where it ends up or bursts.
    curve = fe.loss_curve(
        problem, optimizer, 4 * steps, method="step", batch_size=options.get("batch_size")
    )
    close = curve[rng.integers(1, 2 * steps)] * (
        1 + rng.choice([-1, 1]) * 10 ** rng.uniform(-9, -4)
    )
    late = np.quantile(curve[-steps:], rng.random()) * 10 ** rng.uniform(-0.3, 3)
    q = np.array([10 ** rng.uniform(-3, -0.3), close, late])
    return problem, optimizer, np.where((q > 1e-200) & (q < 1), q, 0.5), options


def trial(seed, size=2000, steps=2000):
    """The endpoints that differ though one method leaves them unmarked, and a tally."""
    problem, optimizer, q, options = question(seed, size, steps)
    stepped, default = (
        fe.steps_to(problem, optimizer, q, method=method, **options) for method in ("step", "auto")
    )
    wrong, tally = [], Counter()
    for kind, truth, found in zip(("easy", "close", "late"), stepped, default, strict=True):
        tally[kind, found.method] += 1
        for name in ("first", "sustained"):
            marks = [getattr(result, f"{name}_sensitive") for result in (truth, found)]
            if marks[0] != marks[1]:
                tally["marked only by", "stepping" if marks[0] else "compression"] += 1
            if not all(marks) and getattr(truth, name) != getattr(found, name):
                steps = getattr(found, name), getattr(truth, name)
                wrong.append(f"{seed} {kind} {optimizer}: {name} is {steps[0]}, not {steps[1]}")
    return wrong, tally


def curve_error(seed, size=6000, steps=2000):
    """The largest relative error of a curve, until the last bits of the start begin to show."""
    problem, optimizer, _, options = question(seed, size, steps)
    nudged = fe.Quadratic(
        problem.curvature,
        problem.x0 + problem.start * 2.0**-45,
        problem.optimum,
        multiplicity=problem.multiplicity,
    )
    found, stepped, other = (
        fe.loss_curve(one, optimizer, options["max_steps"] // 2, method=method)
        for one, method in ((problem, "auto"), (problem, "step"), (nudged, "step"))
    )
    with np.errstate(all="ignore"):
        is_calm = np.logical_and.accumulate(np.abs(other / stepped - 1) < 1e-11)
    return np.abs(found[is_calm] / stepped[is_calm] - 1).max()


if __name__ == "__main__":
    count, as_shipped = int(sys.argv[1]), "--as-shipped" in sys.argv
    failures, total = [], Counter()
    with nullcontext() if as_shipped else eager():
        for seed in range(count):
            wrong, tally = trial(seed, 50_000, 20_000) if as_shipped else trial(seed)
            failures += wrong
            total += tally
    print(*failures[:40], *sorted(total.items()), sep="\n")
    print(f"{len(failures)} disagreements in {count:,} problems")
    sys.exit(bool(failures))
