"""A run of nodes that stands in for a run of all coordinates."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fastequiv import threads
from fastequiv.checks import Floats
from fastequiv.counts import FOREVER
from fastequiv.engine.batch import Batch
from fastequiv.engine.compression import costs, samples
from fastequiv.engine.compression.boxes import Box, tree_for
from fastequiv.engine.compression.nodes import Nodes, Report
from fastequiv.engine.compression.swings import Scouts

SAFETY = 2
_CLEAR = 16  # swings away from the optimum, at which a box is still on its way
_LEAD = 1.25  # how far ahead the first nodes run, as a factor on the step
_WORTH_THREADS, _MOST_TASKS = 10**5, 4  # steps; and groups of nodes that run side by side
_CHAOS = 1e-10  # the part of the loss by which real coordinates have parted from their twins


def _stretches(last_step: int) -> Iterator[int]:
    """The steps at which errors are estimated. They include `last_step`, and go on past it."""
    step = 0
    while True:
        later = step + min(max(step // 8, 32), 1 << 16)
        yield (step := min(later, last_step) if step < last_step else later)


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
        return SAFETY * sum(report.error for report in self.reports)

    def part(self, first: int, last: int) -> "Estimate":
        steps = slice(first, last + 1)
        sample = self.sample and self.sample.part(steps)
        return Estimate(self.begin + first, self.ratios[steps], self.reports, sample)


class StandIn:
    """Its first nodes and its scouts run some way ahead, to see bursts coming."""

    def __init__(self, run: Batch, last_step: int, goes_on: bool, for_curve: bool = False) -> None:
        """`goes_on` says that a run of all coordinates would have to reach `last_step`."""
        if schedule := run.optimizer.rate_schedule:
            held = run.optimizer.replace(schedule=schedule.held_from(last_step - 1))
            run = replace(run, optimizer=held)
        self.run, self.tree = run, tree_for(run)
        boxes, is_linear = self.tree.first_boxes(), run.optimizer.linear_rule
        self.first = Nodes(run, self.tree.space, boxes, [])
        self._twin, self._scouts = None, []
        if not is_linear:
            self._twin = Nodes(run, self.tree.space, boxes, [], twin=True) if for_curve else None
            self._scouts.append(Scouts(run, twin=False))
            if run.problems.optimum is not None:  # torch's rounding then sets off bursts sooner
                self._scouts.append(Scouts(run, twin=True))
        self._unaveraged, self.jitter = None, 0.0
        if run.optimizer.ema and not is_linear:
            self._unaveraged = Scouts(replace(run, optimizer=run.optimizer.replace(ema=0)), False)
        self.for_curve = for_curve
        self.chaotic_from = FOREVER
        heaviest_node = max(np.abs(box.weights).max() for box in boxes)
        heaviest_real = run.problems.weights[run.problems.heaviest].max()
        self._real_to_node = min(1, heaviest_real / heaviest_node)
        self.step, self.budget = 0, costs.Budget(run.problems.size, last_step if goes_on else 0)
        self._ends, self._lead = _stretches(last_step), 1.0 if is_linear else _LEAD
        self._ahead: deque[Estimate] = deque()
        self._finer: list[Nodes] = []
        self.sampler: samples.Sampler | None = None
        self._replaced: set[Box] = set()  # for good
        self.split: set[Box] = set()  # at all, so that their parts are at hand
        self._swings: list[tuple[int, float]] = []

    def advance(self) -> Estimate:
        """The next stretch, from the boxes that are kept."""
        while not self._ahead or self.first.step < self._lead * self._ahead[0].end:
            self._look_ahead()
        estimate = self._ahead.popleft()
        self.step, reports = estimate.end, estimate.reports
        self._swings = [(end, swing) for end, swing in self._swings if end >= estimate.begin / 2]
        for nodes in self._finer:
            estimate.ratios[:] += nodes.advance(self.step)
            reports += nodes.reports(self.jitter)
            self._swings.append((self.step, nodes.swing))
            self.budget.spent += nodes.size * len(estimate.ratios) + costs.OF_A_LOOK
        live = [one for one in reports if one.box not in self._replaced]
        sample = None
        if self.sampler:
            sample = self.sampler.advance(estimate.begin, estimate.end, self.swing)
            estimate.ratios[:] += sample.ratios
            self.budget.spent += self.sampler.work * len(estimate.ratios)
        return replace(estimate, reports=live, sample=sample)

    def _look_ahead(self) -> None:
        first, twin, end = self.first, self._twin, next(self._ends)
        if self._unaveraged:
            self.jitter = max(self.jitter, self._unaveraged.advance(end) ** 0.5)
        self._ahead.append(Estimate(first.step, first.advance(end), first.reports(self.jitter)))
        self.budget.spent += first.size * len(self._ahead[-1].ratios)
        self._swings.append((end, first.swing))
        self._swings += [(end, scouts.advance(end)) for scouts in self._scouts]
        if twin:
            ratios = self._ahead[-1].ratios
            gap = np.abs(twin.advance(end) - ratios).max()
            self._swings.append((end, twin.swing))
            if gap * self._real_to_node > _CHAOS * ratios[-1]:
                self.chaotic_from = min(self.chaotic_from, end)

    @property
    def swing(self) -> float:
        """The most by which turning round has lately moved a node's squared error."""
        seen = float(np.max([swing for _, swing in self._swings]))
        optimizer = self.run.optimizer
        if self.for_curve or optimizer.linear_rule or not (optimizer.forgets or optimizer.schedule):
            return seen
        # A rare coordinate may burst where no node does, by about the run's mean step.
        return max(seen, 1 / (self.run.problems.total_weight * self.step**2))

    def bursts(self, estimate: Estimate) -> float:
        """A coordinate that has arrived may be anywhere that a node has swung to. More nodes do
        not lessen this error, but a sample does."""
        swing = self.swing
        weight = sum(one.box.weight for one in estimate.reports if one.clearance <= _CLEAR * swing)
        return SAFETY * weight * swing + (estimate.sample.error if estimate.sample else 0)

    def exchange(self, estimate: Estimate, parts: dict[Box, list[Box]], lasts: bool) -> list[Nodes]:
        """Puts each box's parts in its place: in the estimate's ratios, and if that `lasts` in all
        later ones too."""

        def run(removed: list[Box]) -> tuple[Nodes, Floats, float]:
            added = [part for box in removed for part in parts[box]]
            nodes = Nodes(self.run, self.tree.space, added, removed)
            nodes.catch_up(estimate.begin // 2)
            nodes.catch_up(estimate.begin)
            earlier_swing = nodes.swing
            return nodes, nodes.advance(estimate.end), max(earlier_swing, nodes.swing)

        boxes = list(parts)
        tasks = 1 if lasts or estimate.end < _WORTH_THREADS else min(len(boxes), _MOST_TASKS)
        done = threads.parallel_map(run, [boxes[task::tasks] for task in range(tasks)])
        for nodes, ratios, swing in done:
            estimate.ratios[:] += ratios
            self._swings.append((self.step, swing))
            if lasts:
                self._finer.append(nodes)
        if lasts:
            self._replaced.update(boxes)
        return [nodes for nodes, _, _ in done]
