"""Compiles kernels with a disk cache that cannot go stale, and says when it is compiling."""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numba
from numba.core import event

from fastequiv.checks import InputError

_labels: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


@cache
def _sources_digest() -> bytes:
    """Numba notices edits to a kernel's own file only, not to what the kernel calls."""
    package = Path(__file__).parents[2]
    stamps = [(str(path.relative_to(package)), path.read_bytes()) for path in package.rglob("*.py")]
    users = [stamp for stamp in sorted(stamps) if b"numba" in stamp[1] or b".jit" in stamp[1]]
    return hashlib.sha256(repr(users).encode()).digest()


def require_compiler(*_: Any) -> None:
    """Kernels call C by symbol, so they cannot run as plain Python."""
    if numba.config.DISABLE_JIT:
        raise InputError(
            "NUMBA_DISABLE_JIT is set, but rules, noise, ema and the sphere's simulator need "
            "Numba's compiler; unset it. To debug a rule, call its .function with numbers"
        )


def inlined(function: Callable[..., Any], **options: Any) -> Any:
    """A helper for kernels. NumPy's rules for division let loops vectorise."""
    return numba.njit(function, error_model="numpy", forceinline=True, **options)


def _name_cache(function: Callable[..., Any], identity: str) -> None:
    digest = hashlib.sha256(_sources_digest() + identity.encode()).hexdigest()[:20]
    function.__qualname__ = f"{function.__name__}_{digest}"


def callback(function: Callable[..., Any], signature: Any, identity: str) -> Any:
    """A function that C calls, at its `address`."""
    _name_cache(function, identity)
    try:
        return numba.cfunc(signature, cache=True, error_model="numpy")(function)
    except RuntimeError:  # nowhere to write
        return numba.cfunc(signature, error_model="numpy")(function)


def kernel(label: str, identity: str = "") -> Callable[[Callable[..., Any]], Any]:
    """A function that Python calls. `identity` must cover any user's code among its globals,
    which the cache cannot see."""

    def compile_lazily(function: Callable[..., Any]) -> Any:
        if numba.config.DISABLE_JIT:
            return require_compiler  # refuses the call, and not the import
        _name_cache(function, identity)
        compiled = numba.njit(function, nogil=True, error_model="numpy")
        with suppress(RuntimeError):  # nowhere to write: compile in each process instead
            compiled.enable_caching()
        _labels[compiled] = label
        return compiled

    return compile_lazily


class _Announcer(event.Listener):  # type: ignore[misc]
    def on_start(self, started: Any) -> None:
        if label := _labels.pop(started.data["dispatcher"], None):
            print(f"fastequiv: compiling {label}...", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
