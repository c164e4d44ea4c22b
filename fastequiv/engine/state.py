"""A built-in optimizer in mid-run, and the form in which it is stored."""

from typing import Any, NamedTuple, Self

import numpy as np

from fastequiv.checks import Floats, InputError
from fastequiv.engine.native import (
    COUNTER_COUNT,
    SETTING_NAMES,
    UNKNOWN_VARIANT,
    doubles,
    lib,
    records,
    settings_of,
)
from fastequiv.optimizers import Optimizer

FORMAT = 2
_SHAPES_IN_FORMAT_1 = ((15,), (3,))  # of settings and clock; it has no other mark of its version


class _Arrays(NamedTuple):
    settings: Floats
    clock: Floats
    x: Floats
    slots: Floats


class State(_Arrays):
    """A built-in optimizer in mid-run. The kernels update these float64 arrays in place. It can be
    pickled, and a pickle from an earlier version of fastequiv carries on with the same bits.

    Attributes:
        settings: The optimizer's arguments, as a row of `kernels.pack`.
        clock: The number of steps taken, then what the rule carries from step to step.
        x: The weights.
        slots: The optimizer's buffers, a row each.
    """

    __slots__ = ()

    def __new__(cls, settings: Floats, clock: Floats, x: Floats, slots: Floats) -> Self:
        # A pickle in format 1 calls this. What was added since comes last, and is 0 for its rules.
        if (np.shape(settings), np.shape(clock)) == _SHAPES_IN_FORMAT_1:
            settings = np.pad(settings, (0, len(SETTING_NAMES) - len(settings)))
            clock = np.pad(clock, (0, COUNTER_COUNT - len(clock)))
        return super().__new__(cls, settings, clock, x, slots)

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_state, (FORMAT, *self)


def restore_state(version: int, *arrays: Floats) -> State:
    """Pickles call this by name."""
    if version != FORMAT:
        raise InputError(
            f"this kernels.State was stored in format {version}, and this version of fastequiv "
            f"reads formats 1 to {FORMAT}: upgrade fastequiv to load it"
        )
    return State(*arrays)


def start_state(optimizer: Optimizer, x: Floats) -> State:
    """Takes `x` over, without a copy."""
    settings = settings_of(optimizer).view(np.float64)
    slots = lib.fe_slots(records("fe_settings", settings))
    if slots < 0:
        raise InputError(f"{UNKNOWN_VARIANT}: {optimizer}")
    return State(settings, np.zeros(COUNTER_COUNT), x, np.zeros((slots, len(x))))


def state_pointers(state: State) -> tuple[Any, ...]:
    """The first fields of an `fe_state`."""
    settings, counters = records("fe_settings", state.settings), records("fe_counters", state.clock)
    return settings, counters, doubles(state.x), doubles(state.slots)
