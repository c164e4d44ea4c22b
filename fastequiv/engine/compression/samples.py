"""Real coordinates, for what no polynomial follows: the swings of those that have arrived."""

from dataclasses import dataclass, replace

import numpy as np

from fastequiv.checks import Floats, Integers
from fastequiv.engine.batch import Batch
from fastequiv.engine.stepping import advance_to, skim_to, start_run

# By Hoeffding, a mean of n draws from [0, 1] is further off than this over √n once in 10⁹ times.
REACH = 3.3
_GAPS = 8  # how many times a sample's gap to its twin rounding may move it
_HEAVIEST = 64


@dataclass(frozen=True)
class Sample:
    """The part of the loss ratio that `population` holds, to within `error`."""

    population: Integers
    draws: int
    ratios: Floats
    error: float

    def part(self, steps: slice) -> "Sample":
        return replace(self, ratios=self.ratios[steps])


def sampled(
    run: Batch, population: Integers, draws: int, swing: float, begin: int, end: int
) -> Sample:
    """One draw from each of some equal parts of the population's weight."""
    weights = run.problems.weights[population].cumsum()
    each = weights[-1] / draws
    places = (np.arange(draws) + np.random.default_rng(draws).random(draws)) * each
    chosen, times = np.unique(np.searchsorted(weights[:-1], places), return_counts=True)
    ratios, gap, reach = _with_twin(run, population[chosen], times * each, begin, end)
    error = REACH * max(reach, swing) * weights[-1] / draws**0.5 + _GAPS * gap
    return Sample(population, draws, ratios[begin - end :], error)


def heaviest_gap(run: Batch, step: int) -> float:
    """The widest gap to their twins that the heaviest coordinates have had just before this step.
    A run of all coordinates has about that gap too, or a wider one."""
    weights = run.problems.weights
    heaviest = np.argpartition(weights, -_HEAVIEST)[-_HEAVIEST:]
    return _with_twin(run, heaviest, weights[heaviest], step, step)[1]


def _with_twin(
    run: Batch, members: Integers, weights: Floats, begin: int, end: int
) -> tuple[Floats, float, float]:
    """From a little before `begin`: the ratios and their widest gap. Also the largest squared
    error at the end."""
    few = replace(run, problems=run.problems.subset(members, weights))
    lead_in = begin - min(begin // 16 + 1, begin, 1 << 16)
    curves = []
    for is_twin in (True, False):
        stepped = start_run(few, is_twin)
        skim_to(stepped, few, 0, lead_in)
        curves.append(advance_to(stepped, few, lead_in, end))
    gap = np.abs(curves[1] - curves[0]).max()
    return curves[1], float(gap), float((stepped.errors() ** 2).max())
