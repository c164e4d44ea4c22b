"""The scale that a rescaler keeps for a parameter group, and the settings that stand for it.

Weights `c·w` under the group's settings turn exactly as the weights `w` do under `at_scale`. The
optimizer's state stays in the units of `w`, so it needs no change when `c` does.
"""

from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from fastequiv.optimizers import SGD, Adam, AdamW, Optimizer
from fastequiv.readers.torch_settings import counterpart, from_group
from fastequiv.sphere.laws import OutsideTheory, norm_power

Group = dict[str, Any]

# Entries in each group, and so in the optimizer's checkpoint.
VERSION = 2
FORMAT = "fastequiv_format"
SCALE = "fastequiv_scale"
BALANCED_LR = "fastequiv_balanced_lr"  # the rate that the scale suits
PHASE = "fastequiv_phase"  # "fresh" before the first step, "rising" from 0, and then "following"
EXEMPT = "fastequiv_exempt"  # the places in the group of tensors that keep the plain update

MOMENTUM_KEYS = ("momentum_buffer", "exp_avg")  # in torch's state

# For each optimizer, the settings under which a rescaler last updated each tensor.
rescaled_settings: WeakKeyDictionary[Any, dict[Any, Group]] = WeakKeyDictionary()


def settings_of(optimizer: Any, group: Group, **changes: Any) -> Optimizer:
    """A group of SGD, Adam, AdamW or a subclass, as one of our optimizers."""
    for kind in map(counterpart, type(optimizer).__mro__):
        if kind in (SGD, Adam, AdamW):
            return from_group(kind, group, **changes)
    raise OutsideTheory(f"the formulas cover SGD, Adam and AdamW, not {type(optimizer).__name__}")


def power_of(optimizer: Any, group: Group) -> int:
    """The power of the group's equilibrium norm that is proportional to the rate."""
    return norm_power(settings_of(optimizer, group, lr=1.0))


def start(group: Group, phase: str) -> None:
    """Gives a group the entries that it lacks."""
    entries = {FORMAT: VERSION, SCALE: 1.0, BALANCED_LR: float(group["lr"])}
    group.update(entries | {PHASE: phase, EXEMPT: []} | group)


def follow_rate(optimizer: Any, group: Group) -> None:
    """Moves the scale to suit the group's rate. At a rate of zero it stays where it is."""
    lr = float(group["lr"])
    if group[PHASE] == "fresh":
        # Fresh weights suit the full rate. Scaled up through a warm-up, they would not turn.
        full = group.get("max_lr") or group.get("initial_lr") or group[BALANCED_LR]
        group[BALANCED_LR] = float(full)
    if not group[BALANCED_LR] or (group[PHASE] == "rising" and lr >= group[BALANCED_LR]):
        group[PHASE], group[BALANCED_LR] = "rising", lr
        return
    group[PHASE] = "following"
    if lr and lr != group[BALANCED_LR]:
        with suppress(OutsideTheory):
            group[SCALE] *= (lr / group[BALANCED_LR]) ** (1 / power_of(optimizer, group))
        group[BALANCED_LR] = lr


def at_scale(optimizer: Any, group: Group, tensors: list[Any]) -> Group:
    """A group in which `tensors` move as if they had been multiplied by the scale."""
    import torch

    scale, lr, decay = group[SCALE], group["lr"], group["weight_decay"]
    settings = settings_of(optimizer, group, lr=1.0)
    if not isinstance(settings, Adam | AdamW):
        return group | {"params": tensors, "lr": lr / scale**2, "weight_decay": decay * scale**2}
    # An eps that underflowed would turn a gradient of zero into NaN.
    least_eps = min(group["eps"], max(torch.finfo(tensor.dtype).tiny for tensor in tensors))
    return group | {
        "params": tensors,
        "lr": lr / scale,
        "weight_decay": decay * (scale if settings.decoupled_weight_decay else scale**2),
        "eps": max(group["eps"] * scale, least_eps),
    }
