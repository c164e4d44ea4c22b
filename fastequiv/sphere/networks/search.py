"""Finds the scale-invariant weights that an optimizer trains, once there is a batch to test on."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fastequiv import checks
from fastequiv.checks import InputError
from fastequiv.readers.torch_settings import unwrapped
from fastequiv.sphere.networks.batches import Call, Listener, autocast_type, bare
from fastequiv.sphere.networks.invariance import Probe

NO_BATCH = (
    "No training batch has come through model(...): call the model in training mode, attach to "
    "the module that is called, before any function around it is compiled, or give example=."
)
NO_LAYERS = "No weight is scale-invariant: doubling any of them changes the output."
_LONE_NORM = (
    "A normalisation is called on its own, outside any forward, so the weights that feed it cannot "
    "be tested for invariance and are left out: call both from one module's forward."
)


@dataclass(frozen=True, eq=False)
class Layer:
    """A scale-invariant weight.

    Attributes:
        name: Its name in the model.
        weight: The parameter.
        group: Its place in the optimizer's `param_groups`.
        tensors: The weight, and its bias if that is in the same group and scales with it.
    """

    name: str
    weight: Any
    group: int
    tensors: list[Any]


class LayerSearch:
    """What a monitor and a rescaler both need to know of a model.

    Attributes:
        optimizer: The one that takes the steps, outside any wrapper.
    """

    def __init__(self, model: Any, optimizer: Any, example: Any) -> None:
        import torch

        self.optimizer = unwrapped(optimizer)
        checks.instance("model", model, torch.nn.Module, "a torch.nn.Module")
        checks.instance("optimizer", self.optimizer, torch.optim.Optimizer, "torch.optim.SGD(...)")
        if "_optimizer_step_pre_hooks" not in vars(self.optimizer):
            raise InputError(
                f"optimizer must take step hooks, and {type(self.optimizer).__name__} does not: "
                "give the torch optimizer that it wraps"
            )
        self._model = bare(model)
        if self._groups().keys().isdisjoint(self._model.parameters()):
            raise InputError("optimizer must train this model, but holds none of its parameters")
        self._calls: list[Call] = []
        self._listener: Listener | None = None
        self._layers: list[Layer] | None = None
        self._searched_groups, self._warned = 0, False
        if example is None:
            self._listener = Listener(self._model)
        else:
            self._calls = [self._example_call(example)]
            self.layers()

    def layers(self) -> list[Layer] | None:
        """The layers, or None while there is no batch. A new parameter group is searched too."""
        if self._searched_groups == len(self.optimizer.param_groups):
            return self._layers
        if self._listener and not self._calls and not is_skipping(self.optimizer):
            self._calls = self._listener.calls()
            if self._calls:
                self._listener.rest()
        if self._calls and all(call.module.training for call in self._calls):
            self._layers = list(self._search())
            self._searched_groups = len(self.optimizer.param_groups)
        return self._layers

    def layers_at_step(self, tool: str) -> list[Layer] | None:
        """As `layers`, when a batch should have come: if none has, the `tool` says so, once."""
        layers = self.layers()
        if layers is None and not self._warned and not is_skipping(self.optimizer):
            self._warned = True
            warnings.warn(f"{tool} cannot find the layers. {NO_BATCH}", stacklevel=2)
        return layers

    @property
    def in_parts(self) -> bool:
        """Whether the batches go to the model's parts, and never through its own `forward`."""
        return all(call.module is not self._model for call in self._calls)

    def probe(self) -> Probe:
        """Trials on the batch that the layers were found with."""
        return Probe(self._model, self._calls)

    def remove(self) -> None:
        if self._listener:
            self._listener.remove()

    def _groups(self) -> dict[Any, int]:
        groups = enumerate(self.optimizer.param_groups)
        return {tensor: index for index, group in groups for tensor in group["params"]}

    def _example_call(self, example: Any) -> Call:
        import torch

        if not self._model.training:
            raise InputError("model must be in training mode to be tested: call model.train()")
        if any(map(torch.nn.parameter.is_lazy, self._model.parameters())):
            raise InputError("model has lazy modules: run a batch through it before attaching")
        if type(self._model).forward is torch.nn.Module.forward:
            raise InputError("model has no forward to take example: leave example out")
        args = example if isinstance(example, tuple) else (example,)
        return Call(self._model, (args, {}), autocast_type(self._model))

    def _search(self) -> Iterator[Layer]:
        probe, groups = self.probe(), self._groups()
        if self.in_parts and any(call.module in probe.norms for call in self._calls):
            warnings.warn(_LONE_NORM, stacklevel=2)
        for name, weight in probe.parameters.items():
            if weight not in groups or not weight.requires_grad or weight.dim() < 2:
                continue
            group = groups[weight]
            tensors = [one for one in probe.invariant_tensors(name) if groups.get(one) == group]
            if tensors:
                yield Layer(name, weight, group, tensors)


def is_skipping(optimizer: Any) -> bool:
    """Whether a `GradScaler` has told a fused optimizer to let this step pass."""
    return bool(getattr(optimizer, "found_inf", False))
