"""Prepares a user's Python function for Numba, and fingerprints all that it depends on."""

import hashlib
import re
import sys
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from fastequiv.checks import InputError
from fastequiv.engine.jit.compiler import inlined, require_compiler

_KNOWN_TO_NUMBA = {"numpy", "numba", "scipy", *sys.stdlib_module_names}


class CompileError(InputError):
    """A user's function that Numba cannot compile."""


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_library(value: Any) -> bool:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return str(name).partition(".")[0] in _KNOWN_TO_NUMBA


def fingerprint(function: Any) -> str:
    """Changes with the code, and with any constant or helper that Numba would freeze into it."""
    digest, seen = hashlib.sha256(), set()

    def add(value: Any, names: list[str]) -> None:
        value = getattr(value, "py_func", value)
        parts: list[Any] = []
        if isinstance(value, ModuleType | FunctionType) and not _is_library(value):
            if (key := (id(value), *names * isinstance(value, ModuleType))) in seen:
                return
            seen.add(key)
            if isinstance(value, FunctionType):
                names = list(_names(value.__code__))
                cells = [cell.cell_contents for cell in value.__closure__ or ()]
                parts = [value.__code__, value.__defaults__, *cells]
            scope = value.__globals__ if isinstance(value, FunctionType) else vars(value)
            parts += [(name, scope[name]) for name in names if name in scope]
        elif isinstance(value, CodeType):
            shape = value.co_argcount, value.co_varnames, value.co_names
            parts = [value.co_code, shape, value.co_consts]
        elif isinstance(value, tuple | list):
            parts = [len(value), getattr(value, "_fields", None), *value]
        elif isinstance(value, np.ndarray):
            parts = [value.dtype, value.shape, value.tobytes()]
        elif callable(value) and _is_library(value):
            parts = [value.__module__, getattr(value, "__name__", None) or repr(value)]
        else:
            digest.update(re.sub(r" at 0x[0-9a-f]+", "", f"{value!r};").encode())
        for part in parts:
            add(part, names)

    add(function, [])
    return digest.hexdigest()


def jitted(function: Any, _done: dict[Any, Any] | None = None, **options: Any) -> Any:
    """A compiled copy that takes keyword-only parameters by position. The Python functions that
    it calls are compiled too, with the same `options` for Numba."""
    require_compiler()
    function = getattr(function, "py_func", function)
    done = {} if _done is None else _done
    if function in done:
        return done[function]
    names = set(_names(function.__code__))

    def prepared(value: Any, within: tuple[ModuleType, ...] = ()) -> Any:
        inner = getattr(value, "py_func", value)
        if isinstance(inner, FunctionType) and not _is_library(inner):
            return jitted(inner, done, **options)
        if isinstance(value, ModuleType) and not _is_library(value) and value not in within:
            module, members = ModuleType(value.__name__), vars(value)
            used = {
                name: prepared(members[name], (*within, value)) for name in names & set(members)
            }
            vars(module).update(members | used)
            return module
        return value

    # Loading from the cache imports the function's module, which a user's file may not allow.
    code, scope = function.__code__, function.__globals__ | {"__name__": __name__}
    if _done is None:
        positional = code.co_argcount + code.co_kwonlyargcount
        code = code.replace(co_argcount=positional, co_kwonlyargcount=0)
    cells = tuple(CellType() for _ in code.co_freevars)
    copy = FunctionType(code, scope, function.__name__, function.__defaults__, cells)
    done[function] = inlined(copy, **options)
    scope.update({name: prepared(scope[name]) for name in names if name in scope})
    for cell, original in zip(cells, function.__closure__ or (), strict=True):
        cell.cell_contents = prepared(original.cell_contents)
    return done[function]


def result_type(compiled: Any, *argument_types: Any) -> Any:
    """Compiles a `jitted` function, and turns Numba's long report into a line and a place."""
    try:
        compiled.compile(argument_types)
    except (NumbaError, UnsupportedBytecodeError) as error:
        raise CompileError(_short_report(compiled.py_func, str(error))) from None
    return compiled.overloads[argument_types].signature.return_type


def place_of(function: Any, line: int | None = None, path: str | None = None) -> str:
    import linecache

    path, line = path or function.__code__.co_filename, line or function.__code__.co_firstlineno
    return f'  File "{path}", line {line}\n    {linecache.getline(path, line).strip()}'.rstrip()


def _short_report(function: Any, report: str) -> str:
    report = re.sub(r"\x1b\[[0-9;]*m", "", report)
    lines = [line.strip() for line in report.splitlines()]
    reasons = [line for line in lines if line and not line.startswith("Failed in")]
    reason = reasons[0].removesuffix(" found for signature:")
    places = re.findall(r'File "([^"]+)", line (\d+)', report)
    own = [(int(line), path) for path, line in places if not path.startswith(numba.__path__[0])]
    where = place_of(function, *own[0]) if own else place_of(function)
    return f"{function.__name__} does not compile: {reason[:200]}\n{where}"
