"""Every optimizer and option, as recorded from torch. After adding a row, record again:

python tests/optimizers/torch_cases.py
"""

from pathlib import Path

import numpy as np

RECORDING = Path(__file__).with_name("torch_curves.npz")

# The rates are small enough that no run turns chaotic within the recorded steps.
CASES = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "weight_decay": 0.01}),
    ("SGD", {"lr": 0.1, "dampening": 0.5}),
    ("SGD", {"lr": 0.001, "momentum": 0.9}),
    ("SGD", {"lr": 0.05, "momentum": 0.99, "weight_decay": 0.01}),
    ("SGD", {"lr": 0.002, "momentum": 0.9, "dampening": 0.3}),
    ("SGD", {"lr": 0.001, "momentum": 0.9, "nesterov": True}),
    ("SGD", {"lr": 0.01, "momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
    ("Adam", {}),
    ("Adam", {"lr": 0.003, "betas": (0.8, 0.99), "eps": 1e-3}),
    ("Adam", {"weight_decay": 0.001}),
    ("Adam", {"lr": 0.005, "betas": (0.9, 0.9), "amsgrad": True}),
    ("Adam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.005, "betas": (0.9, 0.9), "weight_decay": 0.3, "amsgrad": True}),
    ("RMSprop", {"lr": 0.001}),
    ("RMSprop", {"lr": 0.001, "alpha": 0.9, "eps": 0.01, "weight_decay": 0.001}),
    ("RMSprop", {"lr": 0.0001, "momentum": 0.9}),
    ("RMSprop", {"lr": 0.0001, "centered": True}),
    ("RMSprop", {"lr": 0.00002, "centered": True, "momentum": 0.5}),
    ("Adagrad", {}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.01, "initial_accumulator_value": 0.5, "eps": 0.01}),
    ("Adagrad", {"lr": 0.05, "weight_decay": 0.001}),
    ("NAdam", {}),
    ("NAdam", {"betas": (0.99, 0.9), "eps": 1e-3, "weight_decay": 0.001, "momentum_decay": 0.3}),
    ("NAdam", {"weight_decay": 0.1, "momentum_decay": 0, "decoupled_weight_decay": True}),
    ("RAdam", {}),
    ("RAdam", {"lr": 0.003, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.001}),
    ("RAdam", {"lr": 0.003, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("RAdam", {"lr": 0.01, "betas": (0.9, 0.6)}),  # never rectified
]

# Both sides of each vector, block and thread part, and of each tile of steps.
SIZES = sorted({n + side for n in (2, 4, 8, 16, 32, 64, 512, 1024, 4096) for side in (-1, 0, 1)})
STEPS = [0, 1, 2, 3, 31, 32, 33, 255, 256, 257, 511, 512, 513]


def arrays(size):
    """Curvature, x0 and optimum; a smaller problem is the start of a larger one."""
    j = np.arange(1.0, size + 1)
    optimum = 0.3 * np.sin(j)
    return 0.02 + 0.1 * np.cos(3 * j) ** 2, optimum + (-1) ** j * (2 + np.sin(7 * j) / 2), optimum


def record(name, arguments):
    import torch

    # torch keeps NAdam's product of momenta in the default type, whatever the weights' is.
    callers = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        return curves(torch, name, arguments)
    finally:
        torch.set_default_dtype(callers)


def curves(torch, name, arguments):
    curvature, x, optimum = map(torch.tensor, arrays(SIZES[-1]))
    optimizer = getattr(torch.optim, name)([x], **arguments)
    losses = []
    for _ in range(STEPS[-1] + 1):
        losses.append((curvature * (x - optimum) ** 2).cumsum(0)[np.array(SIZES) - 1].numpy())
        x.grad = curvature * (x - optimum)
        optimizer.step()
    return (np.array(losses)[STEPS] / losses[0]).T


def key(name, arguments):
    return f"{name}{arguments}"


if __name__ == "__main__":
    np.savez_compressed(RECORDING, **{key(*case): record(*case) for case in CASES})
