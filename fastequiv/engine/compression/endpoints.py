"""Endpoints from nodes. Where they leave a step in doubt, every coordinate is stepped that far."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fastequiv.checks import Floats
from fastequiv.counts import FOREVER
from fastequiv.engine import watching
from fastequiv.engine.batch import Batch
from fastequiv.engine.compression import costs, curves
from fastequiv.engine.compression.refining import settle
from fastequiv.engine.compression.samples import heaviest_gap
from fastequiv.engine.compression.stand_in import Estimate, StandIn
from fastequiv.engine.native import Records, lib, no_crossings
from fastequiv.engine.options import DEFAULT_HORIZON, most_steps
from fastequiv.engine.outcomes import Outcomes, judged
from fastequiv.engine.stepping import frozen_from, ratios_of, start_run
from fastequiv.engine.tails import Tail

_SMALL = 0.01  # of q: bursts up to this leave a marked endpoint close to the true one
_ROUNDING_OF_X = 2.0**-39  # as much as a twin is given, times the factor on its gap


def answer(run: Batch) -> Outcomes:
    is_long = _is_long(run)
    outcomes = Outcomes.empty(len(run))
    for kernel, chosen in ((watching.answer, ~is_long), (_compressed, is_long)):
        if len(places := np.flatnonzero(chosen)):
            outcomes.put(places, kernel(run[places]))
    return outcomes


def _is_long(run: Batch) -> NDArray[np.bool_]:
    size = run.problems.size
    steps = costs.least_steps(size)
    last_step = min(run.horizon, frozen_from(run.optimizer))
    if last_step < steps or len(run) * costs.COORDINATES_PER_QUESTION > size:
        return np.zeros(len(run), np.bool_)
    if run.judges_sustained:
        return np.ones(len(run), np.bool_)
    pilot, schedule = replace(run, problems=run.problems.sketch), run.optimizer.rate_schedule
    factors = schedule.factors(0, steps) if schedule else None
    ratios = ratios_of(start_run(pilot), pilot.problems, factors, steps)
    return np.asarray(ratios.min() > run.thresholds)


def _compressed(run: Batch) -> Outcomes:
    horizon = DEFAULT_HORIZON if run.options.max_steps is None else run.horizon
    last_step = min(horizon, most_steps(run.problems.size), frozen_from(run.optimizer))
    full = watching.Watcher(run, last_step)
    questions = [_Question(run, index, last_step) for index in range(len(run))]
    with np.errstate(all="ignore"):  # a node that overflows leaves its steps in doubt
        while waiting := [question for question in questions if not question.is_answered]:
            for question in waiting:
                question.advance(full)
    outcomes = Outcomes.empty(len(run))
    for index, question in enumerate(questions):
        is_stepped = question.stepped_to >= question.stand_in.step
        found = judged(question.crossings, question.run, "step" if is_stepped else "compress")
        outcomes.put([index], found)
    return outcomes


class _Question:
    """Each has nodes of its own, so that its answer does not depend on the others."""

    def __init__(self, run: Batch, index: int, last_step: int) -> None:
        self.run, self.index = run[[index]], index
        self.stand_in = StandIn(self.run, last_step, goes_on=run.judges_sustained)
        self.crossings: Records = no_crossings(1)
        self.freezes_at = frozen_from(run.optimizer)
        self.stepped_to, self.is_answered = 0, False
        self.tail = None
        if run.optimizer.linear_rule and run.options.batch_size and self.freezes_at == FOREVER:
            self.tail = Tail(self.stand_in.first.batch)

    def advance(self, full: watching.Watcher) -> None:
        run, stand_in = self.run, self.stand_in
        estimate = stand_in.advance()
        end, gap = estimate.end, self._known_gap(estimate)
        if settle(stand_in, estimate, partial(self._margins, gap)):
            self._note(estimate, gap)
        elif end > run.horizon and self.stepped_to == estimate.begin:
            self.is_answered = True  # without max_steps, stepping has a lower cap
            return
        else:
            if stand_in.budget.fails_too_often(end):
                end = min(max(run.horizon, end), full.last_step)
                self.is_answered = True
            full.advance(end)
            self.crossings, self.stepped_to = full.crossings[[self.index]], end
        is_over = self.crossings["through"][0] > end or end == full.last_step
        self.is_answered |= is_over or watching.is_answered(self.crossings, run.judges_sustained)[0]

    def _known_gap(self, estimate: Estimate) -> float:
        """Near a crossing among small bursts, a gap to its twin that the full run surely has."""
        bursts, threshold = self.stand_in.bursts(estimate), self.run.thresholds[0]
        is_near = np.abs(estimate.ratios - threshold).min() < estimate.misfit + bursts
        if is_near and 0 < bursts < _SMALL * threshold and estimate.begin:
            return heaviest_gap(self.run, estimate.begin) / 2
        return 0.0

    def _margins(self, gap: float, ratios: Floats) -> Floats:
        """A step that the twin puts in doubt is marked whichever side it is on."""
        ratio, problem = float(np.abs(ratios).max()), self.run.problems
        if not ratio < 1e50:  # where a run diverges is for the full one to say
            return np.full_like(ratios, -np.inf)
        shift = _ROUNDING_OF_X * problem.farthest_optimum * problem.total_weight**0.5
        rounding = 1e-12 * ratio + shift * (2 * ratio**0.5 + shift)
        distances: Floats = np.abs(ratios - self.run.thresholds[0])
        distances -= rounding
        return distances.clip(min=lib.fe_doubt_factor * gap)

    def _note(self, estimate: Estimate, gap: float) -> None:
        run, ratios = self.run, estimate.ratios
        gaps = np.full_like(ratios, gap)
        watching.note(self.crossings, run.thresholds, run.problems, ratios, gaps, quiet=0.0)
        if estimate.end == self.freezes_at:
            if ratios[-1] > run.thresholds[0]:  # it will be reported as the floor
                curves.make_accurate(self.stand_in, estimate, np.array([len(ratios) - 1]))
            watching.freeze(self.crossings, run.thresholds, ratios[-1])
        elif self.tail and estimate.end >= self.tail.next_look:
            self.tail.look(None, estimate.end, self.crossings, is_trusted=False)
