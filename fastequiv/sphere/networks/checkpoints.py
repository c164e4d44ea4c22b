"""Changes a module's tensors while its state dict stays at their first scale.

A normalisation's `eps` must scale with its input, but a state dict holds no `eps`. Saved at the
scale that suits the initial `eps`, the tensors give the same function in any model that loads them.
"""

from typing import Any

_CHANGES = "fastequiv_changes"  # on the module, so that a copy of it carries its own


def change_of(module: Any, name: str) -> tuple[Any, Any]:
    """The factor and the shift that take a tensor from the state dict to the module."""
    return getattr(module, _CHANGES, {}).get(name, (1.0, 0.0))  # type: ignore[no-any-return]


def record_change(module: Any, name: str, factor: Any, shift: Any = 0.0) -> None:
    """Notes that the tensor has become `factor·tensor + shift`."""
    if not hasattr(module, _CHANGES):
        setattr(module, _CHANGES, {})
        module._register_state_dict_hook(_on_save)
        module._register_load_state_dict_pre_hook(_on_load, with_module=True)
    earlier_factor, earlier_shift = change_of(module, name)
    getattr(module, _CHANGES)[name] = factor * earlier_factor, factor * earlier_shift + shift


def changed(tensor: Any, factor: Any, shift: Any) -> Any:
    """`factor` and `shift` are numbers, or NumPy arrays with one for each channel."""
    return tensor * tensor.new_tensor(factor) + tensor.new_tensor(shift)


def _on_save(module: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    for name, (factor, shift) in getattr(module, _CHANGES).items():
        state[prefix + name] = changed(state[prefix + name], 1 / factor, -shift / factor)


def _on_load(module: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    for name, change in getattr(module, _CHANGES).items():
        if prefix + name in state:
            state[prefix + name] = changed(state[prefix + name], *change)
