"""A torch optimizer's parameter group as one of ours."""

from typing import Any

from fastequiv.optimizers import SGD, Adam, AdamW, Optimizer
from fastequiv.sphere.laws import OutsideTheory

MOMENTUM_KEYS = ("momentum_buffer", "exp_avg")  # in torch's state


def optimizer_of(optimizer: Any, group: dict[str, Any], **changes: Any) -> Optimizer:
    import torch

    for kind in (SGD, AdamW, Adam):  # torch's AdamW is an Adam
        if isinstance(optimizer, getattr(torch.optim, kind.__name__)):
            given = {name: group[name] for name in kind().arguments if name in group}
            return kind(**given | changes)
    raise OutsideTheory(f"the formulas cover SGD, Adam and AdamW, not {type(optimizer).__name__}")
