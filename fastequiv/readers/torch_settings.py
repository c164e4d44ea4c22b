"""An optimizer with the settings of a torch.optim object. Nothing here imports torch."""

import dataclasses
from typing import Any

from fastequiv import checks
from fastequiv.checks import InputError
from fastequiv.optimizers import BUILT_IN, Adam, AdamW, Optimizer

# Their wrappers leave the update as it is. Others, such as a Lookahead, are another optimizer.
_FRAMEWORKS = {"accelerate", "lightning", "lightning_fabric", "pytorch_lightning"}


def from_torch(optimizer: Any, group: int | None = None, **changes: Any) -> Optimizer:
    """The settings of a torch optimizer, without its state.

    Args:
        optimizer: One of `torch.optim`'s, or Accelerate's or Lightning's wrapper around it.
        group: The index of the parameter group to read. It is needed if the groups differ.
        **changes: Settings to use in place of torch's. If a scheduler is attached, give its
            factors on the initial rate as `schedule=`, or a constant `lr=`.

    Returns:
        The optimizer that takes the same steps.

    Raises:
        InputError: If there is none, as under a scheduler that cycles the momentum.
    """
    optimizer = unwrapped(optimizer)
    origin = type(optimizer)
    kind = counterpart(origin)
    if kind is None:
        raise InputError(
            f"optimizer must be one of torch.optim's {', '.join(BUILT_IN)}, "
            f"got {origin.__module__}.{origin.__name__}"
        )
    groups = optimizer.param_groups
    if group is not None:
        groups = [groups[checks.integer("group", group, 0, len(groups) - 1)]]
    first, *others = (_whole_run(kind, one, changes) for one in groups)
    if different := [other for other in others if other != first]:
        raise InputError(
            f"the parameter groups differ, as {first} and {different[0]}: "
            f"choose one with group=, from 0 to {len(groups) - 1}"
        )
    return first


def unwrapped(optimizer: Any) -> Any:
    """The optimizer that takes the steps, inside Accelerate's or Lightning's wrapper."""
    packages = {origin.__module__.partition(".")[0] for origin in type(optimizer).__mro__}
    if packages & _FRAMEWORKS and hasattr(optimizer, "optimizer"):
        return unwrapped(optimizer.optimizer)
    return optimizer


def counterpart(origin: type) -> type[Optimizer] | None:
    """Our class for one of `torch.optim`'s, or None for any other class."""
    return BUILT_IN.get(origin.__name__) if origin.__module__.startswith("torch.optim.") else None


def from_group(kind: type[Optimizer], group: dict[str, Any], **changes: Any) -> Optimizer:
    """A parameter group's settings as they stand now, with any `changes`."""
    if kind is AdamW and not group.get("decoupled_weight_decay", True):
        kind = Adam
    names = {field.name for field in dataclasses.fields(kind)}
    settings = {name: _plain(value) for name, value in group.items() if name in names}
    return kind(**settings | changes)


def _plain(value: Any) -> Any:
    """torch takes a tensor of one element, of any shape, for a number."""
    if isinstance(value, tuple | list):
        return tuple(map(_plain, value))
    return value.item() if hasattr(value, "item") else value


def _whole_run(kind: type[Optimizer], group: dict[str, Any], changes: dict[str, Any]) -> Optimizer:
    """A group's settings from the first step on, which a scheduler may be moving."""
    for name in _scheduled(group):
        if name != "lr" and name not in changes:
            raise InputError(
                f"a scheduler moves this optimizer's {name}, and a schedule here moves only the "
                "rate: build one that does not (torch's take cycle_momentum=False), "
                f"or give {name}= to ask about a run in which it stays constant"
            )
    if "initial_lr" in group:
        if not {"schedule", "lr"} & changes.keys():
            raise InputError(
                "a scheduler changes this optimizer's rate: give schedule=, its factors on "
                f"the initial lr of {float(group['initial_lr']):g}, or a constant lr="
            )
        group = group | {"lr": group["initial_lr"]}
    return from_group(kind, group, **{"maximize": group.get("maximize")} | changes)


def _scheduled(group: dict[str, Any]) -> list[str]:
    """The settings that a scheduler moves, known by the entries that it leaves in the group."""
    names = [name for name in group if f"initial_{name}" in group]
    if group.get("base_momentum") != group.get("max_momentum"):
        names.append("betas" if "betas" in group else "momentum")
    return names
