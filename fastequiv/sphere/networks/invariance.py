"""Finds scale-invariant weights by doubling each one and seeing whether the output moves."""

import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fastequiv import checks
from fastequiv.checks import InputError

_TOLERANCE = 3e-3  # the effect of doubling a weight, over that of turning it as far
_EPS_FACTOR = 1e-3  # a normalisation's eps blurs the test, so it is lowered meanwhile
_EPS_NAMES = ("eps", "variance_epsilon", "epsilon")

# A monitor and a rescaler both wait for a batch, and one's trials must not set the other off.
_probing = ContextVar("probing", default=False)


@dataclass(frozen=True)
class Layer:
    name: str
    weight: Any
    group: int  # its place in the optimizer's param_groups
    # What scales with it: its bias, and each normalisation with a mask of the channels that it
    # feeds. `feeds` is None if some normalisation's input does not simply scale along.
    bias: Any
    feeds: list[tuple[Any, Any]] | None

    @property
    def tensors(self) -> list[Any]:
        return [self.weight] if self.bias is None else [self.weight, self.bias]


def when_found(model: Any, optimizer: Any, example: Any, use: Callable[[list[Layer]], None]) -> Any:
    """Hands `use` the scale-invariant layers: now, given an example input, or else when the model
    gets its first training batch. Returns the hook that waits for it."""
    import torch

    checks.instance("model", model, torch.nn.Module, "a torch.nn.Module")
    checks.instance("optimizer", optimizer, torch.optim.Optimizer, "torch.optim.SGD(...)")
    if not _groups(optimizer).keys() & set(map(id, model.parameters())):
        raise InputError("optimizer must train this model, but holds none of its parameters")
    if example is not None and not model.training:
        raise InputError("model must be in training mode to be tested: call model.train()")

    def find(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if module is not model or not model.training or _probing.get():  # copies keep the hook
            return
        hook.remove()
        token = _probing.set(True)
        try:
            use(_Probe(model, args, kwargs).layers(optimizer))
        finally:
            _probing.reset(token)

    hook = model.register_forward_pre_hook(find, with_kwargs=True, prepend=True)
    if example is not None:
        find(model, example if isinstance(example, tuple) else (example,), {})
    return hook


def _groups(optimizer: Any) -> dict[int, int]:
    groups = enumerate(optimizer.param_groups)
    return {id(tensor): index for index, group in groups for tensor in group["params"]}


@contextmanager
def _random_state_kept() -> Iterator[None]:
    """Every trial gets the same dropout, and so does the training step that follows."""
    import torch

    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002


class _Probe:
    """Runs the model on one batch with other weights, and leaves it as it was."""

    def __init__(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        import torch

        self.model, self.inputs = model, (args, kwargs)
        self.generator = torch.Generator().manual_seed(0)
        self.parameters = dict(model.named_parameters())
        if any(map(torch.nn.parameter.is_lazy, self.parameters.values())):
            raise InputError("model has lazy modules: run a batch through it before attaching")
        # A gain or a last layer that starts at zero would hide all the weights before it.
        self.values = {
            name: tensor.detach() if tensor.any() else 0.1 * self._signs(tensor)
            for name, tensor in self.parameters.items()
        }
        self.norms = [m for m in model.modules() if eps_name(m)]
        self.output, self.sizes = self._run({})
        self.tolerance = max([_TOLERANCE, *(4 * torch.finfo(t.dtype).eps for t in self.output)])

    def layers(self, optimizer: Any) -> list[Layer]:
        groups, found = _groups(optimizer), []
        for name, weight in self.parameters.items():
            if id(weight) not in groups or not weight.requires_grad or weight.dim() < 2:
                continue
            value = self.values[name]
            turned = self._distance(self._run({name: value + value * self._signs(value)})[0])
            invariant, feeds = self._double([name], turned)
            if not invariant:
                continue
            bias, sibling = None, name.removesuffix("weight") + "bias"
            if sibling in self.parameters:  # BatchNorm ignores it, but its running mean does not
                invariant, together = self._double([name, sibling], turned)
                if invariant and together is not None:
                    bias, feeds = self.parameters[sibling], together
            found.append(Layer(name, weight, groups[id(weight)], bias, feeds))
        return found

    def _double(self, names: list[str], turned: float) -> tuple[bool, list[tuple[Any, Any]] | None]:
        output, sizes = self._run({name: 2 * self.values[name] for name in names})
        invariant, feeds = self._distance(output) < self.tolerance * turned, []
        for norm, before in self.sizes.items():
            after, slack = sizes.get(norm, before), self.tolerance * before
            same, doubled = (after - before).abs() <= slack, (after - 2 * before).abs() <= slack
            if not (same | doubled).all():
                return invariant, None
            if not same.all():
                feeds.append((norm, doubled))
        return invariant, feeds

    def _signs(self, like: Any) -> Any:
        import torch

        return (2 * torch.randint(2, like.shape, generator=self.generator) - 1).to(like)

    def _distance(self, output: list[Any]) -> float:
        gaps = ((a - b).nan_to_num().double() for a, b in zip(output, self.output, strict=True))
        return float(sum(float(gap.square().sum()) for gap in gaps) ** 0.5)

    def _run(self, changed: dict[str, Any]) -> tuple[list[Any], dict[Any, Any]]:
        """The output's tensors, and the size of each normalisation's input."""
        import torch
        from torch.utils._pytree import tree_leaves, tree_map_only

        sizes: dict[Any, Any] = {}
        buffers = {name: buffer.clone() for name, buffer in self.model.named_buffers()}
        with torch.no_grad(), _random_state_kept(), ExitStack() as undo:
            for norm in self.norms:
                undo.enter_context(norm.register_forward_pre_hook(partial(_measure, sizes)))
                undo.callback(setattr, norm, name := eps_name(norm), getattr(norm, name))
                scale_eps(norm, _EPS_FACTOR)
            inputs = tree_map_only(torch.Tensor, torch.clone, self.inputs)
            output = torch.func.functional_call(
                self.model, self.values | changed | buffers, *inputs
            )
        tensors = [leaf for leaf in tree_leaves(output) if torch.is_tensor(leaf)]
        return [tensor for tensor in tensors if tensor.is_floating_point()], sizes


def eps_name(module: Any) -> str:
    """The attribute that holds a normalisation's eps, or "" for another kind of module."""
    import torch

    if isinstance(module, torch.nn.RMSNorm):  # whose eps may be None
        return "eps"
    return next((name for name in _EPS_NAMES if isinstance(getattr(module, name, None), float)), "")


def scale_eps(norm: Any, factor: float) -> None:
    import torch

    if (eps := getattr(norm, eps_name(norm))) is None:  # that of the type which it computes in
        is_double = norm.weight is not None and norm.weight.dtype == torch.float64
        eps = torch.finfo(torch.float64 if is_double else torch.float32).eps
    setattr(norm, eps_name(norm), eps * factor)


def has_running_statistics(norm: Any) -> bool:
    return getattr(norm, "running_var", None) is not None


def _measure(sizes: dict[Any, Any], norm: Any, args: tuple[Any, ...]) -> None:
    """By channel where there are running statistics, and summed over a module's uses."""
    if args and hasattr(args[0], "dim"):
        x = args[0].float()
        rows = x.transpose(0, 1).flatten(1) if has_running_statistics(norm) else x.reshape(1, -1)
        sizes[norm] = sizes.get(norm, 0) + rows.norm(dim=1)
