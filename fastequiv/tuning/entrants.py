"""Several optimizers to tune: what each is called, and which values it tries."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from fastequiv import checks
from fastequiv.checks import InputError
from fastequiv.optimizers import Optimizer, check_optimizer
from fastequiv.sweeps.job import settings_named

Optimizers = Sequence[Optimizer] | Mapping[str, Optimizer]


def labelled(optimizers: Optimizer | Optimizers) -> dict[str, Optimizer]:
    """The optimizers by label. Those that would share one are numbered."""
    if isinstance(optimizers, Mapping):
        listed = list(optimizers.values())
    elif isinstance(optimizers, Sequence) and not isinstance(optimizers, str):
        listed = list(optimizers)
    else:
        listed = [optimizers]
    if not listed:
        raise InputError("optimizers must hold at least one optimizer, got none")
    for one in listed:
        check_optimizer("each optimizer", one)
    labels = map(str, optimizers) if isinstance(optimizers, Mapping) else map(_label, listed)
    found, seen = {}, Counter[str]()
    for label, one in zip(labels, listed, strict=True):
        seen[label] += 1
        found[label if seen[label] == 1 else f"{label} #{seen[label]}"] = one
    return found


def _label(optimizer: Optimizer) -> str:
    """The optimizer without the values that tuning replaces."""
    label = optimizer.described(without=("lr", "momentum"))
    return f"{label} with momentum" if optimizer.arguments.get("momentum") else label


def axes_of(
    optimizers: Mapping[str, Optimizer], over: Mapping[str, Any] | None
) -> dict[str, dict[str, Any]]:
    """Each optimizer's part of `over`: the settings that it has, then any under its own label."""
    checks.instance("over", over or {}, Mapping, "{'lr': [0.01, 0.1]}")
    shared = dict(over or {})
    own = {key: shared.pop(key) for key in list(shared) if isinstance(shared[key], Mapping)}
    for label in own:
        checks.choice("the label of an optimizer in over", label, list(optimizers))
    known = {name for one in optimizers.values() for name in settings_named(one)}
    for name in shared:
        checks.choice("a setting to tune", name, sorted(known))
    # Plain SGD beside SGD with momentum is there to stay plain.
    any_momentum = any(one.arguments.get("momentum") for one in optimizers.values())
    axes = {}
    for label, one in optimizers.items():
        names = set(settings_named(one))
        if any_momentum and not one.arguments.get("momentum"):
            names.discard("momentum")
        axes[label] = {name: values for name, values in shared.items() if name in names}
        axes[label].update(own.get(label, {}))
    return axes
