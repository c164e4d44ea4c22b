"""One-direction runs repeated in eight dimensions, in coordinates that mix all the directions."""

from collections.abc import Sequence

import numpy as np

from fastequiv.checks import Floats
from fastequiv.optimizers import SGD

CURVATURES = np.array([0.001, 0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5])
ROTATIONS = 3


def rotated_counts(
    cases: Sequence[tuple[float, float]], optimizers: Sequence[SGD], grad_norm: float, horizon: int
) -> np.ndarray:
    """The first and the sustained step, by case, rotation and optimizer. A case is a q with the
    curvature along which the target lies.

    The dense Hessians are stepped as they are: diagonalising them would assume what is tested.
    """
    size = len(CURVATURES)
    bases = np.linalg.qr(np.random.default_rng(0).standard_normal((ROTATIONS, size, size)))[0]
    hessians = bases * CURVATURES @ bases.transpose(0, 2, 1)
    directions = [CURVATURES.tolist().index(curvature) for _, curvature in cases]
    targets = (bases * grad_norm / CURVATURES)[:, :, directions].transpose(0, 2, 1)
    levels = np.array([q for q, _ in cases])
    counts = []
    for optimizer in optimizers:
        above = _loss_ratios(hessians, targets, optimizer, horizon) > levels
        counts.append([above.argmin(axis=0), len(above) - above[::-1].argmax(axis=0)])
    return np.transpose(counts, (3, 2, 0, 1))


def _loss_ratios(hessians: Floats, targets: Floats, optimizer: SGD, horizon: int) -> Floats:
    x, velocity = np.zeros(targets.shape), np.zeros(targets.shape)
    losses = np.empty((horizon + 1, *targets.shape[:2]))
    for step in range(horizon + 1):
        error = x - targets
        gradient = error @ hessians
        losses[step] = np.vecdot(error, gradient)
        velocity = optimizer.momentum * velocity + gradient
        x -= optimizer.lr * velocity
    return losses / losses[0]  # type: ignore[no-any-return]
