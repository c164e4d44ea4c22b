"""Tells a scale-invariant weight by doubling it and seeing whether the output moves."""

import dataclasses
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np

from fastequiv.sphere.networks.batches import Call, device_type, probing

_TOLERANCE = 3e-3  # the effect of doubling a weight, over that of turning it as far
_ROUNDINGS = 4  # the same, in units of the coarsest precision that the model computes in
_EPS_FACTOR = 1e-3  # a normalisation's eps blurs the test, so it is lowered meanwhile
_EPS_NAMES = ("eps", "variance_epsilon", "epsilon")
_STAND_IN = 0.1  # the size of the entries that replace a parameter of zeros


class Probe:
    """Runs a model on one batch with other weights, and leaves it as it was.

    Attributes:
        parameters: The model's, by name.
        norms: The modules that have an `eps`.
        tolerance: The relative change that counts as none.
    """

    def __init__(self, model: Any, calls: list[Call]) -> None:
        import torch

        self._calls, self._generator = calls, torch.Generator().manual_seed(0)
        self.parameters = dict(model.named_parameters())
        self.norms = [module for module in model.modules() if _eps_name(module)]
        # A gain or a last layer that starts at zero would hide all the weights before it.
        self._values = {
            tensor: tensor.detach() if tensor.any() else _STAND_IN * self._signs(tensor)
            for tensor in self.parameters.values()
        }
        precisions = [0.0]

        def note_precision(module: Any, args: Any, output: Any) -> None:
            precisions.extend(torch.finfo(tensor.dtype).eps for tensor in _tensors(output))

        with ExitStack() as undo:
            for module in model.modules():
                if not isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
                    undo.enter_context(module.register_forward_hook(note_precision))
            self._output = _tensors(self.doubled())
        self.tolerance = max(_TOLERANCE, _ROUNDINGS * max(precisions))

    def invariant_tensors(self, name: str) -> list[Any]:
        """Nothing if the named weight's scale matters. Otherwise the weight, and then its bias if
        the two may be scaled together, as before BatchNorm."""
        weight = self.parameters[name]
        value = self._values[weight]
        turned = self._run({weight: value + value * self._signs(value)})
        unmoved = self.tolerance * self._distance(turned)
        if not self._distance(self.doubled(weight)) < unmoved:
            return []
        bias = self.parameters.get(name.removesuffix("weight") + "bias")
        if bias is not None and self._distance(self.doubled(weight, bias)) < unmoved:
            return [weight, bias]
        return [weight]

    def doubled(self, *tensors: Any) -> list[Any]:
        """What each call returns with these parameters doubled."""
        return self._run({tensor: 2 * self._values[tensor] for tensor in tensors})

    def _signs(self, like: Any) -> Any:
        import torch

        return (2 * torch.randint(2, like.shape, generator=self._generator) - 1).to(like)

    def _distance(self, output: list[Any]) -> float:
        pairs = zip(_tensors(output), self._output, strict=True)
        gaps = ((after - before).nan_to_num().double() for after, before in pairs)
        return float(sum(float(gap.square().sum()) for gap in gaps) ** 0.5)

    def _run(self, changed: dict[Any, Any]) -> list[Any]:
        with _trial(), ExitStack() as undo:
            for norm in self.norms:
                name = _eps_name(norm)
                undo.callback(setattr, norm, name, getattr(norm, name))
                setattr(norm, name, _EPS_FACTOR * _eps(norm))
            return [_repeat(call, self._values | changed) for call in self._calls]


@contextmanager
def _trial() -> Iterator[None]:
    """Nothing is compiled. Every trial gets the same dropout, and training goes on from the random
    state that it had."""
    import torch

    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    stance = getattr(torch.compiler, "set_stance", nullcontext)  # new in torch 2.6
    token = probing.set(True)
    try:
        with (
            torch.no_grad(),
            stance("force_eager"),
            torch.random.fork_rng(devices=range(torch.cuda.device_count())),
        ):
            yield
    finally:
        probing.reset(token)
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002


def _repeat(call: Call, values: dict[Any, Any]) -> Any:
    import torch
    from torch.utils._pytree import tree_map_only

    module = call.module
    state = {name: values[tensor] for name, tensor in module.named_parameters()}
    state |= {name: buffer.clone() for name, buffer in module.named_buffers()}
    inputs = tree_map_only(torch.Tensor, torch.clone, call.inputs)
    with ExitStack() as context:
        if call.autocast is not None:
            context.enter_context(torch.autocast(device_type(module), call.autocast))
        return torch.func.functional_call(module, state, *inputs)


def _tensors(output: Any) -> list[Any]:
    """The floating-point tensors in an output: in containers, dataclasses and other records."""
    import torch
    from torch.utils._pytree import tree_leaves

    found = []
    for leaf in tree_leaves(output):
        if torch.is_tensor(leaf):
            if leaf.is_floating_point():
                found.append(leaf)
        elif dataclasses.is_dataclass(leaf):
            found += _tensors([getattr(leaf, field.name) for field in dataclasses.fields(leaf)])
        else:  # only one level down, since an object's attributes may lead back to it
            attributes = tree_leaves(list(getattr(leaf, "__dict__", {}).values()))
            found += _tensors([value for value in attributes if torch.is_tensor(value)])
    return found


def _eps_name(module: Any) -> str:
    """The attribute that holds a normalisation's eps, or "" for another kind of module."""
    import torch

    if isinstance(module, torch.nn.RMSNorm):  # whose eps may be None
        return "eps"
    return next((name for name in _EPS_NAMES if isinstance(getattr(module, name, None), float)), "")


def _eps(norm: Any) -> float:
    import torch

    eps = getattr(norm, _eps_name(norm))
    if eps is None:  # that of the type which it computes in
        is_double = norm.weight is not None and norm.weight.dtype == torch.float64
        eps = torch.finfo(torch.float64 if is_double else torch.float32).eps
    return float(eps)
