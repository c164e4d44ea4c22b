"""An optimizer with the settings of a torch.optim object. Nothing here imports torch."""

import dataclasses
from typing import Any

from fastequiv import checks
from fastequiv.checks import InputError
from fastequiv.optimizers import BUILT_IN, Optimizer


def from_torch(optimizer: Any, group: int | None = None, **changes: Any) -> Optimizer:
    """The settings of a torch optimizer, without its state, and with any `changes`.

    `group` picks one of several parameter groups that differ. If a scheduler is attached, give its
    factors as `schedule=`, or a constant `lr=`.
    """
    origin = type(optimizer)
    if not origin.__module__.startswith("torch.optim.") or origin.__name__ not in BUILT_IN:
        raise InputError(
            f"optimizer must be one of torch.optim's {', '.join(BUILT_IN)}, "
            f"got {origin.__module__}.{origin.__name__}"
        )
    groups = optimizer.param_groups
    if group is not None:
        groups = [groups[checks.integer("group", group, 0, len(groups) - 1)]]
    first, *others = (_settings(BUILT_IN[origin.__name__], one, changes) for one in groups)
    if different := [other for other in others if other != first]:
        raise InputError(
            f"the parameter groups differ, as {first} and {different[0]}: "
            f"choose one with group=, from 0 to {len(groups) - 1}"
        )
    return first


def _settings(kind: type[Optimizer], group: dict[str, Any], changes: dict[str, Any]) -> Optimizer:
    names = {field.name for field in dataclasses.fields(kind)} | {"maximize"}
    settings = {name: value for name, value in group.items() if name in names}
    if "initial_lr" in group:
        if not {"schedule", "lr"} & changes.keys():
            raise InputError(
                "a scheduler changes this optimizer's rate: give schedule=, its factors on "
                f"the initial lr of {float(group['initial_lr']):g}, or a constant lr="
            )
        settings["lr"] = group["initial_lr"]
    return kind(**settings | changes)
