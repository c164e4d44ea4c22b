"""Turns one optimizer's step count into another's by matching their clocks."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from fastequiv.checks import Floats, InputError, Integers
from fastequiv.clocks.catalogue import Clock, Coordinates, startup_clock, steady_clock
from fastequiv.clocks.geometric import Geometric, Race
from fastequiv.clocks.search import Steps
from fastequiv.optimizers import SGD, Optimizer
from fastequiv.problem import Quadratic

_EXACT_WORK = 10**9  # coordinate-steps

CLOCKS: dict[str, Callable[[Optimizer, Coordinates], Clock | None]] = {
    "steady": steady_clock,
    "startup": startup_clock,
}


class Converter:
    """Conversions on one problem, or at one gradient size, or on neither."""

    def __init__(self, problem: Quadratic | None = None, grad: float | None = None) -> None:
        self.problem, self.grad = problem, grad

    @cached_property
    def _excited(self) -> tuple[Coordinates, Floats]:
        """The coordinates that hold some loss, and their shares."""
        if self.problem is None:
            return Coordinates(None if self.grad is None else np.array([self.grad])), np.ones(1)
        shares, sizes = self.problem.shares, np.abs(self.problem.gradient)
        kept = np.flatnonzero(shares)
        order = kept[np.argsort(sizes[kept])]
        return Coordinates(sizes[order], self.problem.curvature[order]), shares[order]

    def clock(self, optimizer: Optimizer, method: str, rough: bool = False) -> Clock | None:
        if isinstance(optimizer, SGD) and not optimizer.preconditioner:
            return CLOCKS[method](optimizer, Coordinates())
        return CLOCKS[method](optimizer, replace(self._excited[0], rough=rough))

    def convert(
        self, t0: int, reference: Optimizer, optimizer: Optimizer, method: str
    ) -> Steps | None:
        """The least t at which `optimizer` has come as far as `reference` has at t0.

        Where a clock must be stepped for every coordinate, an estimate comes first. It stands if
        it says "never", or if the exact clock would take more than a few seconds.
        """
        ours, theirs = (self.clock(one, method, rough=True) for one in (optimizer, reference))
        if ours is None or theirs is None:
            return None
        steps = self._match(t0, theirs, ours)
        stepped = max(t0 if theirs.rough else 0, steps if ours.rough else 0)
        if self.problem is None or not 0 < stepped * self.problem.size <= _EXACT_WORK:
            return steps
        ours, theirs = (self.clock(one, method) for one in (optimizer, reference))
        assert ours is not None and theirs is not None  # noqa: PT018
        return self._match(t0, theirs, ours)

    def _match(self, t0: int, theirs: Clock, ours: Clock) -> Steps:
        alike = ours.spread is theirs.spread or (ours.factor and ours.factor == theirs.factor)
        if alike and isinstance(ours.core, Geometric) and isinstance(theirs.core, Geometric):
            return Race(theirs.core, ours.core).steps_to_match(t0)
        goal = theirs.at(t0)
        uniform = len(goal) == 1 and len(ours.at(0)) == 1
        slack = max(ours.core.slack, theirs.core.slack, 1e-15 if uniform else 1e-14)
        if not np.isfinite(goal).all():
            raise InputError(f"the reference's clock overflows before step {t0:,}")
        progress = (lambda time: float(time[0])) if uniform else self._progress
        target = progress(goal - slack * np.abs(goal))
        return ours.core.first(lambda time: progress(ours.spread(time)) - target)

    def uniform_times(self, optimizer: Optimizer, steps: Integers) -> Floats:
        """For rising steps, the one U for all coordinates that predicts what the clock does."""
        clock = self.clock(optimizer, "startup", rough=True)
        assert clock is not None
        if len(clock.at(0)) == 1:
            return np.array([clock.at(step)[0] for step in steps.tolist()])
        # This is for drawing, so a hundred or so values on each side are enough to interpolate.
        knots = [*steps[:: len(steps) // 100 + 1].tolist(), int(steps[-1])]
        progress, low, high = [], np.inf, 1e-300
        for step in knots:
            times = clock.at(step)
            progress.append(self._progress(times))
            low, high = min(low, max(times.min(), 1e-300)), max(high, times.max())
        grid = np.geomspace(min(low, high), high, 200)
        found = np.interp(progress, [self._progress(np.array([time])) for time in grid], grid)
        return np.interp(steps, knots, found)

    @cached_property
    def _log_shares(self) -> Floats:
        return np.log(self._excited[1])

    def _progress(self, time: Floats) -> float:
        """`−log Σ share·exp(−2·curvature·U)`, which keeps its digits both early and late."""
        where, shares = self._excited
        assert where.curvature is not None
        with np.errstate(over="ignore", invalid="ignore"):
            exponents = -2 * where.curvature * time
            logs = exponents + self._log_shares
            top = logs.max()
            if not np.isfinite(top):
                return -float(top)
            logs -= top
            # Terms this far down add nothing, and underflow is slow.
            late = -float(top + np.log(np.exp(np.maximum(logs, -700, out=logs)).sum()))
            if abs(late) > 0.01:
                return late
            return -float(np.log1p((shares * np.expm1(exponents)).sum()))
