"""The C functions that compiled code may call. Arrays go in as `array.ctypes.data`, unchecked.

Numba cannot cache code that holds a cffi pointer, but it can cache a call to a named symbol. The
symbols are registered here, on import, before any such code can be loaded.
"""

from typing import Any

from llvmlite.binding import add_symbol
from numba import types

from fastequiv.engine.native import ffi, lib

_address = types.uintp


def _external(name: str, signature: Any) -> Any:
    add_symbol(name, int(ffi.cast("uintptr_t", ffi.addressof(lib, name))))
    return types.ExternalFunction(name, signature)


c_slots = _external("fe_slots", types.intc(_address))
c_update = _external("fe_update", types.intc(*[_address] * 6, types.int64, types.float64))
c_jostle = _external("fe_jostle", types.void(_address, _address, types.int64, types.int64))
c_normals = _external("fe_normals", types.void(types.uint64, types.uint64, _address, types.int64))
flush_subnormals = _external("fe_flush_subnormals", types.uint64())
restore_mode = _external("fe_restore_mode", types.void(types.uint64))
