"""Random dense and clipped questions, against extended precision and against torch's own way.

For a long run: python tests/references/dense_problems.py 6000
"""

from collections import Counter

import numpy as np

import fastequiv as fe
from fastequiv import engine

import chaotic_problems

SIZE = 6  # smaller problems are padded with coordinates that never move
KINDS = (*chaotic_problems.KINDS, "SGD")
MIX = (*KINDS, "Adam", "AdamW", "RMSprop")


def problem_of(rng, is_clipped):
    size = rng.integers(2, SIZE + 1)
    curvature = 10 ** rng.uniform(rng.choice([-1, -3, -6]), 1, size)
    start = rng.choice([-1, 1], size) * 10 ** rng.uniform(-1.5, 0.5, size)
    optimum = rng.normal(size=size) * 10 ** rng.uniform(-2, 2) * (rng.random() < 0.6)
    shape = rng.choice(["rotated", "rotated", "blocks", "symmetric", "data", "diagonal"])
    if shape == "diagonal" and is_clipped:
        return fe.Quadratic(curvature, optimum + start, optimum)
    if shape == "symmetric":  # exact arithmetic keeps the coordinates equal
        hessian = curvature[0] * np.eye(size) + curvature[1] * rng.choice([1, 0.1])
        return fe.Quadratic.from_hessian(hessian, optimum[0] + start[0], optimum[0])
    if shape == "data":  # perhaps with too few rows
        X = rng.normal(size=(rng.integers(2, 12), size)) * np.sqrt(curvature)
        return fe.Quadratic.from_least_squares(X, X @ start + 0.1 * rng.normal(size=len(X)))
    problem = fe.Quadratic(curvature, optimum + start, optimum)
    return problem.rotated(rng.integers(1000), 2 if shape == "blocks" else None)


def question(rng, kind, longest):
    _, optimizer, q, horizon = chaotic_problems.question(
        rng, "Adam" if kind == "SGD" else kind, longest
    )
    is_clipped = kind == "SGD" or rng.random() < 0.4
    problem = problem_of(rng, is_clipped)
    if kind == "SGD":  # on both sides of the edge of stability
        lr = 10 ** rng.uniform(-1.5, 0.8) / problem.curvature.max()
        optimizer = fe.SGD(lr, rng.choice([0, 0.5, 0.9]), schedule=optimizer.schedule)
    if is_clipped:
        clip_norm = np.linalg.norm(problem.gradient) * 10 ** rng.uniform(-2.5, 0.3)
        optimizer = optimizer.replace(clip_norm=clip_norm)
    return problem, optimizer, q, horizon


class Runs(chaotic_problems.Runs):
    """In float64 it steps x, as torch does, and in the wider type x less the optimum."""

    def __init__(self, questions, number):
        problems, optimizers, *rest = zip(*questions, strict=True)
        blank = [fe.Quadratic(1.0)] * len(problems)
        super().__init__(list(zip(blank, optimizers, *rest, strict=True)), number)
        forms = [problem.dense or problem for problem in problems]
        x0, start, optimum = (
            np.array([np.pad(getattr(form, name), (0, SIZE - form.size)) for form in forms], number)
            for name in ("x0", "start", "optimum")
        )
        matrices = [p.dense.hessian if p.dense else np.diag(p.curvature) for p in problems]
        self.hessian = np.array([np.pad(one, (0, SIZE - len(one))) for one in matrices], number)
        self.clip_norm = np.array([[one.clip_norm or np.inf] for one in optimizers], number)
        if number is np.float64:
            self.x, self.origin, self.optimum = x0, 0 * x0, optimum
        else:
            self.x, self.origin, self.optimum = start, optimum, 0 * x0
        self.m, self.v = np.zeros((2, *x0.shape), number)

    def slope(self):
        return (self.hessian * (self.x - self.optimum)[:, None]).sum(axis=2)

    def loss(self):
        return (self.slope() * (self.x - self.optimum)).sum(axis=1)

    def gradient(self):
        g = self.slope()
        norm = np.sqrt((g * g).sum(axis=1, keepdims=True))
        scale = np.minimum(1, self.clip_norm / (norm + self.number(1e-6)))
        return g * scale + self.coupled * (self.x + self.origin)

    def step(self, factors):
        if self.kind != "SGD":
            return super().step(factors)
        self.m = self.beta1 * self.m + self.gradient()
        self.x = self.x - self.lr * factors[:, None] * self.m


def among_others(problem, optimizer, q, horizon):
    """A batch tries a run without its twin first."""
    rates = {"lr": optimizer.lr * np.array([1, 0.5])}
    problems, options = engine.problem_batch_for(problem, optimizer), engine.RunOptions(horizon)
    batch = engine.Batch(problems, optimizer, options, np.full(2, q), settings=rates)
    return engine.answer(batch).row(0, batch)


def trial(seed, kind, count, longest):
    """The unmarked endpoints that are not the references', and a tally of all endpoints."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    questions = sorted((question(rng, kind, longest) for _ in range(count)), key=lambda q: -q[3])
    with np.errstate(all="ignore"):
        wide, plain = (
            chaotic_problems.reference(questions, number, Runs)
            for number in (np.longdouble, np.float64)
        )
    wrong, tally = [], Counter()
    for index, (problem, optimizer, q, horizon) in enumerate(questions):
        result = fe.steps_to(problem, optimizer, q, max_steps=horizon)
        if among_others(problem, optimizer, q, horizon) != result:
            wrong.append(f"{seed} {index} {optimizer}: a batch gives another answer")
        for place, name in enumerate(("first", "sustained")):
            found, expected = getattr(result, name) or 0, (wide[place][index], plain[place][index])
            is_marked = getattr(result, f"{name}_sensitive")
            tally[name, "marked" if is_marked else "unmarked"] += 1
            if not is_marked and expected != (found, found):
                wrong.append(f"{seed} {index} {optimizer}: {name} is {found}, not {expected}")
    return wrong, tally


if __name__ == "__main__":
    chaotic_problems.long_run(trial, MIX, 600, 20_000)
