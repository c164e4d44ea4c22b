"""The simulator's loop, in Numba around the C update rules. As in engine/jit/loops.py, `gradient`
is a global, and each model gets a copy of the loop with its own."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from fastequiv.checks import Floats, InputError
from fastequiv.engine.jit.bridge import c_normals, c_update
from fastequiv.engine.jit.compiler import inlined, kernel
from fastequiv.engine.jit.loops import add_in_any_order as add
from fastequiv.engine.jit.loops import specialised
from fastequiv.engine.jit.user_code import CompileError, fingerprint, jitted, place_of, result_type
from fastequiv.sphere.models import Model, OwnGradient, Terms

# gradient(terms, w, 1/|w|, noise, row, out) fills `out` from noise[row], and returns the loss.
gradient: Any = None
users_gradient: Any = None

_NOISE_BLOCK = 1024  # normal numbers drawn in one call


@inlined
def built_in_gradient(
    terms: Terms, w: Floats, inverse: float, noise: Floats, row: int, out: Floats
) -> float:
    loss = 0.0
    if len(terms.curvature) == 0:
        spread = terms.spread[0]
        for j in range(len(w)):
            out[j] = spread * noise[row, j]
    else:
        for j in range(len(w)):
            gap = w[j] * inverse - terms.target[j]
            out[j] = terms.curvature[j] * gap + terms.spread[j] * noise[row, j]
            loss = add(loss, 0.5 * terms.curvature[j] * gap * gap)
    return loss


def own_gradient(
    terms: Terms, w: Floats, inverse: float, noise: Floats, row: int, out: Floats
) -> float:
    result = users_gradient(w * inverse, noise[row])
    if len(result) != len(w):
        raise InputError("gradient must return an array as long as u")
    for j in range(len(w)):
        out[j] = result[j]
    return 0.0


def _without_noise(u: Floats, noise: Floats) -> Any:
    return users_gradient(u)


@inlined
def _squared_angle(before: float, along: float, moved: float) -> float:
    """The angle from `a` to `a + Δ`, given `a·a`, `a·Δ` and `Δ·Δ`. Unlike an arc cosine, this keeps
    its digits at small angles."""
    across, ahead = max(moved * before - along * along, 0.0), before + along
    t = across / (ahead * ahead)  # the tangent, squared
    if t < 1e-3 and ahead > 0:
        return t * (1 + t * (-2 / 3 + t * (23 / 45 - t * (44 / 105))))
    return math.atan2(math.sqrt(across), ahead) ** 2


@inlined
def _draw(key: int, step: int, correlation: float, last: Floats, noise: Floats, rows: int) -> None:
    size = len(last)
    c_normals(key, (step + 2) * size, noise.ctypes.data, rows * size)  # rows 0 and 1 are the start
    if correlation:
        fresh = math.sqrt(1 - correlation * correlation)
        for row in range(rows):
            for j in range(size):
                last[j] = noise[row, j] = correlation * last[j] + fresh * noise[row, j]


@inlined
def _rescale(scale: float, w: Floats, anchor: Floats, slots: Floats) -> None:
    for j in range(len(w)):
        w[j] *= scale
        anchor[j] *= scale
    for slot in range(len(slots)):
        factor = 1 / scale if slot == 0 else 1 / (scale * scale)
        for j in range(len(w)):
            slots[slot, j] *= factor


def advance(terms: Terms, state: Any, run: Any, step: int, factors: Floats) -> None:
    """Takes a step for each factor, and adds what it sees to `run.sums`."""
    settings, clock, w, slots = state
    anchor, last_noise, carried, sums, key, every, stride, rescale_exponent, momentum_slot = run
    squared, anchor_squared, balanced_factor = carried[0], carried[1], carried[2]
    size = len(w)
    g, noise = np.empty(size), np.empty((max(_NOISE_BLOCK // size, 1), size))
    momentum = slots[momentum_slot] if momentum_slot >= 0 else np.zeros(size)
    pointers = settings.ctypes.data, clock.ctypes.data, w.ctypes.data, slots.ctypes.data
    window, in_window, in_stride, row = step // every, step % every, step % stride, len(noise)
    for t in range(len(factors)):
        factor = factors[t]
        if row == len(noise):
            _draw(key, step + t, terms.correlation, last_noise, noise, min(row, len(factors) - t))
            row = 0
        if rescale_exponent and factor != balanced_factor and factor > 0:
            scale = (factor / balanced_factor) ** rescale_exponent
            _rescale(scale, w, anchor, slots)
            squared, anchor_squared = squared * scale * scale, anchor_squared * scale * scale
            balanced_factor = factor

        inverse = 1 / math.sqrt(squared)
        loss = gradient(terms, w, inverse, noise, row, g)
        radial = 0.0
        for j in range(size):
            radial = add(radial, g[j] * w[j])
        radial *= 1 / squared
        length, inner = 0.0, 0.0
        for j in range(size):
            g[j] = (g[j] - radial * w[j]) * inverse
            length, inner = add(length, g[j] * g[j]), add(inner, g[j] * momentum[j])
        sums[window, 2] += length * squared
        sums[window, 3] += inner * squared
        sums[window, 4] += loss
        sums[window, 5] += factor

        c_update(*pointers, 0, g.ctypes.data, size, factor)

        row, in_window, in_stride = row + 1, in_window + 1, in_stride + 1
        squared = 0.0
        if in_stride == stride:
            along, moved = 0.0, 0.0
            for j in range(size):
                change = w[j] - anchor[j]
                along, moved = add(along, change * anchor[j]), add(moved, change * change)
                squared, anchor[j] = add(squared, w[j] * w[j]), w[j]
            sums[window, 1] += _squared_angle(anchor_squared, along, moved)
            anchor_squared, in_stride = squared, 0
        else:
            for j in range(size):
                squared = add(squared, w[j] * w[j])
        sums[window, 0] += squared
        if in_window == every:
            window, in_window = window + 1, 0
    carried[0], carried[1], carried[2] = squared, anchor_squared, balanced_factor


def _copy(function: Callable[..., Any], **names: Any) -> Any:
    return specialised(function, **globals() | names)


_built_in = kernel("the sphere simulator")(_copy(advance, gradient=built_in_gradient))
_own: dict[str, Callable[..., None]] = {}


def kernel_for(model: Model) -> Callable[..., None]:
    if not isinstance(model, OwnGradient):
        return _built_in  # type: ignore[no-any-return]
    identity = fingerprint(model.gradient)
    if identity not in _own:
        _own[identity] = _own_kernel(model, identity)
    return _own[identity]


def _own_kernel(model: OwnGradient, identity: str) -> Callable[..., None]:
    users = jitted(model.gradient)
    of_both = users if model.takes_noise else inlined(_copy(_without_noise, users_gradient=users))
    loop = _copy(advance, gradient=inlined(_copy(own_gradient, users_gradient=of_both)))
    compiled = kernel(model.gradient.__name__, identity)(loop)

    def call(*arguments: Any) -> None:
        try:
            compiled(*arguments)
        except Exception:
            # Checking only now spares a gradient that is in the cache any compiling.
            result = result_type(users, *[types.float64[::1]] * (1 + model.takes_noise))
            is_vector = isinstance(result, types.Array) and result.ndim == 1
            if not is_vector or not isinstance(result.dtype, types.Float | types.Integer):
                raise CompileError(
                    f"{model.gradient.__name__} must return a flat array of real numbers, "
                    f"but returns {result}\n{place_of(model.gradient)}"
                ) from None
            raise

    return call
