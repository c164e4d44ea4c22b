"""Real coordinates, for what no polynomial follows: the swings of those that have arrived."""

from dataclasses import dataclass, replace

import numpy as np

from fastequiv.checks import Floats, Integers
from fastequiv.engine.batch import Batch
from fastequiv.engine.stepping import advance_to, skim_to, start_run

FEWEST_DRAWS = 256
_LUCK = 16  # a sample is further off than its error with a chance of about e^−16
_GAPS = 8  # how many times its gap to a twin rounding may move it


class _Few:
    """Some coordinates with other weights, and perhaps their twins."""

    def __init__(self, run: Batch, members: Integers, weights: Floats, has_twin: bool) -> None:
        self.batch, self.step = replace(run, problems=run.problems.subset(members, weights)), 0
        self.runs = [start_run(self.batch, is_twin) for is_twin in (False, True)[: 1 + has_twin]]

    def advance(self, begin: int, end: int) -> tuple[Floats, float]:
        """The ratios that follow `begin`, and the twins' widest gap from a little before it."""
        lead_in = max(begin - min(begin // 16 + 1, 1 << 16), self.step)
        curves = []
        for run in self.runs:
            skim_to(run, self.batch, self.step, lead_in)
            curves.append(advance_to(run, self.batch, lead_in, end))
        self.step = end
        return curves[0][begin - lead_in :], float(np.abs(curves[-1] - curves[0]).max())


def heaviest_gap(run: Batch, step: int) -> float:
    """The widest gap to their twins that the heaviest coordinates have had just before this step.
    A run of all coordinates has about that gap too, or a wider one."""
    heaviest = run.problems.heaviest
    return _Few(run, heaviest, run.problems.weights[heaviest], has_twin=True).advance(step, step)[1]


@dataclass(frozen=True)
class Sample:
    """The part of the loss ratio that a sampler's population holds, to within `error`."""

    sampler: "Sampler"
    ratios: Floats
    error: float
    is_chaotic: bool

    def part(self, steps: slice) -> "Sample":
        return replace(self, ratios=self.ratios[steps])


class Sampler:
    """Heavy coordinates stand for themselves. One is drawn from each equal part of the rest."""

    def __init__(self, run: Batch, population: Integers, draws: int, has_twin: bool) -> None:
        self.population, self.draws = population, draws
        weights = run.problems.weights[population]
        is_heavy = weights >= weights.sum() / (4 * draws)
        members, shares = population[is_heavy], weights[is_heavy]
        self.each = 0.0
        if len(light := np.flatnonzero(~is_heavy)):
            running = weights[light].cumsum()
            self.each = running[-1] / draws
            places = (np.arange(draws) + np.random.default_rng(draws).random(draws)) * self.each
            members = np.r_[members, population[light[np.searchsorted(running[:-1], places)]]]
            shares = np.r_[shares, np.full(draws, self.each)]
        self._few, self.work = _Few(run, members, shares, has_twin), len(members) * (1 + has_twin)

    def advance(self, begin: int, end: int, swing: float) -> Sample:
        ratios, gap = self._few.advance(begin, end)
        most = self.each * max(swing, float((self._few.runs[0].errors() ** 2).max()))  # of a draw
        by_hoeffding = most * (_LUCK * self.draws / 2) ** 0.5
        by_chernoff = (2 * _LUCK * most * float(ratios.max())) ** 0.5 + 2 * _LUCK * most
        luck = min(by_hoeffding, by_chernoff)
        return Sample(self, ratios, luck + _GAPS * gap, is_chaotic=gap > 1e-6 * ratios.max())
