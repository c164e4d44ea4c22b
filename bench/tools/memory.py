"""Peak memory, in a fresh process: an old one would reuse what it freed, and show too little."""

import multiprocessing
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

# getrusage will not do: a child starts with its parent's peak.
_STATUS = Path("/proc/self/status")


@dataclass(frozen=True)
class Memory:
    """A limit on what one call adds to the resident set. The call must be picklable."""

    limit: float  # bytes, for each coordinate if they are given
    coordinates: int | None = None

    def checked(self, run: Callable[[], Any]) -> dict[str, Any] | None:
        if not _STATUS.exists():
            return None
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            used = pool.submit(_growth, run).result() / (self.coordinates or 1)
        if used >= self.limit:
            pytest.fail(f"peak memory is {used:,.0f} bytes, and the limit {self.limit:,.0f}")
        return {"bytes": used, "limit": self.limit, "each": self.coordinates is not None}


def _growth(run: Callable[[], Any]) -> int:
    before = _resident("VmRSS")
    run()
    return _resident("VmHWM") - before


def _resident(field: str) -> int:
    [kilobytes] = re.findall(rf"{field}:\s*(\d+)", _STATUS.read_text())
    return 1024 * int(kilobytes)
