"""Problems from data, Hessians and spectra, and optimizers from torch."""

import numpy as np
import pytest

import fastequiv as fe

HEAVY = fe.SGD(lr=0.1, momentum=0.9)


def counts(ratios, q):
    above = np.asarray(ratios) > q
    assert not above[-1]
    return int(above.argmin()), int(np.flatnonzero(above)[-1]) + 1


def endpoints(problem, optimizer, q, steps):
    result = fe.steps_to(problem, optimizer, q, max_steps=steps)
    return result.first, result.sustained


def dense_curve(gradient_and_loss, x, optimizer, steps):
    velocity, losses = 0, []
    for _ in range(steps + 1):
        gradient, loss = gradient_and_loss(x)
        velocity = optimizer.momentum * velocity + gradient + optimizer.weight_decay * x
        x, losses = x - optimizer.lr * velocity, [*losses, loss]
    return np.array(losses)


@pytest.mark.parametrize("momentum", [0, 0.9])
@pytest.mark.parametrize("standardised", [False, True])
@pytest.mark.parametrize("name", ["diabetes", "breast_cancer"])
def test_least_squares_takes_the_steps_that_torch_does(name, standardised, momentum):
    torch, datasets = pytest.importorskip("torch"), pytest.importorskip("sklearn.datasets")
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    X = (X - X.mean(0)) / X.std(0) if standardised else X
    least = np.mean((X @ np.linalg.lstsq(X, y)[0] - y) ** 2) / 2
    model = torch.nn.Linear(X.shape[1], 1, bias=False, dtype=torch.float64)
    torch.nn.init.zeros_(model.weight)
    trainer = torch.optim.SGD(model.parameters(), len(X) / np.linalg.norm(X, 2) ** 2, momentum)
    inputs, wanted, losses = torch.tensor(X), torch.tensor(y, dtype=torch.float64)[:, None], []
    for _ in range(601):
        trainer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), wanted) / 2
        loss.backward()
        trainer.step()
        losses.append(loss.item() - least)
    ratios, problem = np.array(losses) / losses[0], fe.Quadratic.from_least_squares(X, y)
    assert problem.initial_loss == pytest.approx(losses[0])
    for q in np.geomspace(0.9, max(1.01 * ratios[-1], 1e-7), 6):
        assert endpoints(problem, fe.from_torch(trainer), q, 600) == counts(ratios, q)


@pytest.mark.parametrize("decay", [0, 0.05])
@pytest.mark.parametrize(
    ("rows", "columns", "rank"), [(40, 6, 6), (40, 8, 3), (5, 30, 5), (9, 20, 4)]
)
def test_least_squares_of_any_shape_and_rank(rows, columns, rank, decay):
    rng, optimizer = np.random.default_rng(rows), HEAVY.replace(lr=0.01, weight_decay=decay)
    X, y = rng.normal(size=(rows, rank)) @ rng.normal(size=(rank, columns)), rng.normal(size=rows)
    best = X @ np.linalg.lstsq(X, y)[0]

    def model(w):
        return X.T @ (X @ w - y) / rows, np.mean((X @ w - best) ** 2) / 2

    problem = fe.Quadratic.from_least_squares(X, y)
    found = problem.initial_loss * fe.loss_curve(problem, optimizer, 100)
    assert problem.size == rank
    np.testing.assert_allclose(found, dense_curve(model, np.zeros(columns), optimizer, 100), 1e-8)


def test_a_dense_hessian_follows_the_dense_run():
    rng, optimizer = np.random.default_rng(0), HEAVY.replace(weight_decay=0.01)
    root, (x0, best) = rng.normal(size=(6, 4)), rng.normal(size=(2, 6))
    hessian = root @ root.T  # singular, with eigenvalues that round to either side of 0

    def model(x):
        return hessian @ (x - best), (x - best) @ hessian @ (x - best) / 2

    problem = fe.Quadratic.from_hessian(hessian, x0, best)
    found = problem.initial_loss * fe.loss_curve(problem, optimizer, 100)
    np.testing.assert_allclose(found, dense_curve(model, x0, optimizer, 100), 1e-8)


def test_dropped_eigenvalues_leave_the_matrix_too():
    problem = fe.Quadratic.from_hessian([[1, 2], [2, 1]], [1, 0], drop_negative=True)
    np.testing.assert_allclose(problem.dense.hessian, np.full((2, 2), 1.5))


def test_a_diagonal_hessian_keeps_its_coordinates():
    dense, plain = fe.Quadratic.from_hessian(np.diag([2, 1]), [1, 3]), fe.Quadratic([2, 1], [1, 3])
    assert fe.steps_to(dense, fe.Adam(0.1), 0.1) == fe.steps_to(plain, fe.Adam(0.1), 0.1)


def test_lanczos_runs_are_averaged_and_negative_nodes_need_consent():
    nodes = np.array([[2, 0.5, -0.1], [2.2, 0.4, -0.3]], np.complex64)
    weights = np.array([[0.25, 0.5, 0.25], [0.25, 0.625, 0.125]], np.complex64)
    with pytest.raises(fe.InputError, match=r"2 of 6 eigenvalues are negative.* 18\.8% of the"):
        fe.Quadratic.from_spectrum(nodes, weights)
    problem = fe.Quadratic.from_spectrum(nodes, weights, drop_negative=True)
    assert problem.curvature == pytest.approx([2, 0.5, 2.2, 0.4])
    assert problem.multiplicity.tolist() == [0.125, 0.25, 0.125, 0.3125]


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("hessian", ([[1, 2], [0, 1]], 1), "symmetric"),
        ("hessian", ([[1, 2], [2, 1]], 1), "1 of 2 eigenvalues are negative"),
        ("hessian", ([[1, 2]], 1), "square"),
        ("hessian", (np.eye(2), [1, 2, 3]), "lengths must agree"),
        ("least_squares", ([[1], [np.nan]], [1, 2]), r"X\[1, 0\]"),
        ("least_squares", ([[1], [2]], [1, 2, 3]), "each of X's 2 rows"),
        ("least_squares", ([[1], [1]], [1, -1]), "already best"),
        ("least_squares", ([["a"]], [1]), "numbers"),
        ("spectrum", ([1 + 1j],), "must be real"),
        ("spectrum", ([1, 2], [1]), "shape"),
    ],
)
def test_bad_input_names_the_cause(name, arguments, cause):
    with pytest.raises(fe.InputError, match=cause):
        getattr(fe.Quadratic, f"from_{name}")(*arguments)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True, "foreach": False}),
        ("Adam", {"betas": (0.8, 0.9), "amsgrad": True}),
        ("AdamW", {}),
        ("RMSprop", {"alpha": 0.9, "centered": True, "momentum": 0.5}),
        ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.1}),
    ],
)
def test_settings_from_torch(name, arguments):
    torch = pytest.importorskip("torch")
    theirs = getattr(torch.optim, name)([torch.zeros(1, requires_grad=True)], **arguments)
    assert fe.from_torch(theirs) == getattr(fe, name)(**arguments)


def test_torch_settings_that_need_a_choice():
    torch = pytest.importorskip("torch")
    first, second = (torch.zeros(1, requires_grad=True) for _ in range(2))
    groups = torch.optim.SGD([{"params": [first]}, {"params": [second], "lr": 0.5}], lr=0.25)
    with pytest.raises(fe.InputError, match="groups differ"):
        fe.from_torch(groups)
    assert fe.from_torch(groups, group=1) == fe.SGD(0.5)
    torch.optim.lr_scheduler.LinearLR(groups)
    with pytest.raises(fe.InputError, match="scheduler"):
        fe.from_torch(groups, group=0)
    assert fe.from_torch(groups, group=0, schedule="warmup(5)").lr == 0.25
    with pytest.raises(fe.InputError, match="Adamax"):
        fe.from_torch(torch.optim.Adamax([first]))
    with pytest.raises(fe.InputError, match="maximize"):
        fe.from_torch(torch.optim.SGD([first], maximize=True))


@pytest.mark.parametrize(("name", "moved"), [("SGD", "momentum"), ("Adam", "betas")])
@pytest.mark.parametrize(
    ("scheduler", "arguments"), [("OneCycleLR", (0.1, 400)), ("CyclicLR", (0.004, 0.1))]
)
def test_a_scheduler_that_cycles_the_momentum_is_refused(name, moved, scheduler, arguments):
    torch = pytest.importorskip("torch")

    def scheduled(**options):
        theirs = getattr(torch.optim, name)([torch.zeros(1, requires_grad=True)])
        getattr(torch.optim.lr_scheduler, scheduler)(theirs, *arguments, **options)
        return theirs

    with pytest.raises(fe.InputError, match=f"moves this optimizer's {moved}"):
        fe.from_torch(scheduled(), schedule="warmup(5)")
    expected = getattr(fe, name)(0.004, schedule="warmup(5)")
    assert fe.from_torch(scheduled(cycle_momentum=False), schedule="warmup(5)") == expected
    constant = {moved: expected.arguments[moved]}
    assert fe.from_torch(scheduled(), schedule="warmup(5)", **constant) == expected


def test_a_scheduler_of_another_setting_is_refused():
    torch = pytest.importorskip("torch")
    group = {"params": [torch.zeros(1, requires_grad=True)], "initial_weight_decay": 0.1}
    with pytest.raises(fe.InputError, match="moves this optimizer's weight_decay"):
        fe.from_torch(torch.optim.SGD([group], weight_decay=0.1))


@pytest.mark.parametrize("name", ["Adam", "AdamW"])
@pytest.mark.parametrize("decoupled", [False, True])
def test_a_group_decides_whether_its_decay_is_decoupled(name, decoupled):
    torch = pytest.importorskip("torch")
    x, ratios = torch.ones(1, dtype=torch.float64), [1.0]
    group = {"params": [x], "decoupled_weight_decay": decoupled}
    theirs = getattr(torch.optim, name)([group], lr=torch.tensor([0.125]), weight_decay=0.5)
    ours = fe.from_torch(theirs)
    for _ in range(5):
        x.grad = x.clone()
        theirs.step()
        ratios.append(x.item() ** 2)
    assert fe.loss_curve(fe.Quadratic(1.0), ours, range(6)) == pytest.approx(ratios, rel=1e-6)


@pytest.mark.parametrize(
    ("name", "arguments", "ours"),
    [
        ("sgd", {"momentum": 0.9, "nesterov": True}, fe.SGD(0.1, 0.9, nesterov=True)),
        ("adam", {"b1": 0.8, "eps": 0.01}, fe.Adam(0.1, (0.8, 0.999), 0.01)),
        ("adamw", {}, fe.AdamW(0.1, weight_decay=1e-4)),
        ("rmsprop", {"eps": 0.01, "eps_in_sqrt": False}, fe.RMSprop(0.1, alpha=0.9, eps=0.01)),
        ("adagrad", {}, fe.Adagrad(0.1, initial_accumulator_value=0.1 + 1e-7, eps=0)),
    ],
)
def test_the_documented_optax_conventions(name, arguments, ours):
    jax, optax = pytest.importorskip("jax"), pytest.importorskip("optax")
    with jax.enable_x64():
        theirs, x = getattr(optax, name)(0.1, **arguments), jax.numpy.ones(())
        state, losses = theirs.init(x), [1.0]
        for _ in range(5):
            update, state = theirs.update(x, state, x)
            x += update
            losses.append(float(x) ** 2)
    np.testing.assert_allclose(fe.loss_curve(fe.Quadratic(1.0), ours, 5), losses, rtol=1e-9)


def test_a_rotation_of_wide_least_squares_keeps_every_coordinate():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3, 8)), rng.normal(size=3)
    wide = fe.Quadratic.from_least_squares(X, y).with_noise(0.1)
    turned = wide.rotated(1)
    spectrum = np.linalg.eigvalsh(turned.dense.hessian)
    np.testing.assert_allclose(spectrum, np.linalg.eigvalsh(X.T @ X / 3), atol=1e-12)
    curves = [fe.loss_curve(one, HEAVY, 30, batch_size=4) for one in (wide, turned)]
    np.testing.assert_allclose(*curves, rtol=1e-10)
    with pytest.raises(ValueError, match="each of the 3 eigenvectors"):
        wide.with_noise(np.ones(8))


def test_problems_share_a_rotation():
    one, other = (fe.Quadratic.power_law(9, exponent).rotated(5, 4) for exponent in (1, 2))
    assert one.dense.vector_blocks is other.dense.vector_blocks
    assert not np.allclose(one.dense.hessian, fe.Quadratic.power_law(9).rotated(6, 4).dense.hessian)


def test_a_single_feature_may_be_flat():
    assert fe.Quadratic.from_least_squares([1, 2], [3, 6]).dense.optimum == pytest.approx([3])


def test_a_hessian_in_bfloat16_with_a_normal_start():
    torch = pytest.importorskip("torch")
    hessian = torch.tensor([[2, 1], [1, 2]], dtype=torch.bfloat16)
    dense = fe.Quadratic.from_hessian(hessian, "normal", seed=3).dense
    assert dense.hessian.tolist() == [[2, 1], [1, 2]]
    assert dense.x0.tolist() == np.random.default_rng(3).standard_normal(2).tolist()


@pytest.mark.filterwarnings("error")
def test_a_trajectory_jumps_past_overflow_without_a_warning():
    points = fe.trajectory(fe.Quadratic([1, 1e-9]), fe.SGD(lr=3), [2000, 10**7])
    assert not np.isfinite(points[:, 0]).any()
    assert points[1, 1] == pytest.approx(np.exp(-0.03))
