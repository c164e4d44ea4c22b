"""Rescales a network's scale-invariant weights whenever their rate changes."""

import math
import warnings
from contextlib import suppress
from typing import Any

import numpy as np

from fastequiv.sphere.laws import OutsideTheory, norm_power
from fastequiv.sphere.networks.checkpoints import change_of, changed, record_change
from fastequiv.sphere.networks.invariance import (
    Layer,
    has_running_statistics,
    scale_eps,
    when_found,
)
from fastequiv.sphere.networks.settings import MOMENTUM_KEYS, optimizer_of

# Kept in each parameter group, and so in the optimizer's checkpoint: the rate that its state is
# scaled for, and the product of all the factors on its weights.
_BALANCED_LR, _SCALE = "fastequiv_balanced_lr", "fastequiv_scale"


class Rescaler:
    """Skips the wait for equilibrium after any scheduler, or you, change the rate.

    Just before the first step at a new rate it scales the weights, their gradients and the
    optimizer's state, and the running statistics and `eps` of the normalisations that they feed,
    so the network's function stays as it was. Groups without weight decay are left alone.
    The model's state dict stays at the initial scale, so it loads into any copy of the model.
    `example` is an input, or a tuple of them; by default the first training batch serves.
    """

    def __init__(self, model: Any, optimizer: Any, *, example: Any = None) -> None:
        self.model, self.optimizer = model, optimizer
        self._holders: dict[int, list[tuple[Any, str]]] = {}
        self._layers: list[Layer] | None = None
        self._search = when_found(model, optimizer, example, self._adopt)
        try:
            self._check_groups()
        except OutsideTheory:
            self._search.remove()
            raise
        for group in optimizer.param_groups:
            # Fresh weights suit the full rate. Scaled up through a warm-up, they would not turn.
            full = group.get("max_lr", group.get("initial_lr", group["lr"]))
            group.setdefault(_BALANCED_LR, float(group["lr"] if optimizer.state else full))
        self._hook = optimizer.register_step_pre_hook(lambda *_: self.apply())

    @property
    def layers(self) -> list[str]:
        """The names of the weights that it rescales."""
        return [layer.name for layer in self._layers or ()]

    def apply(self) -> None:
        """Rescales now for any change of rate, instead of before the next step."""
        if self._layers is None:
            return
        for index, group in enumerate(self.optimizer.param_groups):
            layers = [layer for layer in self._layers if layer.group == index]
            lr = float(group["lr"])
            before = group.get(_BALANCED_LR)
            group[_BALANCED_LR] = lr or before
            if lr and before and lr != before:
                with suppress(OutsideTheory):
                    scale = (lr / before) ** (1 / self._power(group))
                    group[_SCALE] = group.get(_SCALE, 1.0) * scale
                    for layer in layers:
                        self._scale_state(layer, scale)
            # The model catches up with the optimizer, which may have come from a checkpoint.
            for layer in layers:
                so_far, _ = change_of(*self._holders[id(layer.weight)][0])
                if not math.isclose(scale := group.get(_SCALE, 1.0) / so_far, 1, rel_tol=1e-12):
                    self._scale_layer(layer, scale)

    def remove(self) -> None:
        """Stops rescaling."""
        self._search.remove()
        self._hook.remove()

    def _power(self, group: dict[str, Any]) -> int:
        return norm_power(optimizer_of(self.optimizer, group, lr=1.0))

    def _check_groups(self) -> None:
        """Refuses an optimizer in which no group has an equilibrium."""
        *others, last = self.optimizer.param_groups
        for group in others:
            with suppress(OutsideTheory):
                self._power(group)
                return
        self._power(last)

    def _adopt(self, layers: list[Layer]) -> None:
        self._layers = [layer for layer in layers if layer.feeds is not None]
        for module in self.model.modules():
            for name, tensor in module.named_parameters(recurse=False, remove_duplicate=False):
                self._holders.setdefault(id(tensor), []).append((module, name))
        if skipped := [layer.name for layer in layers if layer.feeds is None]:
            message = f"rescaling would upset a normalisation, so it skips {', '.join(skipped)}"
            warnings.warn(message, stacklevel=2)
        elif not layers:
            warnings.warn("the model has no scale-invariant weights to rescale", stacklevel=2)

    def _scale_state(self, layer: Layer, scale: float) -> None:
        for tensor in layer.tensors:
            state = self.optimizer.state.get(tensor, {})
            for key, power in (*((key, 1) for key in MOMENTUM_KEYS), ("exp_avg_sq", 2)):
                if state.get(key) is not None:
                    state[key].div_(scale**power)

    def _scale_layer(self, layer: Layer, scale: float) -> None:
        for tensor in layer.tensors:
            tensor.detach().mul_(scale)
            if tensor.grad is not None:
                tensor.grad.div_(scale)
            for module, name in self._holders[id(tensor)]:
                record_change(module, name, scale)
        for norm, channels in layer.feeds or ():
            _scale_normalisation(norm, channels.cpu().numpy(), scale)


def _scale_normalisation(norm: Any, channels: np.ndarray, scale: float) -> None:
    if has_running_statistics(norm):
        factor = np.where(channels, scale, 1.0)
        # Where other channels share eps, the variance takes its part.
        shift = 0.0 if channels.all() else (factor**2 - 1) * norm.eps
        for name, change in (("running_mean", (factor, 0.0)), ("running_var", (factor**2, shift))):
            statistic = getattr(norm, name)
            statistic.copy_(changed(statistic, *change))
            record_change(norm, name, *change)
    if channels.all():
        scale_eps(norm, scale**2)
