"""One run in progress, stepped in C on all cores."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np

from fastequiv import threads
from fastequiv.checks import Floats
from fastequiv.engine.native import check_outcome, doubles, ffi, lib, records
from fastequiv.engine.problem_batch import ProblemBatch
from fastequiv.engine.state import State, state_pointers  # pickles in format 1 find State here

_BLOCK = 64  # a multiple of every instruction set's block
_TASK_WORK = 1 << 25  # coordinate-steps between looks at Ctrl-C
_WORTH_A_THREAD = 1 << 20


class Run(Protocol):
    def advance(self, factors: Floats | None, steps: int) -> Floats:
        """Takes `steps` steps, at these factors on the rate, and returns a row for each:
        the loss, each replica's loss, or under a constant gradient each coordinate."""


class LossRun(Run, Protocol):
    """A run on a problem. One that is started with `extremes`, an array of two rows, keeps there
    about the least and the greatest value that each of its `errors` takes."""

    def errors(self) -> Floats:
        """What the loss is measured at, less the optimum. Under noise it has a column for each
        replica, or is the root of an exact mean square."""


class Parts:
    """A split of the coordinates that depends on their number alone, so that neither does the
    order in which their losses are added."""

    def __init__(self, size: int) -> None:
        self.length = min(max(size // 64 // _BLOCK, 8), 1024) * _BLOCK
        self.bounds = list(pairwise([*range(0, size, self.length), size]))
        self.size = size

    def longest_round(self) -> int:
        """The most steps to take at once: enough to hide memory traffic and thread wake-ups."""
        return min(max(4 * _TASK_WORK // self.size, 256), 1 << 15)

    def total_loss(
        self, advance: Callable[[int, int, Floats], None], steps: int, *replicas: int
    ) -> Floats:
        """Has `advance(begin, end, losses)` step each part, and adds up the losses."""
        count = len(self.bounds)
        losses = np.zeros((count, steps, *replicas))
        group = count
        if self.size * steps > _WORTH_A_THREAD:
            share = -(-count // (4 * threads.get_threads()))
            group = max(1, min(share, _TASK_WORK // (self.length * steps)))

        def work(first: int) -> None:
            for part in range(first, min(first + group, count)):
                advance(*self.bounds[part], losses[part])

        threads.parallel_map(work, range(0, count, group))
        if count == 1:
            return losses[0]  # type: ignore[no-any-return]
        with np.errstate(over="ignore"):
            return losses.sum(axis=0)  # type: ignore[no-any-return]


@dataclass
class BuiltInRun:
    problems: ProblemBatch
    state: State  # its x is measured from the optimum
    rounding: int = lib.FE_PLAIN
    extremes: Floats | None = None
    is_calm: bool = False  # set it before the first step, and it stays set while that is so

    def errors(self) -> Floats:
        return self.state.x

    def advance(self, factors: Floats | None, steps: int) -> Floats:
        settings, _, x, slots = state_pointers(self.state)
        rates, before = doubles(factors), self.state.clock.copy()
        extremes = doubles(self.extremes)

        def advance_part(begin: int, end: int, losses: Floats) -> None:
            # Every part counts the same steps, and the first does so for the whole run.
            counters = records("fe_counters", self.state.clock if begin == 0 else before.copy())
            fields = settings, counters, x, slots, self.rounding, extremes, self.is_calm
            state, problem = ffi.new("fe_state *", fields), self.problems.pointer
            check_outcome(lib.fe_advance(state, problem, begin, end, rates, steps, doubles(losses)))
            if not state.is_calm:
                self.is_calm = False

        return Parts(self.problems.size).total_loss(advance_part, steps)

    def remainder(self) -> ProblemBatch:
        """For SGD, the problem as it now stands."""
        problems, x = self.problems, self.state.x[None]
        buffer = self.state.slots if len(self.state.slots) else np.zeros_like(x)
        return ProblemBatch(
            problems.curvature,
            x,
            problems.initial_loss,
            problems.optimum,
            problems.multiplicity,
            buffer=buffer,
        )


@dataclass(frozen=True)
class BuiltInDrift:
    gradient: Floats
    state: State

    def advance(self, factors: Floats | None, steps: int) -> Floats:
        trace = np.empty((steps, len(self.gradient)))
        pointers = state_pointers(self.state)
        state, gradient = ffi.new("fe_state *", pointers), doubles(self.gradient)
        rates = doubles(factors)
        check_outcome(lib.fe_drift(state, gradient, len(gradient), rates, steps, doubles(trace)))
        return trace
