"""The angular clock

`sphere.simulate` under random gradients, beside the same model and records in optax under
`lax.scan`. The two draw different numbers, so each is checked against the equilibrium's formulas.
The monitor's rows train a BatchNorm network on batches of 32 with it attached, at its default
sampling, and without it: the weights must come out the same to the bit, and the target of 0.952x
stands for 5% more time. Its one search for invariant weights is off the clock.
"""

from functools import partial

import numpy as np
import pytest

import fastequiv as fe
from bench.peers import sphere_optax
from bench.tools.measuring import Peer
from bench.workloads import case

OPTIMIZERS = {
    "Momentum": fe.SGD(lr=0.1, momentum=0.9, weight_decay=1e-4),
    "AdamW": fe.AdamW(lr=1e-3, weight_decay=0.1),
}
RUNS = {16: (400_000, 10_000), 4096: (6000, 100)}  # steps, and steps in a record
TRAINING_STEPS = 530


@pytest.mark.parametrize("dimension", [case(16, quick=True), case(4096, quick=True)])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_simulator(measure, name, dimension):
    optimizer, (steps, every) = OPTIMIZERS[name], RUNS[dimension]
    theory = fe.sphere.equilibrium(optimizer, unit_gradient=1, dimension=dimension)
    model = fe.sphere.RandomGradients(dimension)
    peer = partial(sphere_optax.norm_and_angle, optimizer, dimension, steps, every, theory.norm)
    measure(
        f"Simulator, {name}, {dimension:,} dimensions",
        partial(fe.sphere.simulate, model, optimizer, steps, every=every),
        answer=lambda trace: [trace.average("norm"), trace.average("angle")],
        expected=[theory.norm, theory.angle],
        tolerance=0.01,
        work=dimension * steps,
        peers=[Peer("optax", peer, target=2)],
    )


def _network(kind):
    from torch import nn

    if kind == "perceptron":
        blocks = [(nn.Linear(64, 64), nn.BatchNorm1d(64), nn.ReLU()) for _ in range(2)]
        return nn.Sequential(nn.Flatten(), *sum(blocks, ()), nn.Linear(64, 10))
    blocks = [(nn.Conv2d(width, 16, 3), nn.BatchNorm2d(16), nn.ReLU()) for width in (1, 16, 16)]
    return nn.Sequential(*sum(blocks, ()), nn.Flatten(), nn.Linear(64, 10))


def _training(kind, monitored):
    """A function that trains from the same start at every call."""
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    model = _network(kind)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=5e-3)
    images, labels = torch.randn(50, 32, 1, 8, 8), torch.randint(10, (50, 32))
    start = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    if monitored:
        assert len(fe.sphere.Monitor(model, optimizer, example=images[0]).layers) >= 2

    def train():
        model.load_state_dict(start)
        optimizer.state.clear()
        for batch in np.arange(TRAINING_STEPS) % len(images):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        return torch.nn.utils.parameters_to_vector(model.parameters()).detach().numpy()

    return train


@pytest.mark.parametrize("kind", ["perceptron", "convolutional network"])
def test_monitor(measure, kind):
    unmonitored = _training(kind, monitored=False)
    measure(
        f"Monitor, {TRAINING_STEPS} steps of a small {kind}",
        _training(kind, monitored=True),
        expected=unmonitored(),
        peers=[Peer("torch alone", lambda: unmonitored, target=1 / 1.05)],
    )
