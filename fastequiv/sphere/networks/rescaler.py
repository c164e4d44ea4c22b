"""Rescales a network's scale-invariant weights whenever their rate changes."""

import warnings
from contextlib import suppress
from typing import Any

from fastequiv.sphere.laws import OutsideTheory, norm_power
from fastequiv.sphere.networks.invariance import Layer, has_running_statistics, when_found
from fastequiv.sphere.networks.settings import MOMENTUM_KEYS, optimizer_of

# Kept in each parameter group, so that a checkpoint between a change and its step loses nothing.
_BALANCED_LR = "fastequiv_balanced_lr"


class Rescaler:
    """Skips the wait for equilibrium after any scheduler, or you, change the rate.

    Just before the first step at a new rate it scales the weights, their gradients and the
    optimizer's state, and the running statistics and `eps` of the normalisations that they feed,
    so the network's function stays as it was. Groups without weight decay are left alone.
    `example` is an input, or a tuple of them; by default the first training batch serves.
    """

    def __init__(self, model: Any, optimizer: Any, *, example: Any = None) -> None:
        self.optimizer = optimizer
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
            lr = float(group["lr"])
            before = group.get(_BALANCED_LR)
            if lr == 0 or lr == before:
                continue
            group[_BALANCED_LR] = lr
            if before:
                with suppress(OutsideTheory):
                    scale = (lr / before) ** (1 / self._power(group))
                    for layer in self._layers:
                        if layer.group == index:
                            self._scale(layer, scale)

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
        if skipped := [layer.name for layer in layers if layer.feeds is None]:
            message = f"rescaling would upset a normalisation, so it skips {', '.join(skipped)}"
            warnings.warn(message, stacklevel=2)
        elif not layers:
            warnings.warn("the model has no scale-invariant weights to rescale", stacklevel=2)

    def _scale(self, layer: Layer, scale: float) -> None:
        for tensor in (layer.weight, layer.bias):
            if tensor is None:
                continue
            tensor.detach().mul_(scale)
            state = self.optimizer.state.get(tensor, {})
            for like_gradient in (tensor.grad, *map(state.get, MOMENTUM_KEYS)):
                if like_gradient is not None:
                    like_gradient.div_(scale)
            if "exp_avg_sq" in state:
                state["exp_avg_sq"].div_(scale**2)
        for norm, channels in layer.feeds or ():
            _scale_normalisation(norm, channels, scale)


def _scale_normalisation(norm: Any, channels: Any, scale: float) -> None:
    if has_running_statistics(norm):
        channels = channels.to(norm.running_var.device)
        norm.running_mean[channels] *= scale
        norm.running_var[channels] *= scale**2
    if not channels.all():  # eps is shared with other channels, so the variance takes its part
        norm.running_var[channels] += (scale**2 - 1) * norm.eps
        return
    if has_running_statistics(norm) and not hasattr(norm, "initial_eps"):
        norm.initial_eps = norm.eps
        norm._register_state_dict_hook(_fold_eps)
        norm._register_load_state_dict_pre_hook(_unfold_eps, with_module=True)
    norm.eps *= scale**2


def _fold_eps(norm: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """A state dict holds no eps. With the change to it in the variance, a new model that loads
    the dict evaluates the same."""
    state[f"{prefix}running_var"] = state[f"{prefix}running_var"] + (norm.eps - norm.initial_eps)


def _unfold_eps(norm: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    if (key := f"{prefix}running_var") in state:
        state[key] = state[key] - (norm.eps - norm.initial_eps)
