"""Checkpoints in the rescaler's first format resume as they did under fastequiv 0.1.0.

Running this file under that release records them, with where each run went from there.
"""

import warnings
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import pytest

from fastequiv import InputError, sphere

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.usefixtures("one_seeded_thread")

RECORDED = Path(__file__).parents[1] / "stored" / "rescaler_format_1.pt"
OPTIMIZERS = {
    "SGD": partial(torch.optim.SGD, lr=0.1, momentum=0.9, weight_decay=5e-3),
    "AdamW": partial(torch.optim.AdamW, lr=0.01, weight_decay=0.1),
    "Adam": partial(torch.optim.Adam, lr=0.01, weight_decay=0.01),
}
CHANGES = [1, 0.1, 1, 0.5, 1, 0.2, 1]  # of the rate, before each step
SAVED_AT = 3
BATCHES = torch.arange(7 * 12 * 3).double().square().sin().view(7, 12, 3)


def layers():
    """Format 1 skipped the first weight, which is invariant, and scaled the next two."""
    return nn.Sequential(
        *(nn.Linear(3, 3, bias=False), nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Tanh()),
        *(nn.Linear(3, 3, bias=False), nn.LayerNorm(3)),
    )


@dataclass
class Output:
    values: object


class Boxed(nn.Module):
    """Format 1 found no layers behind a dataclass."""

    def __init__(self):
        super().__init__()
        self.net = layers()

    def forward(self, x):
        return Output(self.net(x))


MODELS = {
    "plain": (layers, lambda model, x: model(x)),
    "boxed": (Boxed, lambda model, x: model(x).values),
    "parts": (lambda: nn.ModuleList([layers()]), lambda model, x: model[0](x)),
}


def build(kind, name):
    model = MODELS[kind][0]().double()
    return model, OPTIMIZERS[name](model.parameters())


def run(kind, model, optimizer, steps):
    for step in steps:
        optimizer.param_groups[0]["lr"] *= CHANGES[step]
        optimizer.zero_grad()
        (MODELS[kind][1](model, BATCHES[step]) - BATCHES[step]).square().mean().backward()
        optimizer.step()


def resumed(kind, name, attach_first=True):
    """The model and optimizer from a checkpoint, and the model's state dict at the run's end."""
    recorded = torch.load(RECORDED, weights_only=True)[f"{kind} {name}"]
    model, optimizer = build(kind, name)
    if attach_first:
        sphere.Rescaler(model, optimizer)
    model.load_state_dict(recorded["model"])
    optimizer.load_state_dict(recorded["optimizer"])
    if not attach_first:
        sphere.Rescaler(model, optimizer)
    return model, optimizer, recorded["end"]


@pytest.mark.parametrize("attach_first", [True, False])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_first_format_run_ends_where_it_did(name, attach_first):
    model, optimizer, end = resumed("plain", name, attach_first)
    run("plain", model, optimizer, range(SAVED_AT, 5))
    again, its_optimizer = build("plain", name)
    again.load_state_dict(model.state_dict())
    its_optimizer.load_state_dict(optimizer.state_dict())
    assert its_optimizer.param_groups[0]["fastequiv_format"] == 2
    sphere.Rescaler(again, its_optimizer)
    run("plain", again, its_optimizer, range(5, len(CHANGES)))
    torch.testing.assert_close(again.state_dict(), end, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("kind", ["boxed", "parts"])
def test_a_run_that_the_first_format_never_rescaled_goes_on_without_a_jump(kind):
    model, optimizer, _ = resumed(kind, "SGD")
    recorded = torch.load(RECORDED, weights_only=True)[f"{kind} SGD"]
    plain, plain_optimizer = build(kind, "SGD")
    plain.load_state_dict(recorded["model"])
    plain_optimizer.load_state_dict(recorded["optimizer"])
    for pair in ((model, optimizer), (plain, plain_optimizer)):
        run(kind, *pair, [4])  # at the checkpoint's rate
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=0, atol=0)
    run(kind, model, optimizer, [5])
    assert optimizer.param_groups[0]["fastequiv_scale"] == pytest.approx(CHANGES[5] ** 0.25)


def test_a_later_format_is_refused():
    model, optimizer, _ = resumed("plain", "SGD")
    optimizer.param_groups[0]["fastequiv_format"] = 3
    with pytest.raises(InputError, match="format 3"):
        run("plain", model, optimizer, [SAVED_AT])


if __name__ == "__main__":
    from copy import deepcopy

    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    records = {}
    for kind, name in [*product(["plain"], OPTIMIZERS), ("boxed", "SGD"), ("parts", "SGD")]:
        model, optimizer = build(kind, name)
        sphere.Rescaler(model, optimizer)
        run(kind, model, optimizer, range(SAVED_AT))
        saved = deepcopy({"model": model.state_dict(), "optimizer": optimizer.state_dict()})
        run(kind, model, optimizer, range(SAVED_AT, len(CHANGES)))
        records[f"{kind} {name}"] = saved | {"end": model.state_dict()}
    torch.save(records, RECORDED)
