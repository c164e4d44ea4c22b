"""The simulator against a naive loop, exact arithmetic and the formulas."""

import math
import tracemalloc

import mpmath
import numpy as np
import pytest

import fastequiv as fe
from fastequiv import schedules, sphere, threads
from fastequiv.engine.native import doubles, lib
from fastequiv.sphere.simulation import SERIES

MODEL = sphere.RandomGradients(128, unit_gradient=3.0)
SIZES = {"unit_gradient": 3.0, "dimension": 128}
HEAVY = fe.SGD(0.1, momentum=0.9, weight_decay=1e-4)
KINDS = {
    "plain": fe.SGD(0.1, weight_decay=1e-3),
    "momentum": HEAVY,
    "nesterov": HEAVY.replace(nesterov=True),
    "dampened": HEAVY.replace(lr=0.2, dampening=0.5),
    "adamw": fe.AdamW(1e-3, weight_decay=0.1),
    "adam": fe.Adam(1e-3, weight_decay=3e-2),
}
each_kind = pytest.mark.parametrize("optimizer", KINDS.values(), ids=KINDS)


def naive_records(model, sgd, w, steps, seed, rescale):
    """Each step's SERIES, from the definitions."""
    normals = np.empty((steps + 2, len(w)))
    lib.fe_normals(seed, 0, doubles(normals), normals.size)
    v, last_lr, rows = np.zeros(len(w)), sgd.lr, []
    for noise, lr in zip(normals[2:], sgd.lr * sgd.rate_schedule.factors(0, steps), strict=True):
        if rescale:
            scale, last_lr = (lr / last_lr) ** 0.25, lr
            w, v = w * scale, v / scale
        norm = np.linalg.norm(w)
        u = w / norm
        raw = model.curvature * (u - model.target) + np.sqrt(model.noise / model.batch_size) * noise
        g = (raw - (raw @ u) * u) / norm
        seen = (
            np.linalg.norm(g) * norm,
            v @ g * norm**2,
            model.curvature @ (u - model.target) ** 2 / 2,
        )
        v = sgd.momentum * v + g + sgd.weight_decay * w
        w = w - lr * v
        angle = 2 * np.arcsin(np.linalg.norm(w / np.linalg.norm(w) - u) / 2)
        rows.append((np.linalg.norm(w), angle, *seen, lr))
    return np.array(rows)


@pytest.mark.parametrize("rescale", [False, True])
@pytest.mark.parametrize("size", [2, 7, 33, 1500])
def test_every_series_matches_a_naive_loop(size, rescale, instruction_set):
    rng = np.random.default_rng(size)
    model = sphere.NormalisedQuadratic(rng.uniform(0, 1, size), rng.normal(size=size), 0.5, size)
    sgd = fe.SGD(0.2, 0.5, weight_decay=0.01, schedule=schedules.cosine(60, 0.01, warmup=5))
    w = rng.normal(size=size)
    trace = sphere.simulate(model, sgd, 80, start=w, seed=5, every=1, rescale=rescale)
    found = np.column_stack([getattr(trace, name) for name in SERIES])
    assert found == pytest.approx(naive_records(model, sgd, w, 80, 5, rescale), rel=1e-8)


@pytest.mark.parametrize("lr", [1e-8, 1e-6, 0.03, 0.04, 1, 100])
def test_angles_of_any_size_keep_their_digits(lr):
    start = np.array([0.6, 0.8, 0.0])
    model = sphere.RandomGradients(3)
    trace = sphere.simulate(model, fe.SGD(lr, weight_decay=0.1), 1, start=start)
    with mpmath.workdps(60):
        a, b = mpmath.matrix(start.tolist()), mpmath.matrix(trace.weights.tolist())
        exact = mpmath.acos(mpmath.fdot(a, b) / mpmath.norm(a) / mpmath.norm(b))
    assert trace.angle[0] == pytest.approx(float(exact), rel=1e-7 if lr < 1e-5 else 1e-11, abs=0)


@each_kind
def test_the_equilibrium_and_the_linear_scaling_rule(optimizer):
    theory = sphere.equilibrium(optimizer, **SIZES)
    trace = sphere.simulate(MODEL, optimizer, 100_000, norm=theory.norm / 2)
    found = [trace.average(name) for name in ("angle", "norm", "unit_gradient")]
    assert found == pytest.approx([theory.angle, theory.norm, 3], rel=0.01)

    scaling = sphere.linear_scaling(optimizer, 4, **SIZES)
    small = sphere.simulate(MODEL, optimizer, 40_000, stride=4)
    quieter = sphere.RandomGradients(128, unit_gradient=1.5)
    large = sphere.simulate(quieter, optimizer.replace(lr=4 * optimizer.lr), 40_000)
    found = [small.average("angle"), large.average("angle")]
    assert found == pytest.approx([scaling.small_steps, scaling.large_step], rel=0.01)


@pytest.mark.parametrize(
    "optimizer",
    [
        fe.SGD(1, weight_decay=0.019),
        HEAVY.replace(weight_decay=0.026),
        fe.AdamW(0.01, weight_decay=0.99),
    ],
)
def test_the_formulas_hold_up_to_their_limits(optimizer):
    theory, trace = (
        sphere.equilibrium(optimizer, **SIZES),
        sphere.simulate(MODEL, optimizer, 40_000),
    )
    found = [trace.average("angle"), trace.average("norm")]
    assert found == pytest.approx([theory.angle, theory.norm], rel=0.01)


@pytest.mark.parametrize("drop", [10, 0.25])
@pytest.mark.parametrize(
    "after",
    [
        KINDS["plain"],
        KINDS["nesterov"],
        KINDS["adamw"].replace(beta2=0.99),  # in closed form
        KINDS["adamw"],  # its second moment trails by a fifth of the relaxation
        KINDS["adam"].replace(weight_decay=2e-3),
    ],
    ids=repr,
)
def test_the_recovery_time(after, drop):
    sizes = {"unit_gradient": 3.0, "dimension": 2048}
    theory = sphere.equilibrium(after, **sizes)
    wait = sphere.recovery_steps(after, drop, 0.05, **sizes)
    changed = after.replace(lr=after.lr * drop, schedule=schedules.step([5000], 1 / drop))
    trace = sphere.simulate(sphere.RandomGradients(2048, 3.0), changed, 5000 + wait * 5 // 4)
    near = abs(trace.step - 5000 - wait) < wait / 4
    curve = np.polynomial.Polynomial.fit(trace.step[near] - 5000, trace.angle[near], 2)
    crossings = (curve - theory.angle * (0.95 if drop > 1 else 1.05)).roots()
    assert min(abs(crossings / wait - 1)) < 0.03


@each_kind
def test_rescaling_lands_on_the_new_equilibrium_at_once(optimizer):
    model, sizes = sphere.RandomGradients(4096, 3.0), {"unit_gradient": 3.0, "dimension": 4096}
    target = sphere.equilibrium(optimizer.replace(lr=optimizer.lr / 10), **sizes).angle
    dropped = optimizer.replace(schedule=schedules.step([1000]))
    slow, fast = (
        sphere.simulate(model, dropped, 1100, rescale=rescale, every=1).angle[1000:] / target
        for rescale in (False, True)
    )
    assert fast == pytest.approx(1, rel=0.05)
    assert slow.max() < 0.5


@pytest.mark.parametrize("name", ["momentum", "adamw", "adam"])
@pytest.mark.parametrize("schedule", [schedules.cosine(40_000, 0.05, 2000), lambda t: 0.9999**t])
def test_the_schedule_check_predicts_the_simulation(name, schedule):
    optimizer = KINDS[name].replace(schedule=schedule)
    check = sphere.check_schedule(optimizer, 40_000, **SIZES)
    trace = sphere.simulate(MODEL, optimizer, 40_000, every=4000)
    predicted = np.interp(np.arange(40_000), check.step, check.angle).reshape(10, -1)
    assert trace.angle == pytest.approx(np.sqrt((predicted**2).mean(axis=1)), rel=0.02)


def test_correlated_gradients_move_the_norm_by_the_inner_product():
    trace = sphere.simulate(sphere.RandomGradients(128, correlation=0.3), HEAVY, 200_000)
    assert trace.average("inner_product") == pytest.approx(0.3 / (1 - 0.9 * 0.3), rel=0.02)
    size = math.sqrt(trace.average("unit_gradient") ** 2 + 1.8 * trace.average("inner_product"))
    theory = sphere.equilibrium(HEAVY, unit_gradient=size)
    assert trace.average("norm") == pytest.approx(theory.norm, rel=0.01)
    assert trace.average("angle") == pytest.approx(theory.angle, rel=0.01)


def test_a_seed_fixes_the_run_however_it_is_recorded():
    model = sphere.RandomGradients(50, correlation=0.5)
    runs = [
        sphere.simulate(model, fe.RMSprop(weight_decay=0.1), 3000, seed=seed, every=every)
        for seed, every in ((1, 1), (1, 700), (2, 700))
    ]
    assert (runs[0].weights == runs[1].weights).all()
    assert (runs[1].weights != runs[2].weights).all()
    assert runs[1].step.tolist() == [700, 1400, 2100, 2800, 3000]
    assert runs[1].angle[-1] == pytest.approx(runs[0].average("angle", 2800))
    assert runs[1].average("angle", 2700) == runs[1].angle[-1]  # not the record across 2,700
    assert fe.plots.simulated_series(runs[1], "norm").lines[0].get_ydata()[0] == runs[1].norm[0]


def test_millions_of_steps_take_bounded_memory_and_can_be_interrupted():
    model = sphere.RandomGradients(4)
    sphere.simulate(model, HEAVY, 1)
    tracemalloc.start()
    trace = sphere.simulate(model, HEAVY, 4_000_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(trace.step) == 1000
    assert peak < 8_000_000

    def interrupt(step, steps):
        if step > 10_000:
            raise KeyboardInterrupt

    with threads.reporting(interrupt), pytest.raises(KeyboardInterrupt):
        sphere.simulate(model, HEAVY, 10**11)


CURVATURE = np.linspace(0.1, 1, 9)


def pull(u):
    return CURVATURE * (u - 1 / 3)


def noisy_pull(u, noise):
    return pull(u) + 0.5 * noise


@pytest.mark.parametrize(("gradient", "noise"), [(pull, 0), (noisy_pull, 0.25)])
def test_a_users_gradient_runs_like_the_built_in_one(gradient, noise):
    models = sphere.OwnGradient(gradient, 9), sphere.NormalisedQuadratic(CURVATURE, noise=noise)
    own, built_in = (sphere.simulate(model, HEAVY, 100) for model in models)
    assert own.angle == pytest.approx(built_in.angle, rel=1e-9)
    assert own.loss is None


@pytest.mark.parametrize(
    ("gradient", "cause"),
    [
        (lambda u: u[1:], "as long as u"),
        (lambda u: 1.0, "must return a flat array"),
        (lambda u: mpmath.matrix(u), "does not compile"),
        (np.sin, "must be a function"),
    ],
)
def test_a_faulty_gradient_is_explained(gradient, cause):
    with pytest.raises(fe.InputError, match=cause):
        sphere.simulate(sphere.OwnGradient(gradient, 4), HEAVY, 10)


@pytest.mark.parametrize(
    ("optimizer", "options", "cause"),
    [
        (fe.Lion(), {}, "runs SGD"),
        (HEAVY.replace(ema=0.9), {}, "ema"),
        (fe.SGD(), {"rescale": True}, "no equilibrium"),
        (HEAVY, {"stride": 3}, "divide"),
        (HEAVY, {"start": [1, 2]}, "128 entries"),
        (HEAVY, {"start": 0}, "all zeros"),
        (HEAVY, {"norm": 0}, "norm"),
        (HEAVY, {"seed": -1}, "seed"),
        (fe.SGD(10, weight_decay=1), {}, "too large"),
    ],
)
def test_bad_runs_are_refused(optimizer, options, cause):
    with pytest.raises(fe.InputError, match=cause):
        sphere.simulate(MODEL, optimizer, 1000, **options)


@pytest.mark.parametrize("name", ["NAdam", "RAdam"])
def test_adams_relatives_are_read_and_simulated_as_in_torch_and_have_no_formula(name):
    torch = pytest.importorskip("torch")
    curvature, target, start = np.array([[1.0, 2, 3], [0.6, 0, 0.8], [1, 1, -1]])
    w = torch.tensor(start, requires_grad=True)
    theirs = getattr(torch.optim, name)([w], 0.01, weight_decay=0.1, decoupled_weight_decay=True)
    ours = fe.from_torch(theirs)
    for _ in range(30):
        theirs.zero_grad()
        gap = w / w.norm() - torch.tensor(target)
        (torch.tensor(curvature) @ gap**2 / 2).backward()
        square, momentum = (w @ w).item(), theirs.state[w].get("exp_avg", 0 * w.grad)
        inner = (momentum @ w.grad).item() * square
        theirs.step()
    model = fe.sphere.NormalisedQuadratic(curvature, target)
    trace = fe.sphere.simulate(model, ours, 30, start=start, every=1)
    np.testing.assert_allclose(trace.weights, w.detach(), rtol=1e-6)
    assert trace.inner_product[-1] == pytest.approx(inner, rel=1e-5)
    with pytest.raises(fe.sphere.OutsideTheory, match=f"not {name}"):
        fe.sphere.simulate(model, ours, 30, rescale=True)
