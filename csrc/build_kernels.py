"""Builds the cffi module, with kernels.c compiled once for each instruction set."""

import platform
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cffi import FFI
from setuptools import Extension
from setuptools.command.build_ext import build_ext

# Implicit fusing would let one rule round differently in two kernels.
FLAGS = [
    "-std=gnu11",
    "-O2",
    "-g0",
    "-Wall",
    "-Wextra",
    "-fvisibility=hidden",
    "-ffp-contract=off",
    "-fno-math-errno",
]
INSTRUCTION_SETS: dict[str, list[str]] = {"baseline": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma"]
    INSTRUCTION_SETS["avx512"] = ["-mavx512f", "-mavx512dq", "-mfma"]


class BuildKernels(build_ext):
    def build_extension(self, ext: Extension) -> None:
        with ThreadPoolExecutor() as pool:
            ext.extra_objects = list(pool.map(self.compile_kernels, INSTRUCTION_SETS))
        ext.sources = [*ext.sources, self.write_binding(ext.name)]
        ext.extra_compile_args = FLAGS
        self.force = True
        super().build_extension(ext)

    def compile_kernels(self, instruction_set: str) -> str:
        objects: list[str] = self.compiler.compile(
            ["csrc/simd/kernels.c"],
            include_dirs=["csrc"],
            output_dir=str(Path(self.build_temp, instruction_set)),
            macros=[("INSTRUCTION_SET", instruction_set)],
            extra_postargs=FLAGS + INSTRUCTION_SETS[instruction_set],
        )
        return objects[0]

    def write_binding(self, module: str) -> str:
        declarations = Path(self.build_temp, "api.i")
        declarations.unlink(missing_ok=True)  # or one from an earlier build might be kept
        self.compiler.preprocess("csrc/api.h", str(declarations), extra_postargs=["-P"])
        ffi = FFI()
        ffi.cdef(declarations.read_text())
        ffi.cdef('extern "Python" int poll_python(int64_t);')
        ffi.set_source(module, '#include <stdint.h>\n#include "api.h"')
        path = str(Path(self.build_temp, "binding.c"))
        ffi.emit_c_code(path)
        return path
