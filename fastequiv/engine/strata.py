"""Samples the coordinates of a large problem, as well as their noise.

Coordinates that matter much stay themselves. The rest fall into *strata* of alike coordinates and
about equal importance. Each replica draws its own member of each stratum, and weights it by the
inverse of its chance. A replica's loss is then an unbiased estimate of the whole problem's expected
loss, and the spread between replicas covers the choice of members as well as the noise.

Each member is run twice. The two copies differ in their noise alone, which shows how much a run of
every coordinate would vary. They also halve that variance, which leaves room for the strata's.
"""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from fastequiv.checks import Floats, Integers
from fastequiv.engine.options import COPIES
from fastequiv.engine.problem_batch import ProblemBatch

_EXTREMES = 4096  # coordinates at an end of a range that gain importance from their rank
_LEAST_CHANCE = 0.25  # of a member, as a part of what its importance alone would give it
_KEY_BITS = 15  # of each feature


@dataclass(frozen=True)
class Draw:
    problems: ProblemBatch  # one for each replica, in which a member's copy comes next to it
    shares: Floats  # the coordinates that each copy stands for, by member and replica

    def excess(self, losses: Floats) -> float:
        """The variance that strata add to a replica's loss, over the room that there is for it. Up
        to 1, that loss varies no more than it does in a run of every coordinate.

        `losses` has a row for each copy, and a column for each replica. It is overwritten."""
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            losses /= losses.max()
            one, other = losses[::COPIES], losses[1::COPIES]
            own = (one + other).var(axis=1, ddof=1).sum()
            of_every_coordinate = ((one - other) ** 2 / self.shares).mean(axis=1).sum()
            excess = COPIES * own / of_every_coordinate - 1
        return 0.0 if np.isnan(excess) else float(excess)


@dataclass(frozen=True)
class Partition:
    """Strata as stretches of `members`."""

    members: NDArray[np.int32]
    bounds: Integers
    chances: Floats  # summed along `members`, from 0

    def draw(self, problems: ProblemBatch, replicas: int, seed: int, times: int) -> Draw:
        """For each replica, `times` members of each stratum."""
        begin, end = self.bounds[:-1].repeat(times), self.bounds[1:].repeat(times)
        below, whole = self.chances[begin], self.chances[end] - self.chances[begin]
        luck = np.random.default_rng([seed, len(begin)]).random((replicas, len(begin)))
        places = self.chances.searchsorted(below + whole * luck, side="right") - 1
        places = places.clip(begin, end - 1)
        shares = whole / (self.chances[places + 1] - self.chances[places]) / (COPIES * times)
        chosen = self.members[places].repeat(COPIES, axis=1)
        names = "curvature", "start", "optimum", "multiplicity", "noise"
        arrays = {name: getattr(problems, name) for name in names}
        drawn = {name: array[0][chosen] for name, array in arrays.items() if array is not None}
        drawn["multiplicity"] = drawn.get("multiplicity", 1.0) * shares.repeat(COPIES, axis=1)
        initial_loss = problems.initial_loss.repeat(replicas)
        return Draw(ProblemBatch(initial_loss=initial_loss, **drawn), shares.T)


class Strata:
    """One problem's coordinates in an order that keeps alike ones together, to be cut at will.
    It does not hold the problem, which would then never be freed."""

    def __init__(self, problems: ProblemBatch) -> None:
        order = _keys(problems).argsort(kind="stable").astype(np.int32)
        self._importance = _importance(problems)
        self._order = order[self._importance[order] > 0]
        self._partitions: dict[int, Partition] = {}

    def partition(self, problems: ProblemBatch, count: int) -> Partition:
        """At most about `count` strata."""
        if count not in self._partitions:
            self._partitions.setdefault(count, self._cut(problems, count))
        return self._partitions[count]

    def _cut(self, problems: ProblemBatch, count: int) -> Partition:
        is_heavy = self._importance[self._order] >= 1 / count
        members = np.r_[self._order[is_heavy], self._order[~is_heavy]]
        importance, heavy = self._importance[members], int(is_heavy.sum())
        reached = importance[heavy:].cumsum()
        cuts = reached.searchsorted(np.arange(0, reached.max(initial=0), 1 / count))
        bounds = np.unique(np.r_[:heavy, heavy + cuts, len(members)])
        del reached

        def as_parts(values: Floats) -> Floats:
            sums = np.add.reduceat(values, bounds[:-1])
            values /= np.where(sums > 0, sums, 1).repeat(np.diff(bounds))
            return values

        # Chances in proportion to the initial loss make it a control variate: a replica starts at
        # the true loss, but for members that are too near their optimum to be left to that.
        chances = as_parts((problems.weight_columns()[:, 0] * problems.start[0] ** 2)[members])
        importance = as_parts(importance)
        importance *= _LEAST_CHANCE
        np.maximum(chances, importance, out=chances)
        del importance
        return Partition(members, bounds, np.r_[0, chances.cumsum(out=chances)])


def _importance(problems: ProblemBatch) -> Floats:
    """Each coordinate's part of whatever may hold the loss at some stage of some run. The parts
    add up to 1. They decide only how many strata it takes, and never bias the loss."""
    curvature, weights = problems.curvature[0], problems.weight_columns()[:, 0]
    matters = weights > 0
    total = np.zeros(problems.size)

    def add(share: float, values: Floats, places: Integers | slice = slice(None)) -> None:
        if (whole := values.sum()) > 0:
            total[places] += values / whole * share

    def add_extremes(values: Floats) -> None:
        """The furthest and the slowest come last, and the sharpest are the first to diverge."""
        values = np.where(matters, values, -np.inf)
        places = np.flatnonzero(values > np.partition(values, -_EXTREMES)[-_EXTREMES])
        ranked = places[(-values[places]).argsort(kind="stable")]
        add(0.05, 1 / np.arange(1.0, len(ranked) + 1), ranked)

    add(0.4, weights * problems.start[0] ** 2)
    add(0.3, weights)  # an adaptive optimizer's noise moves all coordinates about equally far
    for values in (curvature, -curvature, np.abs(problems.start[0])):
        add_extremes(values)
    if problems.noise is not None:
        # The floor goes as the noise for SGD, and as its root for an adaptive optimizer.
        copies = matters if problems.multiplicity is None else matters * problems.multiplicity[0]
        add(0.05, copies * problems.noise[0])
        add(0.1, copies * np.sqrt(problems.noise[0]))
        add_extremes(problems.noise[0])
    if problems.optimum is not None:
        add(0.1, weights * problems.optimum[0] ** 2)
    total /= total.sum()
    return total


def _keys(problems: ProblemBatch) -> NDArray[np.uint64]:
    """Places on a Z-order curve through the logarithms of what tells coordinates apart. Adaptive
    optimizers see the start most of all, so it is resolved most finely."""
    features = (
        (problems.start, 16),
        (problems.curvature, 64),
        (problems.noise, 128),
        (problems.optimum, 32),
    )
    levels = np.arange(1 << _KEY_BITS, dtype=np.uint64)
    spread = sum((levels >> bit & 1) << len(features) * bit for bit in range(_KEY_BITS))
    keys = np.zeros(problems.size, np.uint64)
    for values, octaves in features:
        keys <<= 1
        if values is not None:
            # A positive double's bits are about its logarithm, and the same on every processor.
            bits = np.abs(values[0]).view(np.int64)
            np.subtract(bits.max(), bits, out=bits)
            bits //= octaves << 52 - _KEY_BITS
            keys |= np.take(spread, bits, mode="clip")
    if problems.optimum is not None:
        keys[(problems.start[0] > 0) != (problems.optimum[0] > 0)] |= 1 << 63
    return keys


_known: WeakKeyDictionary[ProblemBatch, Strata] = WeakKeyDictionary()


def draw(problems: ProblemBatch, count: int, replicas: int, seed: int, times: int) -> Draw:
    """From about `count` strata, which are kept while the problem lives, for all its questions."""
    coordinates = problems.with_copies()
    if problems not in _known:
        _known.setdefault(problems, Strata(coordinates))
    return _known[problems].partition(coordinates, count).draw(coordinates, replicas, seed, times)
