"""The C kernels' types as NumPy sees them, and the calls that let Ctrl-C through."""

import itertools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastequiv import checks, threads
from fastequiv.checks import Floats, InputError
from fastequiv.counts import FOREVER
from fastequiv.optimizers import Optimizer

try:
    from fastequiv._c import ffi, lib
except ModuleNotFoundError as error:
    raise ImportError(
        "fastequiv's C kernels are not built: run `pip install -e .` in its folder"
    ) from error

__all__ = ["ffi", "lib"]

Records = NDArray[np.void]


def _dtype(struct: Any) -> np.dtype[Any]:
    if struct.kind == "struct":
        return np.dtype([(name, _dtype(field.type)) for name, field in struct.fields])
    if struct.kind == "array":
        return np.dtype((_dtype(struct.item), struct.length))
    return np.dtype({"double": np.float64, "int64_t": np.int64}[struct.cname])


class RuleFailure(Exception):
    """A user's rule raised an exception inside a kernel."""


SETTINGS, QUESTION, CROSSINGS, TAIL_BOUNDS, WALKER, GOAL = (
    _dtype(ffi.typeof(f"fe_{name}"))
    for name in ("settings", "question", "crossings", "tail_bounds", "walker", "goal")
)
SETTING_NAMES: tuple[str, ...] = SETTINGS.names or ()
COUNTER_COUNT: int = ffi.sizeof("fe_counters") // ffi.sizeof("double")
UNKNOWN_VARIANT = "no kernel was compiled for this combination of a rule and its options"
_NO_CROSSINGS = np.frombuffer(ffi.buffer(ffi.new("fe_crossings *", lib.fe_no_crossings)), CROSSINGS)


def _listed(name_at: Callable[[int], Any]) -> tuple[str, ...]:
    names = itertools.takewhile(bool, map(name_at, itertools.count()))
    return tuple(ffi.string(name).decode() for name in names)


RULES = _listed(lib.fe_rule_name)
INSTRUCTION_SETS = _listed(lib.fe_instruction_set)


def get_instruction_set() -> str:
    """The instruction set that the kernels use: by default the best that the processor has.

    Returns:
        "avx512", "avx2" or "baseline".
    """
    return str(ffi.string(lib.fe_active_instruction_set()).decode())


def set_instruction_set(name: str) -> None:
    """Makes the whole process use an instruction set.

    Args:
        name: "avx512", "avx2" or "baseline".

    Raises:
        ValueError: If the processor does not have it.
    """
    checks.choice("instruction set", name, INSTRUCTION_SETS)
    lib.fe_use_instruction_set(INSTRUCTION_SETS.index(name))


def settings_of(optimizer: Optimizer) -> Records:
    """A built-in optimizer as one `fe_settings`."""
    values = [getattr(optimizer, name, 0.0) for name in SETTING_NAMES[1:]]
    return np.array([RULES.index(optimizer.rule), *values], np.float64).view(SETTINGS)


def no_crossings(count: int) -> Records:
    return _NO_CROSSINGS.repeat(count)


def doubles(array: Floats | None) -> Any:
    return ffi.NULL if array is None else ffi.from_buffer("double[]", array)


def records(kind: str, array: NDArray[Any]) -> Any:
    return ffi.from_buffer(f"{kind}[]", array)


_call = threading.local()


def _keep_error(kind: object, error: BaseException, traceback: object) -> None:
    _call.error = error


@ffi.def_extern(error=0, onerror=_keep_error)  # type: ignore[untyped-decorator]
def poll_python(step: int) -> int:
    """Entering Python at all runs its signal handlers."""
    threads.checkpoint(step, _call.horizon)
    return 1


def call_polled(kernel: Any, *arguments: Any, horizon: int = FOREVER) -> None:
    """Calls a kernel whose last argument is an `fe_poll`, and raises whatever stopped it."""
    _call.horizon = None if horizon == FOREVER else horizon
    outcome = kernel(*arguments, lib.poll_python)
    if outcome == lib.FE_INTERRUPTED:
        raise _call.__dict__.pop("error")
    check_outcome(outcome)


def check_outcome(outcome: int) -> None:
    if outcome == lib.FE_UNKNOWN_VARIANT:
        raise InputError(UNKNOWN_VARIANT)
    if outcome == lib.FE_RULE_FAILED:
        raise RuleFailure
    if outcome == lib.FE_OUT_OF_MEMORY:
        raise MemoryError("the kernel's working arrays would take too much memory")
