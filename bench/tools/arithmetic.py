"""The processor's arithmetic limit, measured by the loops of arithmetic.c."""

import ctypes
import os
import platform
import shlex
import subprocess
import tempfile
import timeit
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import fastequiv as fe

_ROUNDS = 10**6


@dataclass(frozen=True)
class Arithmetic:
    """What one coordinate-step needs. Lone additions are free: they can have units of their own."""

    multiply_adds: int  # lone multiplications included
    divisions: int = 0

    def least_seconds(self) -> float:
        """The two kinds run side by side, so the busier unit sets the limit."""
        return max(count / peak_rates()[kind] for kind, count in vars(self).items())


@cache
def peak_rates() -> dict[str, float]:
    """Operations a second, on all of fastequiv's threads at once."""
    native = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
    with tempfile.TemporaryDirectory() as folder:
        built, source = Path(folder, "arithmetic.so"), Path(__file__).with_suffix(".c")
        flags = "-O2", native, "-ffp-contract=fast", "-shared", "-fPIC"
        compiler = shlex.split(os.environ.get("CC", "cc"))
        subprocess.run([*compiler, *flags, source, "-o", built], check=True)
        library = ctypes.CDLL(str(built))
    return {kind: _rate(library[kind]) for kind in ("multiply_adds", "divisions")}


def _rate(loop) -> float:
    loop.argtypes, loop.restype = [ctypes.c_long], ctypes.c_long
    shares = [_ROUNDS] * fe.get_threads()
    with ThreadPoolExecutor(len(shares)) as pool:
        seconds = min(timeit.repeat(lambda: list(pool.map(loop, shares)), number=1, repeat=30))
    return loop(1) * sum(shares) / seconds
