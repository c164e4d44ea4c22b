"""The small networks of bench/ train as they would in torch, and their logs read back."""

import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("jax")
pytest.importorskip("optax")
torch = pytest.importorskip("torch")
sys.path.append(str(Path(__file__).parents[1]))

from bench.networks import data, logs  # noqa: E402
from bench.networks.models import Perceptron  # noqa: E402
from bench.networks.trainer import Trainer  # noqa: E402

DIGITS = data.digits(standardised=False)
EVALUATED = 200


def train_in_torch(run, optimizer_logged, start, batches):
    """The first gradient's norm, and the minibatch and evaluation losses before each update."""
    weights = [torch.tensor(np.array(start[key]), requires_grad=True) for key in ("matrix", "bias")]
    inputs, labels = torch.tensor(DIGITS.inputs), torch.tensor(DIGITS.labels).long()
    if run.family == "adamw":
        optimizer = torch.optim.AdamW(weights, run.lr, weight_decay=run.weight_decay)
    else:
        optimizer = torch.optim.SGD(weights, run.lr, run.momentum, weight_decay=run.weight_decay)
    schedule = optimizer_logged.schedule
    factors = np.ones(len(batches)) if schedule is None else schedule.factors(0, len(batches))

    def loss(rows):
        logits = inputs[rows] @ weights[0] + weights[1]
        return torch.nn.functional.cross_entropy(logits, labels[rows])

    norms, batch_losses, eval_losses = [], [], []
    for rows, factor in zip(np.array(batches), factors, strict=True):
        eval_losses.append(loss(slice(EVALUATED)).item())
        optimizer.zero_grad()
        batch_loss = loss(rows)
        batch_loss.backward()
        batch_losses.append(batch_loss.item())
        norms.append(torch.cat([part.grad.ravel() for part in weights]).norm().item())
        optimizer.param_groups[0]["lr"] = run.lr * factor
        optimizer.step()
    return norms[0], np.array(batch_losses), np.array(eval_losses)


@pytest.mark.parametrize(
    "run",
    [
        logs.Settings("sgd", 0.5, 0.0, 0.0, 16, 80),
        logs.Settings("sgd", 0.1, 0.9, 0.05, 16, 80, "sqrt_cooldown"),
        logs.Settings("adamw", 0.02, 0.9, 0.5, 16, 80, "cosine_to_0.1"),
    ],
)
def test_a_stored_log_is_what_torch_gives(run, tmp_path):
    trainer = Trainer(Perceptron((64, 10)), DIGITS, EVALUATED)
    batches = trainer.draw_batches(run, seed=0)
    path = tmp_path / "calibration" / "logistic.npz"
    logs.save(path, trainer.start.size, [run], [trainer.train(run, batches)])
    (log,) = logs.load(tmp_path)

    (start,) = trainer.unflatten(trainer.start)["layers"]
    grad_norm, batch_losses, eval_losses = train_in_torch(run, log.optimizer, start, batches)
    assert (log.set, log.model, log.parameters) == ("calibration", "logistic", 650)
    assert log.eval_steps.tolist() == [*range(20), *range(20, 81, 10)]
    assert log.grad_norm == pytest.approx(grad_norm, rel=1e-5)
    assert log.batch_losses == pytest.approx(batch_losses, rel=1e-4)
    assert log.eval_losses == pytest.approx(eval_losses[log.eval_steps], rel=1e-4)
