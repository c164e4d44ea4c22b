"""The monitor and the rescaler on real torch networks."""

import copy
import random
from functools import cache, partial

import pytest

from fastequiv import InputError, from_torch, sphere

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.usefixtures("one_seeded_thread")

MOMENTUM = partial(torch.optim.SGD, lr=0.1, momentum=0.9, weight_decay=5e-3)
ADAMW = partial(torch.optim.AdamW, lr=0.01, weight_decay=0.1)
ADAM_L2 = partial(torch.optim.Adam, lr=0.01, weight_decay=0.01)
INVARIANT = ["0.weight", "3.weight", "7.weight"]


@cache
def digits():
    images, labels = pytest.importorskip("sklearn.datasets").load_digits(return_X_y=True)
    return torch.tensor(images / 16).float().view(-1, 1, 8, 8), torch.tensor(labels)


def network(*tail):
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Conv2d(8, 16, 3, stride=2, bias=False), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(64, 32), nn.BatchNorm1d(32), nn.ReLU(), *tail, nn.Linear(32, 10)),
    )


def train(model, optimizer, steps, scheduler=None, noise=0.0):
    images, labels = digits()
    for _ in range(steps):
        batch = torch.randint(len(images), (32,))
        inputs = images[batch] + noise * torch.randn(32, 1, 8, 8)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels[batch]).backward()
        optimizer.step()
        if scheduler:
            scheduler.step()


@pytest.mark.parametrize(
    ("make", "steps", "tolerance"),
    [(MOMENTUM, 900, 0.05), (ADAMW, 3600, 0.1)],
    ids=["SGD", "AdamW"],
)
def test_each_layers_angle_on_digits_matches_the_theory(make, steps, tolerance):
    model = network()
    optimizer = make(model.parameters())
    monitor = sphere.Monitor(model, optimizer, every=3)
    train(model, optimizer, steps)
    ratios = {layer.name: layer.ratio for layer in monitor.summary(begin=steps // 3)}
    assert ratios == pytest.approx(dict.fromkeys(INVARIANT, 1), abs=tolerance)
    assert "hold" in repr(monitor)
    assert len(monitor.plot().lines) == 6
    assert len(monitor.frame()) == steps


@pytest.mark.parametrize(("make", "steps"), [(MOMENTUM, 400), (ADAMW, 1000)], ids=["SGD", "AdamW"])
def test_rescaling_removes_the_dip_on_digits(make, steps):
    """Noise on the pixels keeps the unit gradient steady, as the theory assumes. Without it the
    network fits every image after the drop, and its gradient fades."""
    model = network()
    optimizer = make(model.parameters())
    train(model, optimizer, steps, noise=0.5)
    for rescaled, expected in ((False, 10**-0.5), (True, 1)):
        twin = network()
        twin.load_state_dict(model.state_dict())
        resumed = make(twin.parameters())
        resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        monitor = sphere.Monitor(twin, resumed, every=2)
        if rescaled:
            sphere.Rescaler(twin, resumed)
        train(twin, resumed, 150, torch.optim.lr_scheduler.MultiStepLR(resumed, [1]), noise=0.5)
        ratios = [layer.ratio for layer in monitor.summary(begin=1)]
        assert ratios == pytest.approx([expected] * 3, rel=0.2)


class Fickle(nn.Module):
    def forward(self, x):
        return x * random.uniform(0.9, 1.1)


@pytest.mark.parametrize("make", [MOMENTUM, ADAMW, partial(ADAMW, fused=True)])
def test_the_monitor_changes_no_bit(make):
    digits()  # importing scikit-learn draws random numbers

    def trained(monitored):
        torch.manual_seed(0)
        random.seed(0)
        model = network(nn.Dropout(0.3), Fickle())
        optimizer = make(model.parameters())
        monitor = sphere.Monitor(model, optimizer, every=1) if monitored else None
        train(model, optimizer, 20)
        assert not monitored or monitor.layers == INVARIANT
        return model.state_dict(), optimizer.state_dict()["state"], model[1].eps

    torch.testing.assert_close(trained(True), trained(False), rtol=0, atol=0)


class Tangle(nn.Module):
    """Names and neighbours would mislead here."""

    def __init__(self):
        super().__init__()
        for name in ("left", "right", "summed", "last_in_branch", "biased", "unused"):
            self.add_module(name, nn.Linear(6, 6))
        self.odd = nn.Parameter(torch.randn(12, 6))
        self.wide, self.after_sum, self.zero = nn.BatchNorm1d(12), *map(nn.BatchNorm1d, (6, 6))
        self.first_layer_norm, self.layer_norm = nn.LayerNorm(6), nn.LayerNorm(6)
        self.head = nn.Linear(6, 3)
        for parameter in (self.zero.weight, self.biased.bias):
            nn.init.zeros_(parameter)

    def forward(self, x):
        x = self.wide(torch.cat([self.left(x), self.right(x)], dim=1)).tanh()
        x = self.first_layer_norm((x @ self.odd).relu())
        x = self.after_sum(x + self.summed(x))
        x = x + self.zero(self.last_in_branch(x))
        return {"logits": self.head(self.layer_norm(self.biased(x)))}


TANGLED = ["odd", "left.weight", "right.weight", "last_in_branch.weight"]


def test_invariance_is_found_by_testing():
    model = Tangle()
    monitor = sphere.Monitor(model, MOMENTUM(model.parameters()))
    assert "No training batch" in repr(monitor)
    model(x=torch.randn(16, 6))
    assert monitor.layers == TANGLED

    frozen = network()
    frozen[4].eval()
    monitor = sphere.Monitor(frozen, MOMENTUM(frozen.parameters()), example=digits()[0][:16])
    assert monitor.layers == ["0.weight", "7.weight"]


def test_the_monitor_measures_tiny_angles_in_float32():
    model = network()
    optimizer = MOMENTUM(model.parameters(), lr=2e-6)
    monitor = sphere.Monitor(model, optimizer, every=1)
    before = model[3].weight.detach().double().flatten()
    train(model, optimizer, 1)
    after = model[3].weight.detach().double().flatten()
    chord = float((after / after.norm() - before / before.norm()).norm())
    assert chord < 1e-5
    assert monitor.samples("3.weight")["angle"] == pytest.approx([chord], rel=1e-4)


@pytest.mark.parametrize(
    ("make", "doubt"),
    [
        (partial(MOMENTUM, weight_decay=0), "no equilibrium"),
        (partial(MOMENTUM, weight_decay=1e-4), "has not settled"),
        (torch.optim.RMSprop, "not RMSprop"),
    ],
)
def test_the_monitor_names_a_broken_assumption(make, doubt):
    model = network()
    optimizer = make(model.parameters())
    monitor = sphere.Monitor(model, optimizer, every=1)
    train(model, optimizer, 30)
    assert doubt in repr(monitor)
    assert all(layer.angle > 0 for layer in monitor.summary())


def test_full_batches_break_the_assumptions():
    model, (images, labels) = network(), digits()
    optimizer = MOMENTUM(model.parameters())
    monitor = sphere.Monitor(model, optimizer, every=1)

    def closure():
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[:64]), labels[:64]).backward()

    for _ in range(80):
        optimizer.step(closure)
    assert "not orthogonal to the momentum" in repr(monitor)


def outputs(model, x, training):
    twin = copy.deepcopy(model).train(training)
    with torch.no_grad():
        return twin(x)


@pytest.mark.parametrize("make", [MOMENTUM, ADAMW, ADAM_L2])
def test_rescaling_changes_only_the_invariant_weights_updates(make):
    def after_a_drop(rescaled):
        torch.manual_seed(0)
        model = network()
        optimizer = make(model.parameters())
        if rescaled:
            sphere.Rescaler(model, optimizer)
        train(model, optimizer, 5)
        optimizer.param_groups[0]["lr"] /= 1000
        train(model, optimizer, 1)
        settings = [optimizer.param_groups[0][name] for name in ("lr", "weight_decay")]
        gradients = [parameter.grad for parameter in model.parameters()]
        return model.state_dict(), (settings, gradients, model[1].eps)

    (ours, our_rest), (plain, plain_rest) = after_a_drop(True), after_a_drop(False)
    changed = {name for name in plain if not torch.equal(ours[name], plain[name])}
    assert changed - {"0.bias", "7.bias"} == set(INVARIANT)
    torch.testing.assert_close(our_rest, plain_rest, rtol=0, atol=0)


class LiteralNorm(nn.Module):
    def __init__(self, eps):
        super().__init__()
        self.normalise = partial(nn.functional.layer_norm, normalized_shape=(8,), eps=eps)

    def forward(self, x):
        return self.normalise(x)


class Standardised(nn.Linear):
    """Normalises its own weight, as in a normaliser-free network."""

    eps = 1e-5

    def forward(self, x):
        return x @ nn.functional.layer_norm(self.weight, (self.in_features,), eps=self.eps).T


@pytest.mark.parametrize(
    "first",
    [lambda: [nn.Linear(5, 8, bias=False), LiteralNorm(1e-5)], lambda: [Standardised(5, 8)]],
    ids=["literal eps", "standardised weights"],
)
def test_a_cosine_to_zero_leaves_the_function_to_the_state_dict_and_its_average(first):
    model, loader = (nn.Sequential(*first(), nn.ReLU(), nn.Linear(8, 5)) for _ in range(2))
    optimizer, x = ADAMW(model.parameters()), torch.randn(64, 5)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 100)
    rescaler = sphere.Rescaler(model, optimizer)
    for step in range(100):
        if step == 20:
            average = copy.deepcopy(model)
        before = outputs(model, x, False)
        optimizer.zero_grad()
        (model(x) - x).square().mean().backward()
        optimizer.step()
        scheduler.step()
    assert rescaler.layers == ["0.weight"]
    torch.testing.assert_close(outputs(model, x, False), before, rtol=0, atol=0.01)
    loader.load_state_dict(model.state_dict())
    for name, tensor in average.state_dict().items():
        tensor.copy_(model.state_dict()[name])
    for other in (loader, average):
        assert torch.equal(outputs(other, x, False), outputs(model, x, False))


class TransformersNorm(nn.Module):
    def __init__(self, _):
        super().__init__()
        self.variance_epsilon = 1e-6

    def forward(self, x):
        return x * (x.square().mean(-1, keepdim=True) + self.variance_epsilon).rsqrt()


@pytest.mark.parametrize("make", [MOMENTUM, ADAMW])
@pytest.mark.parametrize(
    "norm", [nn.LayerNorm, partial(nn.GroupNorm, 2), nn.RMSNorm, TransformersNorm, nn.BatchNorm1d]
)
def test_a_checkpoint_evaluates_and_resumes_exactly(make, norm):
    batches = 0.1 * torch.randn(9, 16, 5).double()  # so small that eps matters

    def fresh():
        model = nn.Sequential(nn.Linear(5, 8, bias=False), norm(8), nn.Linear(8, 5)).double()
        optimizer = make(model.parameters())
        assert sphere.Rescaler(model, optimizer, example=batches[0]).layers == ["0.weight"]
        return model, optimizer

    def run(model, optimizer, steps):
        for step in steps:
            optimizer.param_groups[0]["lr"] /= 30 if step % 3 == 1 else 1
            optimizer.zero_grad()
            (model(batches[step]) - batches[step]).square().mean().backward()
            optimizer.step()

    original = fresh()
    run(*original, range(5))
    saved = copy.deepcopy([part.state_dict() for part in original])
    expected = [outputs(original[0], batches[0], mode) for mode in (True, False)]
    run(*original, range(5, 9))
    finished = copy.deepcopy(dict(original[0].named_parameters()))
    for model, optimizer in (fresh(), original):
        model.load_state_dict(saved[0])
        found = [outputs(model, batches[0], mode) for mode in (True, False)]
        torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-9)
        optimizer.load_state_dict(copy.deepcopy(saved[1]))
        run(model, optimizer, range(5, 9))
        torch.testing.assert_close(dict(model.named_parameters()), finished, rtol=1e-6, atol=1e-9)


def test_rescaling_leaves_groups_without_decay():
    model = Tangle()
    rest = [parameter for parameter in model.parameters() if parameter is not model.right.weight]
    optimizer = ADAMW([{"params": rest}, {"params": [model.right.weight], "weight_decay": 0}])
    rescaler = sphere.Rescaler(model, optimizer, example=torch.randn(16, 6))
    assert rescaler.layers == ["odd", "left.weight", "last_in_branch.weight"]


@pytest.mark.parametrize(
    ("make", "power"),
    [
        (MOMENTUM, 4),
        (partial(MOMENTUM, nesterov=True, foreach=True), 4),
        (partial(ADAMW, eps=1e-3), 2),
        (partial(ADAMW, fused=True), 2),
        (partial(ADAM_L2, decoupled_weight_decay=True), 2),
        (ADAM_L2, 3),
    ],
)
def test_a_rescaled_run_turns_as_one_whose_weights_are_scaled(make, power):
    model = nn.Sequential(nn.Linear(5, 8, bias=False), LiteralNorm(0), nn.Linear(8, 5)).double()
    models = model, copy.deepcopy(model)
    optimizers = [make(one.parameters()) for one in models]
    sphere.Rescaler(model, optimizers[0])
    scaled, scale = models[1][0].weight, 1
    for change in (1, 1, 1 / 16, 1, 0.9, 0.9, 5, 1, 1):
        factor = change ** (1 / power)
        scale *= factor
        scaled.detach().mul_(factor)
        for key, tensor in optimizers[1].state[scaled].items():
            tensor /= factor ** {"step": 0, "exp_avg_sq": 2}.get(key, 1)
        x = torch.randn(8, 5).double()
        for one, optimizer in zip(models, optimizers, strict=True):
            optimizer.param_groups[0]["lr"] *= change
            optimizer.zero_grad()
            (one(x) - x).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(scale * model[0].weight, scaled, rtol=1e-10, atol=0)
    torch.testing.assert_close(model[2].weight, models[1][2].weight, rtol=1e-10, atol=0)


def test_a_warm_up_ends_at_the_optimizers_own_settings():
    model = network()
    optimizer = ADAMW(model.parameters())
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1e-6, total_iters=3)
    sphere.Rescaler(model, optimizer)
    monitor = sphere.Monitor(model, optimizer, every=1, example=digits()[0][:16])
    train(model, optimizer, 5, scheduler)
    samples = monitor.samples("3.weight")
    assert samples["effective_lr"] == pytest.approx((samples["lr"] * 0.01) ** 0.5)
    assert samples["effective_lr"][-1] == pytest.approx(0.01)


@pytest.mark.parametrize("every_steps", [1, 100], ids=["each step", "each epoch"])
@pytest.mark.parametrize("rescaled", [False, True], ids=["plain", "rescaled"])
@pytest.mark.parametrize("make", [MOMENTUM, ADAMW], ids=["SGD", "AdamW"])
def test_the_prediction_follows_a_cosine(make, rescaled, every_steps):
    model = nn.Sequential(nn.Linear(20, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 4))
    optimizer = make(model.parameters(), lr=0.02)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 1500 // every_steps)
    monitor = sphere.Monitor(model, optimizer, every=3)
    if rescaled:
        sphere.Rescaler(model, optimizer)
    for step in range(1, 1501):
        x = torch.randn(32, 20)
        optimizer.zero_grad()
        (model(x) - x[:, :4] - torch.randn(32, 4)).square().mean().backward()
        optimizer.step()
        if step % every_steps == 0:
            scheduler.step()
    (layer,) = monitor.summary()
    assert layer.ratio == pytest.approx(layer.angle / layer.predicted)
    assert layer.ratio == pytest.approx(1, abs=0.1)
    assert rescaled or layer.angle < 0.85 * layer.equilibrium
    assert len(monitor.plot().lines) == 3


@pytest.mark.parametrize("tool", [sphere.Monitor, sphere.Rescaler])
def test_a_tool_that_hears_no_batch_says_so(tool):
    model = network()
    optimizer = MOMENTUM(model.parameters())
    tool(model, optimizer)
    with pytest.warns(UserWarning, match=f"{tool.__name__} cannot find the layers"):
        train(model.forward, optimizer, 1)


def test_a_rescaler_says_what_it_leaves_out():
    model, x = nn.Linear(5, 5), torch.randn(9, 5)
    with pytest.warns(UserWarning, match="nothing to do"):
        sphere.Rescaler(model, MOMENTUM(model.parameters()), example=x)

    model = nn.Sequential(nn.Linear(5, 5), nn.BatchNorm1d(5))
    groups = [{"params": model[0].parameters(), "amsgrad": True}, {"params": model[1].parameters()}]
    with pytest.warns(UserWarning, match="skips 0.weight: amsgrad"):
        assert sphere.Rescaler(model, ADAMW(groups), example=x).layers == []

    parts = nn.ModuleList(model)
    rescaler = sphere.Rescaler(parts, MOMENTUM(parts.parameters()))
    model(x)
    with pytest.warns(UserWarning, match="called on its own"):
        assert rescaler.layers == []


class Wrapper(torch.optim.Optimizer):
    def __init__(self, optimizer):
        self.optimizer, self.param_groups = optimizer, optimizer.param_groups


def test_bad_attachments_are_refused():
    model = network()
    with pytest.raises(InputError, match="model must be"):
        sphere.Monitor(MOMENTUM(model.parameters()), model)
    with pytest.raises(InputError, match="none of its parameters"):
        sphere.Monitor(model, MOMENTUM(network().parameters()))
    with pytest.raises(sphere.OutsideTheory, match="no equilibrium"):
        sphere.Rescaler(model, MOMENTUM(model.parameters(), weight_decay=0))
    with pytest.raises(InputError, match="give the torch optimizer that it wraps"):
        sphere.Monitor(model, Wrapper(MOMENTUM(model.parameters())))
    with pytest.raises(InputError, match=r"got .*Wrapper"):
        from_torch(Wrapper(MOMENTUM(model.parameters())))


def pull(u):
    return u * u - 0.3


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {"momentum": 0.9}),
        ("AdamW", {"betas": (0.8, 0.99)}),
        ("RMSprop", {"momentum": 0.5}),
        ("RMSprop", {"momentum": 0.5, "centered": True}),
        ("RMSprop", {}),
        ("Adagrad", {}),
    ],
)
def test_the_simulators_inner_product_is_with_torchs_momentum(name, settings):
    start, expected = [1.0, -2.0, 0.5], []
    w = torch.tensor(start).double()
    optimizer = getattr(torch.optim, name)([w], lr=0.01, weight_decay=0.01, **settings)
    for _ in range(10):
        u, state = w / w.norm(), optimizer.state[w]
        w.grad = (pull(u) - pull(u) @ u * u) / w.norm()
        momentum = state.get("momentum_buffer", state.get("exp_avg", 0 * w))
        expected.append(float(momentum @ w.grad * (w @ w)))
        optimizer.step()
    trace = sphere.simulate(sphere.OwnGradient(pull, 3), from_torch(optimizer), 10, start=start)
    assert trace.inner_product == pytest.approx(expected, rel=1e-9)
