"""Brings a rescaler's entries in an optimizer's checkpoint up to the present format.

Format 1 has no version entry. Its rescaler multiplied the weights themselves, and saved them
divided by the scale again, so the model's state dict needs no change. The optimizer's state is in
the units of the multiplied weights. Which weights those were is not stored, and is worked out here.
"""

from contextlib import ExitStack
from typing import Any

from fastequiv.checks import InputError
from fastequiv.sphere.networks import groups
from fastequiv.sphere.networks.groups import BALANCED_LR, EXEMPT, FORMAT, SCALE, VERSION, Group
from fastequiv.sphere.networks.invariance import Probe
from fastequiv.sphere.networks.search import Layer, LayerSearch

_STATE_POWERS = dict.fromkeys(groups.MOMENTUM_KEYS, 1) | {"exp_avg_sq": 2}


def upgrade(search: LayerSearch, group: Group, layers: list[Layer]) -> None:
    """Leaves `group`, which holds `layers`, in the present format, whatever was loaded into it."""
    if FORMAT in group:
        if group[FORMAT] != VERSION:
            raise InputError(
                f"the optimizer's checkpoint has Rescaler entries of format {group[FORMAT]}, "
                f"and this fastequiv reads up to {VERSION}: upgrade fastequiv"
            )
        return
    if SCALE in group and layers:
        _convert_state(search, group, layers)
    # Format 1 heard no batch that went to the model's parts, and then never moved its rate on.
    if not group.get(BALANCED_LR) or (SCALE not in group and search.in_parts):
        group.pop(BALANCED_LR, None)
    groups.start(group, "following")


def _convert_state(search: LayerSearch, group: Group, layers: list[Layer]) -> None:
    probe = search.probe()
    multiplied = {tensor for layer in layers for tensor in _multiplied(probe, layer)}
    if not multiplied:  # so the run is a plain one, and rescaling starts from here
        group[SCALE] = 1.0
        return
    for tensor in multiplied.intersection(group["params"]):
        state = search.optimizer.state.get(tensor, {})
        for key, power in _STATE_POWERS.items():
            if state.get(key) is not None:
                state[key] = state[key] * group[SCALE] ** power
    skipped = {tensor for layer in layers for tensor in layer.tensors} - multiplied
    group[EXEMPT] = [place for place, tensor in enumerate(group["params"]) if tensor in skipped]


def _multiplied(probe: Probe, layer: Layer) -> list[Any]:
    """Format 1 looked for outputs in plain containers only. It passed over a weight unless each
    normalisation's input either scaled with it or stayed the same."""
    import torch
    from torch.utils._pytree import tree_leaves

    if not any(map(torch.is_tensor, tree_leaves(probe.doubled()))):
        return []
    before = _input_sizes(probe, [])
    for tensors in (probe.invariant_tensors(layer.name), [layer.weight]):
        after = _input_sizes(probe, tensors)
        misfits = (
            torch.minimum((after[norm] - size).abs(), (after[norm] - 2 * size).abs())
            > probe.tolerance * size
            for norm, size in before.items()
            if norm in after
        )
        if tensors and not any(misfit.any() for misfit in misfits):
            return tensors
    return []


def _input_sizes(probe: Probe, doubled: list[Any]) -> dict[Any, Any]:
    """By channel where a normalisation has running statistics, and summed over its uses."""
    sizes: dict[Any, Any] = {}

    def measure(norm: Any, args: tuple[Any, ...]) -> None:
        if args and hasattr(args[0], "dim"):
            x = args[0].float()
            by_channel = getattr(norm, "running_var", None) is not None
            rows = x.transpose(0, 1).flatten(1) if by_channel else x.reshape(1, -1)
            sizes[norm] = sizes.get(norm, 0) + rows.norm(dim=1)

    with ExitStack() as undo:
        for norm in probe.norms:
            undo.enter_context(norm.register_forward_pre_hook(measure))
        probe.doubled(*doubled)
    return sizes
