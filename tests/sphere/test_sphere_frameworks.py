"""The monitor and the rescaler under compilation, mixed precision and training frameworks."""

import copy
import pickle
from dataclasses import dataclass

import pytest

from fastequiv import AdamW, from_torch, sphere

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.usefixtures("one_seeded_thread")

BATCHES = torch.randn(12, 16, 6, generator=torch.Generator().manual_seed(0))


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.hidden, self.norm = nn.Linear(6, 8, bias=False), nn.BatchNorm1d(8)
        self.head = nn.Linear(8, 6)

    def forward(self, x):
        return self.head(self.norm(self.hidden(x)).relu())


def adamw(model, **options):
    return torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.1, **options)


def halving(optimizer):
    return torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)


def attach(model, optimizer):
    sphere.Rescaler(model, optimizer)
    return sphere.Monitor(model, optimizer, every=1)


def loss_of(model, x):
    return (model(x) - x).square().mean()


def train(model, optimizer, batches=BATCHES):
    scheduler = halving(optimizer)
    for x in batches:
        optimizer.zero_grad()
        loss_of(model, x).backward()
        optimizer.step()
        scheduler.step()


def assert_as_in_a_plain_loop(net, monitor, tolerance=1e-4):
    model = Network()
    optimizer = adamw(model)
    expected = attach(model, optimizer)
    train(model, optimizer)
    torch.testing.assert_close(net.state_dict(), model.state_dict(), rtol=0, atol=tolerance)
    (layer,) = monitor.layers
    assert monitor.steps == len(BATCHES)
    assert monitor.samples(layer)["effective_lr"][-1] == pytest.approx(0.01 * 0.5**5.5)
    for column in ("angle", "unit_gradient"):
        found, wanted = monitor.samples(layer)[column], expected.samples("hidden.weight")[column]
        assert found[-10:] == pytest.approx(wanted[-10:], rel=10 * tolerance)


class CountingBackend:
    """Counts the graphs that it is given, and their runs. Once Lightning is imported, a compiled
    model holds its back end, so this must pickle."""

    __name__ = "counting"

    def __init__(self):
        self.counts = {"graphs": 0, "runs": 0}

    def __call__(self, graph, inputs):
        self.counts["graphs"] += 1

        def run(*args):
            self.counts["runs"] += 1
            return graph(*args)

        return run


@pytest.fixture
def compiler():
    backend = CountingBackend()
    torch.compiler.reset()
    yield backend, backend.counts
    torch.compiler.reset()


@pytest.mark.parametrize("order", ["before", "inner", "wrapper", "warm", "in place", "function"])
def test_a_whole_graph_is_compiled_once(order, compiler):
    backend, counts = compiler
    options = {"backend": backend, "fullgraph": True}
    model = Network()
    optimizer = adamw(model)
    if order in ("before", "in place", "function"):
        monitor = attach(model, optimizer)
    if order == "in place":
        model.compile(**options)
        compiled = model
    else:
        compiled = torch.compile((lambda x: model(x)) if order == "function" else model, **options)
    if order == "warm":
        compiled(BATCHES[0])
        model.norm.reset_running_stats()
        counts["runs"] = 0
    if order in ("inner", "wrapper", "warm"):
        monitor = attach(compiled if order == "wrapper" else model, optimizer)
    train(compiled, optimizer)
    assert counts == {"graphs": 1, "runs": len(BATCHES)}
    assert_as_in_a_plain_loop(model, monitor)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(twin(BATCHES[0]), model(BATCHES[0]))


def test_a_compiled_optimizer_step_is_not_compiled_again(compiler):
    backend, counts = compiler
    model = Network()
    optimizer = torch.optim.AdamW(model.parameters(), lr=torch.tensor(0.01), weight_decay=0.1)
    scheduler, monitor = halving(optimizer), attach(model, optimizer)
    step, graphs = torch.compile(lambda: optimizer.step(), backend=backend), []
    for x in BATCHES:
        optimizer.zero_grad()
        loss_of(model, x).backward()
        step()
        scheduler.step()
        graphs.append(counts["graphs"])
    assert graphs[-1] == graphs[2]
    assert_as_in_a_plain_loop(model, monitor)


@pytest.mark.parametrize("fused", [False, True])
def test_steps_that_a_grad_scaler_skips_do_not_count(fused):
    model = Network()
    optimizer = adamw(model, fused=fused)
    monitor, scaler = attach(model, optimizer), torch.amp.GradScaler("cpu")
    for x in BATCHES:
        for overflow in (torch.inf, 1):
            statistics = copy.deepcopy(model.norm.state_dict())
            optimizer.zero_grad()
            scaler.scale(overflow * loss_of(model, x)).backward()
            scaler.step(optimizer)
            scaler.update()
            if overflow > 1:
                model.norm.load_state_dict(statistics)
        optimizer.param_groups[0]["lr"] /= 2
    assert_as_in_a_plain_loop(model, monitor)


@pytest.mark.parametrize("autocast", [False, True], ids=["weights", "autocast"])
def test_bfloat16_is_rescaled_by_small_changes(autocast):
    def last_angle(rescaled):
        kind = torch.float32 if autocast else torch.bfloat16
        model = Network().to(kind)
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.05, weight_decay=0.1)
        monitor = sphere.Monitor(model, optimizer, every=1)
        if rescaled:
            sphere.Rescaler(model, optimizer)
        for _ in range(600):
            optimizer.zero_grad()
            with torch.autocast("cpu", enabled=autocast):
                loss = (model(torch.randn(16, 6).to(kind)) * torch.randn(16, 6).to(kind)).mean()
            loss.backward()
            optimizer.step()
            optimizer.param_groups[0]["lr"] *= 0.997  # less than bfloat16 resolves
        (layer,) = monitor.summary(begin=500)
        return layer.angle

    assert last_angle(True) > 1.3 * last_angle(False)


class PassesTheClosureOn(torch.optim.AdamW):
    def step(self, closure=None):
        return super().step(closure)


class CallsTheClosure(torch.optim.AdamW):
    def step(self, closure=None):
        if closure:
            closure()
        super().step()


@pytest.mark.parametrize("kind", [PassesTheClosureOn, CallsTheClosure])
def test_a_subclass_that_calls_its_parents_step_takes_one_step(kind):
    model = Network()
    adamw(model)  # torch hooks a class's step when it first makes an instance
    optimizer = kind(model.parameters(), lr=0.01, weight_decay=0.1)
    monitor = attach(model, optimizer)
    train(model, optimizer)
    assert_as_in_a_plain_loop(model, monitor)


@dataclass
class Output:
    values: object


class Boxed(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = Network()

    def forward(self, x):
        return Output(self.net(x))


def test_a_model_may_return_a_dataclass():
    model = Boxed()
    optimizer = adamw(model)
    monitor = attach(model, optimizer)
    train(lambda x: model(x).values, optimizer)
    assert_as_in_a_plain_loop(model.net, monitor)


def test_a_copy_made_before_the_first_batch_is_not_heard():
    model = Network()
    optimizer = adamw(model)
    monitor = attach(model, optimizer)
    torch.optim.swa_utils.AveragedModel(model)(BATCHES[0])
    assert monitor.layers == []
    train(model, optimizer)
    assert_as_in_a_plain_loop(model, monitor)


@pytest.mark.parametrize("prepared_first", [True, False])
def test_accelerate(prepared_first):
    accelerator = pytest.importorskip("accelerate").Accelerator(
        cpu=True, gradient_accumulation_steps=2
    )
    model = Network()
    optimizer = adamw(model)
    if not prepared_first:
        monitor = attach(model, optimizer)
    model, optimizer = accelerator.prepare(model, optimizer)
    if prepared_first:
        monitor = attach(model, optimizer)
    assert from_torch(optimizer) == AdamW(0.01, weight_decay=0.1)
    for x in BATCHES:
        statistics = copy.deepcopy(model.norm.state_dict())
        for _ in range(2):
            model.norm.load_state_dict(statistics)
            with accelerator.accumulate(model):
                accelerator.backward(loss_of(model, x))
                optimizer.step()
                optimizer.zero_grad()
        optimizer.param_groups[0]["lr"] /= 2
    assert_as_in_a_plain_loop(model, monitor)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("hook", ["configure_optimizers", "on_train_start"])
def test_lightning_with_a_module_that_calls_its_part(hook, tmp_path):
    lightning = pytest.importorskip("lightning")

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Network()

        def training_step(self, x):
            return loss_of(self.net, x)

        def configure_optimizers(self):
            optimizer = adamw(self)
            if hook == "configure_optimizers":
                self.monitor = attach(self, optimizer)
            return [optimizer], [{"scheduler": halving(optimizer), "interval": "step"}]

        def on_train_start(self):
            if hook == "on_train_start":
                self.monitor = attach(self, self.optimizers())

    module = Module()
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, default_root_dir=tmp_path, **quiet)
    trainer.fit(module, torch.utils.data.DataLoader(BATCHES, batch_size=None))
    assert_as_in_a_plain_loop(module.net, module.monitor)
