"""Overhears a training batch on its way into a model, compiled or not."""

import gc
from collections.abc import Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

# One tool's trials on a model are no training batch for another.
probing = ContextVar("probing", default=False)


class Call(NamedTuple):
    """What it takes to call a module again.

    Attributes:
        module: The model, or a part of it.
        inputs: The positional arguments and the named ones.
        autocast: The type that `torch.autocast` computed in, or None if it was off.
    """

    module: Any
    inputs: tuple[tuple[Any, ...], dict[str, Any]]
    autocast: Any


def bare(model: Any) -> Any:
    """The module inside the wrappers of `torch.compile` and `DistributedDataParallel`."""
    from torch._dynamo import OptimizedModule
    from torch.nn.parallel import DistributedDataParallel

    while isinstance(model, OptimizedModule | DistributedDataParallel):
        (model,) = model.children()
    return model


def device_type(module: Any) -> str:
    return str(next(module.parameters()).device.type)


def autocast_type(module: Any) -> Any:
    import torch

    device = device_type(module)
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None


class Listener:
    """Keeps the latest training batch of a model, or of its parts if only they are called."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._recorders = {module: _Recorder(active=True) for module in _entrances(model)}
        # Code that is already compiled ignores a new hook, but its wrapper does not.
        self._hooks = [
            module.register_forward_pre_hook(
                self._recorders[bare(module)], with_kwargs=True, prepend=True
            )
            for module in [*self._recorders, *_compiled_wrappers()]
            if bare(module) in self._recorders
        ]

    def calls(self) -> list[Call]:
        """The calls heard so far, of modules that are still in training mode."""
        import torch
        from torch.utils._pytree import tree_map_only

        detached = partial(tree_map_only, torch.Tensor, torch.Tensor.detach)
        calls = [
            Call(module, detached(recorder.inputs), recorder.autocast)
            for module, recorder in self._recorders.items()
            if recorder.inputs is not None and module.training
        ]
        return [call for call in calls if call.module is self._model] or calls

    def rest(self) -> None:
        """Stops listening, unless that would make `torch.compile` start over."""
        if not any(recorder.compiled for recorder in self._recorders.values()):
            self.remove()

    def remove(self) -> None:
        for hook in self._hooks:
            hook.remove()


class _Recorder:
    """A hook that `torch.compile` can trace: it adds no operation to the graph, and reads nothing
    that changes from step to step."""

    def __init__(self, active: bool) -> None:
        self.active, self.compiled = active, False
        self.inputs: Any = None
        self.autocast: Any = None

    def __call__(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        import torch
        from torch.utils._pytree import tree_map

        if torch.compiler.is_compiling():
            self.compiled = True
        elif probing.get():
            return
        if self.active and module.training:
            # New containers, because the model may pop from those that it is given.
            self.inputs = tree_map(lambda leaf: leaf, (args, kwargs))
            self.autocast = autocast_type(module)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the model, such as a moving average, records nothing."""
        return _Recorder, (False,)


def _entrances(model: Any) -> Iterator[Any]:
    """The modules through which a batch may come in. A container has no `forward`, and Lightning's
    `training_step` need not call it."""
    import torch

    yield model
    if hasattr(model, "training_step") or type(model).forward is torch.nn.Module.forward:
        for child in model.children():
            if any(True for _ in child.parameters()):
                yield from _entrances(bare(child))


def _compiled_wrappers() -> list[Any]:
    """A module keeps no reference to what `torch.compile` made of it."""
    from torch._dynamo import OptimizedModule

    return [found for found in gc.get_objects() if type(found) is OptimizedModule]
