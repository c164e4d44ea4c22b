"""Skipping ahead

`steps_to` for all time, on the curvatures `1/j` from `x0 = 1`, with `lr = 0.1`, momentum 0.9 and
`q = 0.01`. Each call builds its `Quadratic` afresh, so compressing the spectrum is timed too. Both
NumPy peers bisect a closed form: one as the formula stands, in complex powers, and one tuned, in
real exponentials. The tuned one is also the reference. optax steps the same question.
"""

from functools import partial

import numpy as np
import pytest

import fastequiv as fe
from bench.peers import closed_form, textbook, with_optax
from bench.tools.measuring import Peer
from bench.tools.table import power
from bench.workloads import case, spectrum

Q, HEAVY = 0.01, fe.SGD(lr=0.1, momentum=0.9)
FORMS = {"NumPy": closed_form.complex_powers, "NumPy, tuned": closed_form.real_exponentials}


def bisected(curvature, optimizer, form=closed_form.real_exponentials):
    return closed_form.endpoint(form, curvature, optimizer.lr, optimizer.momentum, Q)


def bisecting_peers(curvature, optimizer, **options):
    return [
        Peer(name, lambda form=form: partial(bisected, curvature, optimizer, form), **options)
        for name, form in FORMS.items()
    ]


@pytest.mark.parametrize("size", [case(size, quick=True) for size in (10**3, 10**6)])
def test_endpoint(measure, size):
    curvature = spectrum(size)
    steps = bisected(curvature, HEAVY)
    sample = min(steps, 5 * 10**7 // size)
    stepping = Peer(
        "optax",
        partial(with_optax.curve, HEAVY, curvature, sample),
        fraction=sample / steps,
        expected=textbook.numpy_curve(HEAVY, curvature, sample, dtype=float),
        tolerance=1e-10,
    )
    measure(
        f"Both endpoints, {power(size)} coordinates",
        lambda: fe.steps_to(fe.Quadratic(curvature), HEAVY, Q),
        answer=lambda found: found.sustained,
        expected=steps,
        peers=[*bisecting_peers(curvature, HEAVY, target=30 if size == 10**6 else None), stepping],
    )


@pytest.mark.quick
def test_chosen_steps(measure):
    curvature, steps = np.geomspace(1e-10, 1, 10**4), np.geomspace(1, 1e9, 500).astype(int)

    def tuned():
        shares = curvature / curvature.sum()
        ratio = closed_form.real_exponentials(curvature, shares, HEAVY.lr, HEAVY.momentum)
        return [ratio(step) for step in steps]

    measure(
        "`loss_curve` at 500 steps up to 10⁹, 10⁴ log-spaced coordinates",
        lambda: fe.loss_curve(fe.Quadratic(curvature), HEAVY, steps),
        expected=tuned(),
        tolerance=1e-9,
        peers=[Peer("NumPy, tuned", lambda: tuned)],
    )


@pytest.mark.parametrize("size", [case(10**3, quick=True), 10**6])
@pytest.mark.parametrize("name", ["SGD", "Nesterov"])
def test_other_linear_rules(measure, name, size):
    curvature = spectrum(size)
    optimizer = HEAVY.replace(nesterov=True) if name == "Nesterov" else fe.SGD(lr=0.1)
    measure(
        f"Both endpoints, {name}, {power(size)} coordinates",
        lambda: fe.steps_to(fe.Quadratic(curvature), optimizer, Q),
        answer=lambda found: found.sustained,
        expected=closed_form.bisect(_late_ratio(curvature, optimizer), Q),
    )


def _late_ratio(curvature, optimizer):
    """From the slow root of z² − (1 − h)(1 + μ)z + μ(1 − h), once the rest has died away."""
    h, mu = optimizer.lr * curvature, optimizer.momentum
    gap = 1 - mu + h * (1 + mu)
    real = gap * gap > 4 * h
    h, gap, shares = h[real], gap[real], curvature[real] / curvature.sum()
    root = np.sqrt(gap * gap - 4 * h)
    weights = shares * (((gap + root) / 2 - h * (1 + mu)) / root) ** 2
    decay = 2 * np.log1p(-2 * h / (gap + root))
    return lambda t: weights @ np.exp(t * decay)


@pytest.mark.quick
def test_many_cells(measure):
    curvature, over = spectrum(10**6), {"lr": np.geomspace(0.01, 1, 40)}
    over["momentum"] = np.linspace(0.5, 0.98, 25)
    cells = [fe.SGD(lr, momentum) for lr in over["lr"] for momentum in over["momentum"]]
    checked, timed = slice(None, None, 83), cells[520]
    one_cell = {"fraction": 1 / len(cells), "expected": bisected(curvature, timed)}
    measure(
        "`sweep` of 1,000 rates and momenta, 10⁶ coordinates",
        lambda: fe.sweep(fe.Quadratic(curvature), HEAVY, Q, over=over),
        answer=lambda table: table["sustained"][checked].to_numpy(int),
        expected=[bisected(curvature, cell) for cell in cells[checked]],
        peers=bisecting_peers(curvature, timed, target=1000, **one_cell),
    )


def _ratio_under_decay(curvature, start, optimum, optimizer):
    """Heavy ball from its two roots, around the point at which decay and gradient balance."""
    slope, mu = curvature + optimizer.weight_decay, optimizer.momentum
    h, offset = optimizer.lr * slope, -optimizer.weight_decay * optimum / slope
    gap = 1 - mu + h
    root = np.sqrt(gap * gap - 4 * h + 0j)
    slow, fast = 1 - 2 * h / (gap + root), 1 - (gap + root) / 2
    part = (1 - h - fast) / root

    def ratio(t):
        errors = offset + (start - offset) * (part * slow**t + (1 - part) * fast**t).real
        return curvature @ errors**2 / (curvature @ start**2)

    return ratio


def test_decay_toward_another_point(measure):
    curvature, optimizer = spectrum(10**6), HEAVY.replace(weight_decay=1e-7)
    x0, optimum = np.random.default_rng(0).standard_normal((2, len(curvature)))

    def endpoint(optimizer):
        return fe.steps_to(fe.Quadratic(curvature, x0, optimum), optimizer, Q).sustained

    def expected(optimizer):
        return closed_form.bisect(
            _ratio_under_decay(curvature, x0 - optimum, optimum, optimizer), Q
        )

    plain = Peer("Without decay", lambda: partial(endpoint, HEAVY), 0.2, expected=expected(HEAVY))
    measure(
        "Both endpoints, decay toward another point, normal start and optimum, 10⁶ coordinates",
        partial(endpoint, optimizer),
        expected=expected(optimizer),
        peers=[plain],
    )
