"""Curves and iterates on dense problems, and under clipping, against torch.optim in float64."""

import numpy as np
import pytest

import fastequiv as fe

from torch_cases import CASES, key

STEPS = 120


@pytest.fixture
def torch(one_seeded_thread):
    import torch

    callers = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)  # for NAdam's product of momenta
    yield torch
    torch.set_default_dtype(callers)


def diabetes(torch):
    X, y = pytest.importorskip("sklearn.datasets").load_diabetes(return_X_y=True)
    X, y = X * len(X) ** 0.5 / 2, y / 10
    inputs, targets = torch.tensor(X), torch.tensor(y)
    least = ((X @ np.linalg.lstsq(X, y)[0] - y) ** 2).mean() / 2

    def loss(w):
        return torch.nn.functional.mse_loss(inputs @ w, targets) / 2 - least

    return fe.Quadratic.from_least_squares(X, y), np.zeros(10), loss


def rotated_spectrum(torch):
    rng = np.random.default_rng(1)
    basis, (x0, optimum) = np.linalg.qr(rng.normal(size=(45, 45)))[0], 3 * rng.normal(size=(2, 45))
    hessian = basis * np.geomspace(1e-3, 1, 45) @ basis.T
    matrix, best = torch.tensor(hessian), torch.tensor(optimum)
    problem = fe.Quadratic.from_hessian(hessian, x0, optimum)
    return problem, x0, lambda x: (x - best) @ matrix @ (x - best) / 2


def diagonal(torch):
    problem = fe.Quadratic.power_law(5000, 0.2, x0="normal", optimum=4.0)
    curvature = torch.tensor(problem.curvature.copy())
    return problem, problem.x0.copy(), lambda x: (curvature * (x - 4) ** 2).sum() / 2


def torch_run(torch, name, arguments, x0, loss_at, clip_norm, schedule=None):
    x = torch.tensor(x0, requires_grad=True)
    optimizer, points, losses = getattr(torch.optim, name)([x], **arguments), [], []
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, schedule or (lambda _: 1))
    for _ in range(STEPS + 1):
        optimizer.zero_grad()
        loss = loss_at(x)
        loss.backward()
        points.append(x.detach().numpy().copy())
        losses.append(loss.item())
        if clip_norm:
            torch.nn.utils.clip_grad_norm_([x], clip_norm)
        optimizer.step()
        scheduler.step()
    return np.array(points), np.array(losses)


@pytest.mark.parametrize(
    ("make", "clipped"),
    [
        (diabetes, 0),
        (diabetes, 0.9),
        (rotated_spectrum, 0),
        (rotated_spectrum, 0.9),
        (diagonal, 0.9),
    ],
)
@pytest.mark.parametrize(("name", "arguments"), CASES, ids=[key(*case) for case in CASES])
def test_curves_and_iterates(torch, make, clipped, name, arguments):
    problem, x0, loss = make(torch)
    clip_norm = clipped * np.linalg.norm(problem.gradient) or None
    points, losses = torch_run(torch, name, arguments, x0, loss, clip_norm)
    optimizer = getattr(fe, name)(**arguments, clip_norm=clip_norm)
    curve = fe.loss_curve(problem, optimizer, STEPS)
    # torch's loss on the data is a difference of two far larger numbers.
    np.testing.assert_allclose(curve, losses / losses[0], rtol=1e-9, atol=1e-13)
    np.testing.assert_allclose(fe.trajectory(problem, optimizer, STEPS), points, 1e-9, 1e-11)


def test_a_schedule_and_an_average(torch):
    problem, x0, loss = rotated_spectrum(torch)

    def schedule(t):
        return 1 / (1 + t / 20)

    points, _ = torch_run(torch, "AdamW", {"lr": 0.05}, x0, loss, 0.5, schedule)
    averages = points.copy()
    for t in range(1, len(points)):
        averages[t] = 0.9 * averages[t - 1] + 0.1 * points[t]
    optimizer = fe.AdamW(0.05, schedule=schedule, ema=0.9, clip_norm=0.5)
    losses = np.array([loss(torch.tensor(point)).item() for point in averages])
    np.testing.assert_allclose(fe.loss_curve(problem, optimizer, STEPS), losses / losses[0], 1e-9)
    np.testing.assert_allclose(fe.trajectory(problem, optimizer, STEPS), points, 1e-9)
    found = fe.trajectory(problem, optimizer, STEPS, measured=True)
    np.testing.assert_allclose(found, averages, 1e-9)


def test_columns_of_very_different_scales(torch):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(50, 5)) * [1e3, 1, 1e-3, 0, 1e-5]
    y = rng.normal(size=50)
    inputs, targets = torch.tensor(X), torch.tensor(y)

    def loss(w):
        return torch.nn.functional.mse_loss(inputs @ w, targets) / 2

    points, _ = torch_run(torch, "Adagrad", {"lr": 1e-6}, np.zeros(5), loss, None)
    found = fe.trajectory(fe.Quadratic.from_least_squares(X, y), fe.Adagrad(1e-6), STEPS)
    np.testing.assert_allclose(found, points, 1e-8, 1e-11)
