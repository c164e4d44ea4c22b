"""One benchmark: the answer is checked, then fastequiv and its peers take turns on the clock."""

import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from numpy.typing import ArrayLike

from bench.tools.arithmetic import Arithmetic
from bench.tools.memory import Memory

_SECONDS_A_TURN = 0.08


@dataclass(frozen=True)
class Peer:
    """Another way to do the same work.

    `prepare` runs off the clock before each timing. It imports, compiles and allocates, and returns
    the function to time, whose result is compared with `expected`.
    """

    name: str  # heads its column, so rows of one group should share it
    prepare: Callable[[], Callable[[], ArrayLike]]
    target: float | None = None  # the least ratio of its time to fastequiv's
    fraction: float = 1.0  # of the work, if it does only a sample; its time is scaled up
    expected: ArrayLike | None = None  # by default, fastequiv's
    tolerance: float | None = None  # likewise


def checked_error(who: str, answer: ArrayLike, expected: ArrayLike, tolerance: float) -> float:
    """The largest relative error, which is absolute where 0 is expected."""
    found, wanted = np.asarray(answer, np.longdouble), np.asarray(expected, np.longdouble)
    if found.shape != wanted.shape:
        pytest.fail(f"{who} gave an answer of shape {found.shape}, not {wanted.shape}")
    error = float(np.max(np.abs(found - wanted) / np.where(wanted == 0, 1, np.abs(wanted))))
    if not error <= tolerance:
        pytest.fail(f"{who} is wrong by {error:.3g}, above the tolerance of {tolerance:g}")
    return error


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = run()
    return time.perf_counter() - began, result


class Measure:
    """The `measure` fixture. It leaves its row in the benchmark's `extra_info`."""

    def __init__(self, benchmark: Any, with_peers: bool, worker: Any = None) -> None:
        self.benchmark, self.row = benchmark, benchmark.extra_info
        self.with_peers, self.worker = with_peers, worker
        self.missing: set[str] = set()

    def __call__(
        self,
        title: str,
        run: Callable[[], Any],
        *,
        expected: ArrayLike,
        tolerance: float = 0.0,
        answer: Callable[[Any], ArrayLike] = lambda result: result,
        peers: Sequence[Peer] = (),
        work: float | None = None,
        arithmetic: Arithmetic | None = None,
        within: float | None = None,
        memory: Memory | None = None,
    ) -> Any:
        """Times `run`, which must do the same work at every call, and returns its result.

        `answer(result)` must match `expected`, from an independent method, to a relative
        `tolerance`. `work` counts coordinate-steps, and `arithmetic` what each must cost. `within`
        is a target in seconds. A missed target shows in the table and fails nothing; a wrong answer
        or too much `memory` fails the benchmark.
        """
        seconds, result = timed(run)  # compiles, and warms the caches
        error = checked_error("fastequiv", answer(result), expected, tolerance)
        self.row.update(title=title, error=error, work=work, within=within, peers={})
        if self.worker:  # `python -m bench compare` holds the clock
            self.benchmark(self.worker.serve, run)
            return result
        if memory:
            self.row["memory"] = memory.checked(run)

        def run_peers() -> None:
            for peer in peers if self.with_peers else ():
                self._run_peer(peer, expected, tolerance)

        if self.benchmark.disabled:
            self.benchmark(lambda: None)  # or it warns of an unused fixture
            run_peers()
        else:
            self._take_turns(run, seconds, run_peers)
            if arithmetic and work and self.with_peers:
                self.row["share"] = work * arithmetic.least_seconds() / self.row["seconds"]
        if self.missing:
            pytest.skip(f"{', '.join(sorted(self.missing))} missing: install the extra `peers`")
        return result

    def _take_turns(
        self, run: Callable[[], Any], seconds: float, run_peers: Callable[[], None]
    ) -> None:
        """The machine's speed drifts, so the peers run between fastequiv's rounds."""
        if seconds < 2:  # the first call may have compiled
            seconds, _ = timed(run)
        calls, rounds = min(math.ceil(_SECONDS_A_TURN / seconds), 200), itertools.count()

        def before_round() -> None:
            if next(rounds) % calls == 0:
                run_peers()

        turns = 3 if seconds < 1 else 2 if seconds < 5 else 1
        self.benchmark.pedantic(run, setup=before_round, rounds=turns * calls)
        self.row["seconds"] = self.benchmark.stats.stats.min

    def _run_peer(self, peer: Peer, expected: ArrayLike, tolerance: float) -> None:
        try:
            run = peer.prepare()
        except ModuleNotFoundError as error:
            self.missing.add(str(error.name))
            return
        seconds, result = timed(run)
        error = checked_error(
            peer.name,
            result,
            expected if peer.expected is None else peer.expected,
            tolerance if peer.tolerance is None else peer.tolerance,
        )
        best = self.row["peers"].get(peer.name, {}).get("seconds", math.inf)
        self.row["peers"][peer.name] = {
            "seconds": min(best, seconds / peer.fraction),
            "scaled": peer.fraction != 1,
            "error": error,
            "target": peer.target,
        }
