"""Turns one optimizer's step count into another's by matching their clocks."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cached_property

import numpy as np

from fastequiv.checks import Floats, Integers
from fastequiv.counts import NEVER, Steps
from fastequiv.engine import check_coordinates
from fastequiv.optimizers import Optimizer
from fastequiv.predictors.clocks.catalogue import Clock, Coordinates, clock_of
from fastequiv.predictors.clocks.dense_loss import DenseLoss
from fastequiv.predictors.clocks.geometric import ExactMatch, Geometric
from fastequiv.predictors.clocks.loss import PredictedLoss
from fastequiv.predictors.clocks.reaching import Gap, Undecided
from fastequiv.predictors.clocks.stepped import Stepped
from fastequiv.predictors.clocks.summed import Summed
from fastequiv.problems import Quadratic

_TIE = Fraction(1, 10**15)  # the allowance for rounding in what was stepped before an exact tail
_SKETCHED_SIZES = 256
_FAINTEST = 1e-10  # of a dense gradient's largest entry; any less could be its rounding
_DOUBT = 100  # a crossing's margin must be this many times its distance from the twin's


class Converter:
    """Conversions on one problem, or at one gradient size, or on neither."""

    def __init__(
        self, problem: Quadratic | None = None, grad: float | None = None, norm: float | None = None
    ) -> None:
        self.problem, self.grad, self.norm = problem, grad, norm

    @cached_property
    def _excited(self) -> tuple[Coordinates, Floats]:
        """The coordinates that hold some loss, and their shares."""
        if self.problem is None:
            size = None if self.grad is None else np.array([self.grad])
            return Coordinates(size, norm=self.norm), np.ones(1)
        problem = self.problem
        shares, gradient = problem.shares, problem.gradient
        [kept], sizes = (shares > 0).nonzero(), np.abs(gradient)
        order = kept[np.argsort(sizes[kept])]
        weighted = sizes if problem.multiplicity is None else sizes * problem.multiplicity
        norm = math.sqrt((weighted * sizes).sum())
        where = Coordinates(sizes[order], problem.curvature[order], norm, gradient, order)
        return where, shares[order]

    @cached_property
    def _dense(self) -> tuple[Coordinates, DenseLoss]:
        """A dense problem's own coordinates, all of which move in time."""
        assert self.problem
        assert self.problem.dense
        gradient = self.problem.dense.gradient
        sizes = np.maximum(np.abs(gradient), _FAINTEST * np.abs(gradient).max())
        order, norm = np.argsort(sizes), self._excited[0].norm
        where = Coordinates(sizes[order], None, norm, np.copysign(sizes, gradient), order)
        return where, DenseLoss(self.problem, self.problem.dense)

    def clock(self, optimizer: Optimizer, steady: bool) -> Clock | None:
        if self.problem and optimizer.takes_vectors:
            check_coordinates(self.problem, optimizer)
        if optimizer.ignores_basis or not (self.problem and self.problem.dense):
            return clock_of(optimizer, lambda: self._excited[0], steady)
        clock = clock_of(optimizer, lambda: self._dense[0], steady)
        twin = clock and clock.twin and clock.twin._replace(is_dense=True)
        return clock and clock._replace(is_dense=True, twin=twin)

    def convert(
        self, t0: int, reference: Optimizer, optimizer: Optimizer, steady: bool = False
    ) -> Steps | None:
        """The least t at which `optimizer` has come as far as `reference` has at t0, or None if
        that cannot be told."""
        try:
            ours, theirs = (self.clock(one, steady) for one in (optimizer, reference))
            if ours is None or theirs is None:
                return None
            if t0 == 0:
                return 0
            steps = self._match(t0, theirs, ours)
            return steps if self._twins_agree(t0, theirs, ours, steps) else None
        except Undecided:
            return None

    def _match(self, t0: int, theirs: Clock, ours: Clock) -> Steps:
        alike = ours.spread is theirs.spread or (ours.factor and ours.factor == theirs.factor)
        if alike and not isinstance(ours.core, Summed) and not isinstance(theirs.core, Summed):
            return _match_exactly(t0, theirs.core, ours.core)
        gap = self._gap(t0, theirs, ours)
        return ours.core.first(gap, max(ours.slack, theirs.slack))

    def _gap(self, t0: int, theirs: Clock, ours: Clock) -> Gap:
        goal = _finite(theirs.at(t0))
        if len(goal) == 1 and ours.uniform:
            level = float(goal[0] - 1e-15 * abs(goal[0]))
            return lambda time: float(ours.spread(time)[0]) - level
        allowance = 1e-12 if theirs.is_dense or ours.is_dense else 1e-14
        target = self._progress(theirs, goal - allowance * np.abs(goal))
        return lambda time: self._progress(ours, ours.spread(time), target) - target

    def _twins_agree(self, t0: int, theirs: Clock, ours: Clock, steps: Steps) -> bool:
        """Whether the last bits of the gradient leave the count alone, and not just by luck."""
        if not (theirs.twin or ours.twin):
            return True
        if (theirs.chaotic_from(t0) <= t0).all():
            return False
        their_twin, our_twin = theirs.twin or theirs, ours.twin or ours
        if not math.isclose(steps, self._match(t0, their_twin, our_twin), rel_tol=Stepped.slack):
            return False
        if steps in (0, NEVER):
            return True
        gap, twin_gap = self._gap(t0, theirs, ours), self._gap(t0, their_twin, our_twin)
        before, after = (ours.core.at(step) for step in (int(steps) - 1, int(steps)))
        doubt = abs(gap(after) - twin_gap(our_twin.core.at(int(steps))))
        rounding = gap(after * (1 + Stepped.slack)) - gap(after)
        return doubt <= max(rounding, min(-gap(before), gap(after)) / _DOUBT)

    def uniform_times(self, optimizer: Optimizer, steps: Integers) -> Floats:
        """For rising steps, the one U for all coordinates that predicts what the clock does."""
        clock = self.clock(optimizer, steady=False)
        assert clock is not None
        if clock.uniform:
            return np.array([clock.at(step)[0] for step in steps.tolist()])
        # This is for drawing, so a hundred or so values on each side are enough to interpolate.
        knots = [*steps[:: len(steps) // 100 + 1].tolist(), int(steps[-1])]
        times_at = (
            self._sketch(optimizer, clock)
            if clock.twin and not optimizer.takes_vectors
            else clock.at
        )
        progress, low, high = [], np.inf, 1e-300
        for step in knots:
            times = times_at(step)
            progress.append(self._progress(clock, times))
            low, high = min(low, max(times.min(), 1e-300)), max(high, times.max())
        grid = np.geomspace(min(low, high), high, 200)
        found = np.interp(progress, [self._progress(clock, time) for time in grid[:, None]], grid)
        return np.interp(steps, knots, found)

    def _sketch(self, optimizer: Optimizer, full: Clock) -> Callable[[int], Floats]:
        """For drawing a clock that is stepped for each gradient size: a few of them, joined up."""
        where = (self._dense if full.is_dense else self._excited)[0]
        sizes = where.sizes(optimizer)
        logs = np.log(sizes)
        wanted = np.linspace(logs[0], logs[-1], _SKETCHED_SIZES)
        few = np.unique(sizes[np.searchsorted(logs, wanted)])
        clock = clock_of(optimizer, lambda: Coordinates(few, norm=where.norm), steady=False)
        assert clock is not None
        return lambda steps: np.interp(logs, np.log(few), clock.at(steps))

    @cached_property
    def _loss(self) -> PredictedLoss:
        where, shares = self._excited
        assert where.curvature is not None
        return PredictedLoss.of(where.curvature, shares)

    def _progress(self, clock: Clock, time: Floats, target: float | None = None) -> float:
        if not clock.is_dense or len(time) == 1:
            return float(self._loss.progress(time))
        where, loss = self._dense
        in_place = np.empty(len(time))
        in_place[where.places] = time
        return loss.progress(in_place, target)


def _finite(goal: Floats) -> Floats:
    if not np.isfinite(goal).all():
        raise Undecided("the reference's clock overflows")
    return goal


def _match_exactly(t0: int, theirs: Geometric | Stepped, ours: Geometric | Stepped) -> Steps:
    """For two clocks that are one number each. Past what is stepped, the arithmetic is exact."""
    if isinstance(theirs, Geometric) and isinstance(ours, Geometric):
        return ExactMatch(theirs, ours).steps_to_match(t0)
    [goal] = _finite(np.atleast_1d(theirs.at(t0)))
    if goal <= 0:
        return 0
    slack, start = max(ours.slack, theirs.slack), 0
    if isinstance(ours, Stepped):
        found = ours.first_before_tail(lambda time: time[0] - goal, slack)
        if found is not None:
            return found
        start, ours = ours.exact_tail(_TIE)
    if isinstance(theirs, Stepped):
        if theirs.tail and t0 > theirs.tail.start:
            stepped, theirs = theirs.exact_tail(-_TIE)
            t0 -= stepped
        else:
            theirs = Geometric(Fraction(0), offset=Fraction(goal) * (1 - _TIE))
    return start + ExactMatch(theirs, ours).steps_to_match(t0)
