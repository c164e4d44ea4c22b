"""The kernels on NumPy arrays, from Python or from inside your own `@numba.njit` function.

Every array must be C-contiguous float64: nothing is converted or copied behind your back. A wrong
dtype, layout or shape raises an error before any memory is touched.

Attributes:
    STATUSES: The `Status` for each of `run_batch`'s codes.

>>> import numpy as np, fastequiv as fe
>>> from fastequiv import kernels
>>> state = kernels.init(fe.SGD(lr=0.5), [1.0])
>>> kernels.advance(state, np.ones(1), 2)
array([0.125  , 0.03125])
>>> kernels.update(state, np.array([0.5]))
>>> state.x
array([0.])
"""

from collections.abc import Iterable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import overload, register_jitable
from numpy.typing import ArrayLike

from fastequiv import checks
from fastequiv.checks import FINITE, FRACTION, NON_NEGATIVE, Floats, InputError, Integers
from fastequiv.engine import STATUSES, Batch, ProblemBatch, answer, stepping
from fastequiv.engine.jit.bridge import c_slots, c_update
from fastequiv.engine.native import (
    COUNTER_COUNT,
    RULES,
    SETTING_NAMES,
    SETTINGS,
    Records,
    doubles,
    ffi,
    lib,
    records,
    settings_of,
)
from fastequiv.engine.options import RunOptions, check_reachable, most_steps
from fastequiv.engine.runs import BuiltInRun
from fastequiv.engine.state import State, start_state, state_pointers
from fastequiv.measure import MAX_CURVE
from fastequiv.optimizers import BUILT_IN, Optimizer, check_optimizer
from fastequiv.problems.quadratic import INITIAL_LOSS, coordinate_losses
from fastequiv.progress import shows_progress

__all__ = ["STATUSES", "State", "advance", "init", "pack", "run_batch", "update"]

_SETTINGS = len(SETTING_NAMES)


def init(optimizer: Optimizer, x0: ArrayLike) -> State:
    """The state of a built-in optimizer at a copy of `x0`, before its first step.

    Args:
        optimizer: A built-in one, with no schedule, `ema`, `clip_norm` or preconditioner.
        x0: The weights.

    Returns:
        A `State`, which `update` and `advance` change in place.
    """
    return start_state(_plain(optimizer), checks.numbers("x0", x0, FINITE).copy())


def pack(optimizers: Optimizer | Iterable[Optimizer]) -> Floats:
    """The `settings` of `run_batch`: a row for each built-in optimizer.

    Args:
        optimizers: One or several, with no schedule, `ema`, `clip_norm` or preconditioner.

    Returns:
        A 2-D array.
    """
    if not isinstance(optimizers, Iterable):
        optimizers = [optimizers]
    rows = [settings_of(_plain(optimizer)).view(np.float64) for optimizer in optimizers]
    return np.array(rows).reshape(-1, _SETTINGS)


def update(state: State, gradient: Floats, factor: float = 1.0) -> None:
    """Takes one step in place under your gradient.

    Args:
        state: From `init`.
        gradient: At `state.x`, and of its shape.
        factor: Multiplies the optimizer's rate for this step.
    """
    _check_state(state)
    _check_array("gradient", gradient, 1)
    _check_shapes(state, len(gradient), lib.fe_slots(records("fe_settings", state.settings)))
    factor = checks.number("factor", factor, NON_NEGATIVE)
    lib.fe_update(*state_pointers(state), ffi.NULL, doubles(gradient), len(gradient), factor)


@shows_progress("steps")
def advance(state: State, curvature: Floats, steps: int) -> Floats:
    """Steps in place on the loss `½ Σ curvature·x²`, on all cores. Two calls give the same bits as
    one call for the sum of their steps.

    Args:
        state: From `init`.
        curvature: Of the shape of `state.x`.
        steps: How many to take.

    Returns:
        The loss after each step.
    """
    _check_state(state)
    _check_array("curvature", curvature, 1)
    _check_shapes(state, len(curvature), lib.fe_slots(records("fe_settings", state.settings)))
    curvature = checks.numbers("curvature", curvature, NON_NEGATIVE)
    steps = checks.integer("steps", steps, 0, min(MAX_CURVE, most_steps(len(curvature))))
    # Working on a copy leaves the state whole if Ctrl-C stops some coordinates before others.
    working = State(*(array.copy() for array in state))
    run, losses = (
        BuiltInRun(ProblemBatch(curvature, working.x, np.ones(1)), working),
        np.empty(steps),
    )
    for step, _, length in stepping.rounds(None, len(curvature), steps, may_stop=False):
        losses[step : step + length] = run.advance(None, length)
    state.clock[:], state.x[:], state.slots[:] = working[1:]
    return losses


@shows_progress("steps")
def run_batch(
    settings: Floats, curvature: Floats, x0: Floats, q: float, max_steps: int
) -> tuple[Integers, Integers, Integers, Integers]:
    """Answers many small runs in one call, with the optimum at 0.

    Args:
        settings: From `pack`. It, `curvature` and `x0` have a row for each run, or one for all.
        curvature: A column for each coordinate.
        x0: The starts, in the same columns.
        q: The fraction of its initial loss that each run is to reach.
        max_steps: The horizon.

    Returns:
        `first` and `sustained` (-1 where missing), the status as an index into `STATUSES`, and
        `sensitive`: 1 if `first` is sensitive, plus 2 if `sustained` is.
    """
    for name, array in (("settings", settings), ("curvature", curvature), ("x0", x0)):
        _check_array(name, array, 2)
        if not array.size:
            raise InputError(f"{name} must not be empty, got shape {array.shape}")
    runs = checks.same_length(settings=settings, curvature=curvature, x0=x0)
    if curvature.shape[1] != x0.shape[1] or settings.shape[1] != _SETTINGS:
        raise InputError(
            f"curvature and x0 need equally many columns, and settings {_SETTINGS}; "
            f"got shapes {curvature.shape}, {x0.shape} and {settings.shape}"
        )
    checks.numbers("curvature", curvature.ravel(), NON_NEGATIVE)
    checks.numbers("x0", x0.ravel(), FINITE)
    curvature, x0 = np.broadcast_arrays(curvature, x0)
    losses = coordinate_losses(curvature, x0, None).sum(axis=1)
    problems = ProblemBatch(curvature, x0, checks.numbers("the initial loss", losses, INITIAL_LOSS))
    fractions = np.full(runs, checks.number("q", q, FRACTION))
    check_reachable(fractions, losses)
    options = RunOptions(checks.integer("max_steps", max_steps, 0, most_steps(problems.size)))
    rows = np.arange(runs) % len(losses)
    settings_rows = np.broadcast_to(settings.view(SETTINGS)[:, 0], runs)
    found = np.empty((4, runs), np.int64)
    for chosen, optimizer, columns in _by_rule(settings_rows):
        batch = Batch(problems, optimizer, options, fractions[chosen], rows[chosen], columns)
        outcomes = answer(batch)
        for row, name in enumerate(("first", "sustained", "status")):
            found[row, chosen] = outcomes[name]
        found[3, chosen] = outcomes["first_sensitive"] + 2 * outcomes["sustained_sensitive"]
    return found[0], found[1], found[2], found[3]


def _by_rule(rows: Records) -> list[tuple[Integers, Optimizer, dict[str, Floats]]]:
    """For each rule among the rows: their places, an optimizer with it, and its checked columns."""
    groups = []
    for index in np.unique(rows["rule"]).tolist():
        if index not in range(len(RULES)):
            raise InputError("settings must come from kernels.pack")
        optimizer = next(kind for kind in BUILT_IN.values() if kind.rule == RULES[int(index)])()
        chosen = np.flatnonzero(rows["rule"] == index)
        columns = {name: rows[name][chosen] for name in SETTING_NAMES if name in optimizer.settings}
        _check_columns(optimizer, columns)
        groups.append((chosen, optimizer, columns))
    return groups


def _check_columns(optimizer: Optimizer, columns: dict[str, Floats]) -> None:
    """The rows that hold an extreme, and one with each pattern of zeros, speak for all."""
    table = np.column_stack(list(columns.values()))
    _, patterns = np.unique((table != 0) @ 2 ** np.arange(len(columns)), return_index=True)
    for row in table[np.unique(np.r_[table.argmin(axis=0), table.argmax(axis=0), patterns])]:
        values = [int(value) if value in (0, 1) else value for value in row.tolist()]
        optimizer.replace(**dict(zip(columns, values, strict=True)))


def _plain(optimizer: Optimizer) -> Optimizer:
    check_optimizer("optimizer", optimizer)
    has_extras = optimizer.schedule or optimizer.ema or optimizer.clip_norm
    if not optimizer.rule or has_extras or optimizer.preconditioning:
        raise InputError(
            "the kernels take a built-in optimizer with no schedule, ema, clip_norm or "
            f"preconditioner, got {optimizer}; update() takes a factor on the rate"
        )
    return optimizer


def _check_array(name: str, array: Any, dimensions: int, writable: bool = False) -> None:
    is_array = isinstance(array, np.ndarray)
    if not (
        is_array
        and (array.dtype, array.ndim) == (np.float64, dimensions)
        and array.flags.c_contiguous
        and array.flags.aligned
        and (array.flags.writeable or not writable)
    ):
        got = f"{array.dtype} with shape {array.shape}" if is_array else type(array).__name__
        if is_array and not (array.flags.c_contiguous and array.flags.aligned):
            got += ", strided or unaligned"
        elif is_array and writable and not array.flags.writeable:
            got += ", read-only"
        raise InputError(f"{name} must be {_wanted(dimensions, writable)}, got {got}")


def _wanted(dimensions: int, writable: bool) -> str:
    access = "writable " if writable else ""
    return f"a {access}C-contiguous {dimensions}-D float64 array"


_STATE_LAYOUT = {"settings": (1, False), "clock": (1, True), "x": (1, True), "slots": (2, True)}


def _check_state(state: State) -> None:
    checks.instance("state", state, State, "kernels.init(optimizer, x0)")
    for array, (name, layout) in zip(state, _STATE_LAYOUT.items(), strict=True):
        _check_array(f"state.{name}", array, *layout)
    _check_settings_length(state)


@register_jitable  # type: ignore[untyped-decorator]
def _check_settings_length(state: State) -> None:
    if len(state.settings) != _SETTINGS or len(state.clock) != COUNTER_COUNT:
        raise InputError(
            "state.settings and state.clock must come from kernels.init; "
            "kernels.State(*state) upgrades those of an earlier version"
        )


@register_jitable  # type: ignore[untyped-decorator]
def _check_shapes(state: State, size: int, slots: int) -> None:
    if size != len(state.x) or size == 0:
        raise InputError("the gradient or curvature must have the shape of state.x")
    if slots < 0:
        raise InputError("state.settings must come from kernels.init")
    if state.slots.shape != (slots, size):
        raise InputError("state.slots must have the shape that kernels.init gave it")


def _check_type(name: str, array: Any, dimensions: int, writable: bool = False) -> None:
    if not (
        isinstance(array, types.Array)
        and (array.dtype, array.ndim, array.layout) == (types.float64, dimensions, "C")
        and (array.mutable or not writable)
    ):
        raise numba.TypingError(f"{name} must be {_wanted(dimensions, writable)}, got {array}")


@overload(update, jit_options={"forceinline": True})
def _update_compiled(state, gradient, factor=1.0):  # type: ignore[no-untyped-def]
    if getattr(state, "instance_class", None) is not State:
        raise numba.TypingError(f"state must come from kernels.init, got {state}")
    for array, (name, layout) in zip(state, _STATE_LAYOUT.items(), strict=True):
        _check_type(f"state.{name}", array, *layout)
    _check_type("gradient", gradient, 1)

    def call(state, gradient, factor=1.0):  # type: ignore[no-untyped-def]
        _check_settings_length(state)
        settings, clock, x, slots = state
        _check_shapes(state, len(gradient), c_slots(settings.ctypes.data))
        c_update(
            settings.ctypes.data,
            clock.ctypes.data,
            x.ctypes.data,
            slots.ctypes.data,
            0,
            gradient.ctypes.data,
            len(x),
            factor,
        )

    return call


# These two do enough work a call to go through Python, which brings threads and Ctrl-C with it.
@overload(advance)
def _advance_compiled(state, curvature, steps):  # type: ignore[no-untyped-def]
    def call(state, curvature, steps):  # type: ignore[no-untyped-def]
        with numba.objmode(losses="float64[::1]"):
            losses = advance(state, curvature, steps)
        return losses

    return call


_FOUR_ARRAYS = types.UniTuple(types.int64[::1], 4)


@overload(run_batch)
def _run_batch_compiled(settings, curvature, x0, q, max_steps):  # type: ignore[no-untyped-def]
    def call(settings, curvature, x0, q, max_steps):  # type: ignore[no-untyped-def]
        with numba.objmode(found=_FOUR_ARRAYS):
            found = run_batch(settings, curvature, x0, q, max_steps)
        return found

    return call
