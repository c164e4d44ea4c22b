"""A run of nodes that stands in for a run of all coordinates, and is refined where that matters."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fastequiv.checks import Floats
from fastequiv.engine.batch import Batch
from fastequiv.engine.compression import costs, samples
from fastequiv.engine.compression.boxes import Box, tree_for
from fastequiv.engine.compression.nodes import Nodes, Report

# The error that each of some ratios can bear.
Tolerance = Callable[[Floats], Floats]

_SAFETY = 2
_AIM = 30  # by how much one refinement tries to cut the error, at most
_LEAST_DRAWS = 256


def stretches(last_step: int) -> Iterator[int]:
    """The steps at which errors are estimated."""
    step = 0
    while step < last_step:
        step = min(step + min(max(step // 8, 32), 1 << 16), last_step)
        yield step


@dataclass(frozen=True)
class Estimate:
    """The ratios that follow step `begin`: those of the reported boxes, plus any sample's."""

    begin: int
    ratios: Floats
    reports: list[Report]
    sample: samples.Sample | None = None

    @property
    def end(self) -> int:
        return self.begin + len(self.ratios)

    @property
    def misfit(self) -> float:
        """The error of the boxes' polynomials."""
        return _SAFETY * sum(report.error for report in self.reports)

    def part(self, first: int, last: int) -> "Estimate":
        steps = slice(first, last + 1)
        sample = self.sample and self.sample.part(steps)
        return Estimate(self.begin + first, self.ratios[steps], self.reports, sample)


class StandIn:
    """`full_steps` is how far a run of all coordinates would surely have to go."""

    def __init__(self, run: Batch, full_steps: int, has_twin: bool = False) -> None:
        self.run, self.tree = run, tree_for(run)
        boxes = self.tree.first_boxes()
        self.groups = [Nodes(run, self.tree.space, boxes, [])]
        # Around an optimum other than 0, torch's rounding sets off bursts sooner.
        has_twin = has_twin or run.problems.optimum is not None
        self.twin = None
        if has_twin and not run.optimizer.linear_rule:
            self.twin = Nodes(run, self.tree.space, boxes, [], twin=True)
        self.step, self.budget = 0, costs.Budget(run.problems.size, full_steps)
        self._replaced: set[Box] = set()
        self._swings: deque[tuple[int, float]] = deque()

    def advance(self, end: int) -> Estimate:
        begin, self.step = self.step, end
        ratios, reports = np.zeros(end - begin), []
        while self._swings and self._swings[0][0] < begin / 2:
            self._swings.popleft()
        for nodes in self.groups:
            ratios += nodes.advance(end)
            reports += [report for report in nodes.reports() if report.box not in self._replaced]
            self._swings.append((end, nodes.swing))
            self.budget.spent += nodes.size * (end - begin)
        self.budget.spent += costs.OF_A_LOOK * (len(self.groups) - 1)
        if self.twin:
            self.twin.catch_up(end)
            self._swings.append((end, self.twin.swing))
        return Estimate(begin, ratios, reports)

    @property
    def swing(self) -> float:
        """The most by which turning round has lately moved a node's squared error."""
        return float(np.max([swing for _, swing in self._swings]))

    def bursts(self, estimate: Estimate) -> float:
        """A coordinate that has arrived may be anywhere that a node has swung to. More nodes do
        not lessen this error, but a sample does."""
        weight = sum(report.box.weight for report in estimate.reports if not report.is_on_its_way)
        return _SAFETY * weight * self.swing + (estimate.sample.error if estimate.sample else 0)

    def settle(
        self, estimate: Estimate, tolerance: Tolerance, counts_bursts: bool, lasts: bool = True
    ) -> bool:
        """Corrects the ratios in place until the tolerance is met. False if that would take too
        much work. Finer boxes are kept while most of the stretch needs them, if `lasts`."""
        while True:
            misfit, bursts = estimate.misfit, self.bursts(estimate) if counts_bursts else 0.0
            allowed = tolerance(estimate.ratios)
            is_doubtful = ~(allowed > misfit + bursts)
            if not is_doubtful.any():
                return True
            if is_doubtful.mean() < 0.5:
                parts = [estimate.part(*ends) for ends in _clusters(is_doubtful)]
                if len(parts[0].ratios) < len(estimate.ratios):
                    return all(self.settle(one, tolerance, counts_bursts, False) for one in parts)
            least = float(allowed.min())
            if not np.isfinite(least + misfit + bursts):
                return False
            if misfit > bursts / 2:
                better = self._refined(estimate, max(least - bursts, misfit / _AIM), lasts)
            else:
                better, lasts = self._sampled(estimate, max(least - misfit, bursts / _AIM)), False
            if better is None:
                return False
            estimate = better

    def _replace(self, estimate: Estimate, added: list[Box], removed: list[Box]) -> Nodes:
        nodes = Nodes(self.run, self.tree.space, added, removed)
        nodes.catch_up(estimate.begin // 2)
        nodes.catch_up(estimate.begin)
        self._swings.append((self.step, nodes.swing))
        estimate.ratios[:] += nodes.advance(estimate.end)
        self._swings.append((self.step, nodes.swing))
        return nodes

    def _refined(self, estimate: Estimate, goal: float, lasts: bool) -> Estimate | None:
        """Splits the worst boxes, until the others' errors add up to half the goal."""
        reports = sorted(estimate.reports, key=lambda report: report.error)
        errors = _SAFETY * np.cumsum([report.error for report in reports])
        cut = min(int(np.searchsorted(errors, goal / 2, "right")), len(reports) - 1)
        removed = [report.box for report in reports[cut:]]
        members = sum(len(box.members) for box in removed)
        stepped = 5 * sum(box.weights.size for box in removed)
        if not self.budget.spend(
            costs.OF_A_MEMBER * members + stepped * estimate.end, estimate.end
        ):
            return None
        added = [box for one in reports[cut:] for box in self.tree.split(one.box, one.worst_axis)]
        nodes = self._replace(estimate, added, removed)
        if lasts:
            self.groups.append(nodes)
            self._replaced.update(removed)
        return replace(estimate, reports=reports[:cut] + nodes.reports())

    def _sampled(self, estimate: Estimate, goal: float) -> Estimate | None:
        """Has a sample stand for the boxes that only swing, or a larger sample than before."""
        swing, before = self.swing, estimate.sample
        kept = [report for report in estimate.reports if report.reach > _SAFETY * swing]
        removed = [report.box for report in estimate.reports if report.reach <= _SAFETY * swing]
        members = [box.members for box in removed] + ([before.population] if before else [])
        left = self.bursts(Estimate(estimate.begin, estimate.ratios, kept))
        if not members or left > self.bursts(estimate) / 2:
            return None
        population = np.concatenate(members)
        needed = (samples.REACH * swing * self.run.problems.weights[population].sum() / goal) ** 2
        draws = max(1.5 * needed, _LEAST_DRAWS, 4 * before.draws if before else 0)
        stepped = 2 * draws + sum(box.weights.size for box in removed)
        if not self.budget.spend(
            stepped * estimate.end + costs.OF_A_MEMBER * len(population), estimate.end
        ):
            return None
        sample = samples.sampled(
            self.run, population, int(draws), swing, estimate.begin, estimate.end
        )
        estimate.ratios[:] += sample.ratios - (before.ratios if before else 0)
        if removed:
            self._replace(estimate, [], removed)
        return replace(estimate, reports=kept, sample=sample)


def _clusters(is_doubtful: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """The first and last of each group of doubtful steps, of which there are at most eight."""
    steps = np.flatnonzero(is_doubtful)
    groups = np.split(steps, 1 + np.flatnonzero(np.diff(steps) > 1 + len(is_doubtful) // 8))
    return [(int(group[0]), int(group[-1])) for group in groups]
