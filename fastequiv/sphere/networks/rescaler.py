"""Updates a network's scale-invariant weights as if they were rescaled at each change of rate."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from fastequiv.checks import InputError
from fastequiv.sphere.laws import OutsideTheory
from fastequiv.sphere.networks import groups
from fastequiv.sphere.networks.groups import BALANCED_LR, EXEMPT, SCALE, Group
from fastequiv.sphere.networks.migration import upgrade
from fastequiv.sphere.networks.search import NO_LAYERS, Layer, LayerSearch


class Rescaler:
    """Skips the wait for equilibrium after any scheduler, or you, change the rate.

    The scale-invariant weights get the rate and decay under which they turn as if they had been
    scaled to their new equilibrium. Only their updates change: the network, the other weights'
    updates and the settings in `param_groups` are as they would be without it.

    Args:
        model: The module that the batches go through, compiled or not, or a Lightning module.
        optimizer: Its SGD, Adam or AdamW, or Accelerate's or Lightning's wrapper around that.
            Groups without weight decay are left alone.
        example: An input, or a tuple of them, on which to test for invariance. By default the
            first training batch serves.

    Raises:
        OutsideTheory: If no parameter group has an equilibrium.
    """

    def __init__(self, model: Any, optimizer: Any, *, example: Any = None) -> None:
        import torch

        self._search = LayerSearch(model, optimizer, example)
        self.model, self.optimizer = model, self._search.optimizer
        objections = [self._objection(group) for group in self.optimizer.param_groups]
        if all(objections):
            self._search.remove()
            raise OutsideTheory(objections[0])
        for group in self.optimizer.param_groups:
            if BALANCED_LR not in group:
                groups.start(group, "following" if self.optimizer.state else "fresh")
        self._announced: list[Layer] | None = None
        self._withheld: dict[Any, Any] = {}  # gradients, from the optimizer's own update
        self._updated = False
        self._announce(self._search.layers())

        self._update = torch.compiler.disable(self._update_layers)
        last = self.optimizer.register_step_post_hook(torch.compiler.disable(self._after_step))
        # Other hooks must find the gradients back in place.
        last.hooks_dict_ref().move_to_end(last.id, last=False)
        first = self.optimizer.register_step_pre_hook(torch.compiler.disable(self._before_step))
        self._hooks = [first, last, self._search]

    @property
    def layers(self) -> list[str]:
        """The names of the weights whose updates it changes."""
        return [
            layer.name
            for layer in self._search.layers() or ()
            if not self._objection(self.optimizer.param_groups[layer.group])
        ]

    def remove(self) -> None:
        """Returns every weight to the optimizer's own settings."""
        for hook in self._hooks:
            hook.remove()
        groups.rescaled_settings.pop(self.optimizer, None)

    def _objection(self, group: Group) -> str:
        """Why a group has no equilibrium, or "" if it has one."""
        try:
            groups.power_of(self.optimizer, group)
        except OutsideTheory as reason:
            return str(reason)
        return ""

    def _announce(self, layers: list[Layer] | None) -> None:
        """Says once what it must leave out, apart from groups that opt out of decay."""
        if layers is self._announced or layers is None:
            return
        self._announced = layers
        if not layers:
            warnings.warn(f"Rescaler has nothing to do. {NO_LAYERS}", stacklevel=2)
        rescaled = self.layers
        for layer in layers:
            group = self.optimizer.param_groups[layer.group]
            if layer.name not in rescaled and (group["weight_decay"] or not rescaled):
                message = f"Rescaler skips {layer.name}: {self._objection(group)}"
                warnings.warn(message, stacklevel=2)

    def _before_step(self, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Gives the step a closure. That runs after every other hook, when the gradients are final,
        and just before the optimizer's own update."""
        self._updated = False
        optimizer, *rest = args
        closure = partial(self._update, rest[0] if rest else kwargs.get("closure"))
        if rest:
            return (optimizer, closure, *rest[1:]), kwargs
        return args, kwargs | {"closure": closure}

    def _update_layers(self, closure: Callable[[], Any] | None) -> Any:
        loss = closure() if closure else None
        if self._updated:  # a subclass's step and its parent's both run the hooks
            return loss
        scaled = self._scaled_groups()
        if scaled:
            _step_only(self.optimizer, scaled)
        settings = {tensor: group for group in scaled for tensor in group["params"]}
        groups.rescaled_settings[self.optimizer] = settings
        for tensor in settings:
            if tensor.grad is not None:  # without it, the optimizer passes over the tensor
                self._withheld[tensor], tensor.grad = tensor.grad, None
        self._updated = True
        return loss

    def _after_step(self, *_: Any) -> None:
        if not self._updated:
            raise InputError(
                f"Rescaler needs {type(self.optimizer).__name__}.step to call its closure, "
                "as torch's optimizers do"
            )
        for tensor, gradient in self._withheld.items():
            tensor.grad = gradient
        self._withheld = {}

    def _scaled_groups(self) -> list[Group]:
        """The invariant tensors whose settings differ from their group's at this step."""
        layers = self._search.layers_at_step("Rescaler")
        if layers is None:
            return []
        self._announce(layers)
        scaled = []
        for index, group in enumerate(self.optimizer.param_groups):
            own = [layer for layer in layers if layer.group == index]
            upgrade(self._search, group, own)
            groups.follow_rate(self.optimizer, group)
            exempt = {group["params"][place] for place in group[EXEMPT]}
            tensors = [tensor for layer in own for tensor in layer.tensors if tensor not in exempt]
            if tensors and group[SCALE] != 1:
                scaled.append(groups.at_scale(self.optimizer, group, tensors))
        return scaled


def _step_only(optimizer: Any, param_groups: list[Group]) -> None:
    """One step of these groups, by a twin that shares the optimizer's state and what a
    `GradScaler` has set on it, and has none of its hooks."""
    kind = type(optimizer)
    twin = object.__new__(kind)
    vars(twin).update(
        vars(optimizer),
        param_groups=param_groups,
        _optimizer_step_pre_hooks={},
        _optimizer_step_post_hooks={},
    )
    kind.step(twin)
