"""Endpoints of the expected loss from sampled noise, with more samples while they are unclear."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from fastequiv.counts import FOREVER
from fastequiv.engine.batch import Batch
from fastequiv.engine.evidence import Bands, Evidence
from fastequiv.engine.native import no_crossings
from fastequiv.engine.noise_floor import LEAST_REPLICAS, PATIENCE, Floor, FloorFinder, waiting_time
from fastequiv.engine.options import MAX_SAMPLED, most_steps
from fastequiv.engine.outcomes import Outcomes, judged
from fastequiv.engine.stepping import frozen_from, ratios_of, rounds, start_run
from fastequiv.engine.watching import freeze, note

_GROWTH = 8  # from one sample's size to the next
_USUAL_REPLICAS = 32
_WIDEST = 1 << 17  # coordinates times replicas, beyond which a sample is not grown
_MOST_WORK = 1 << 29  # coordinate-steps that a grown sample may be expected to take


def answer(batch: Batch) -> Outcomes:
    """Each question is answered by the first sample that is clear about it."""
    problems, options = batch.problems, batch.options
    horizon = options.horizon(batch.optimizer, problems.with_copies().size)
    outcomes, waiting, copies = Outcomes.empty(len(batch)), list(range(len(batch))), 1
    while waiting:
        sample = replace(batch[waiting], problems=problems.with_copies(copies), options=options)
        unclear = []
        for index, found in _Sample(sample, horizon).answers():
            if found is None:
                unclear.append(waiting[index])
            else:
                outcomes.put([waiting[index]], found)
        waiting = unclear
        if options.replicas < _USUAL_REPLICAS:
            options = replace(options, replicas=_USUAL_REPLICAS)
        else:
            copies *= _GROWTH
    return outcomes


class _Sample:
    """One set of replicas. Its rounds do not depend on the questions, so no answer does either."""

    def __init__(self, batch: Batch, horizon: int) -> None:
        problems, optimizer, options = batch.problems, batch.optimizer, batch.options
        self.batch, self.problems, self.optimizer, self.options = (
            batch,
            problems,
            optimizer,
            options,
        )
        self.width: int = problems.size * options.replicas
        self.horizon, self.sustained = horizon, options.judges_sustained(optimizer)
        self.freezes_at = frozen_from(optimizer)
        self.thresholds, self.crossings = batch.thresholds, no_crossings(len(batch))
        self.run = start_run(batch)
        self.finder = FloorFinder(problems, optimizer, self.run)

    def answers(self) -> Iterator[tuple[int, Outcomes | None]]:
        """Each question's index and its answer, or None if it takes a larger sample."""
        open_questions = {
            index: Evidence(threshold, self.horizon, self.sustained)
            for index, threshold in enumerate(self.thresholds.tolist())
        }
        last_step = min(self.horizon, most_steps(self.width), self.freezes_at)
        # A crossing just short of the horizon is confirmed by the steps after it.
        very_last = min(2 * last_step + 8, self.freezes_at)
        schedule = self.optimizer.rate_schedule
        for step, factors, length in chain(
            rounds(schedule, self.width, last_step, True),
            rounds(schedule, self.width, very_last, True, last_step),
        ):
            ratios = ratios_of(self.run, self.problems, factors, length)
            bands, floor = Bands(step + 1, ratios), self.finder.look(step + length, ratios)
            if step < last_step:
                note(
                    self.crossings,
                    self.thresholds,
                    self.problems,
                    bands.mean,
                    np.zeros(length),
                    0.0,
                )
            for index, evidence in list(open_questions.items()):
                evidence.add(bands)
                is_over = self._apply_ending(index, evidence, bands, floor)
                is_over |= evidence.step >= last_step and not evidence.awaits_confirmation
                if self._is_unclear(index, evidence, bands) and self._can_grow(evidence.step):
                    yield index, None
                elif is_over or (evidence.has_crossed and not self.sustained):
                    yield index, self._answer(index, evidence, floor)
                else:
                    continue
                del open_questions[index]
            if not open_questions:
                return

    def _apply_ending(
        self, index: int, evidence: Evidence, bands: Bands, floor: Floor | None
    ) -> bool:
        """Notes what is known of all later steps, and says whether they are needless."""
        crossings, threshold = self.crossings[index : index + 1], evidence.threshold
        if evidence.step == self.freezes_at:
            if bands.high[-1] <= threshold:  # a single look, so luck has had one chance
                evidence.confirm()
            freeze(crossings, self.thresholds[[index]], bands.mean[-1])
        elif floor and floor.low > threshold and evidence.step <= self.horizon:
            freeze(crossings, self.thresholds[[index]], floor.ratio)
        elif floor and floor.high <= threshold:
            evidence.confirm()
        elif floor and floor.high < np.inf and not evidence.has_crossed:
            return bool(evidence.step * self.width > PATIENCE)  # too near the floor to tell
        return bool(crossings["through"][0] == FOREVER)

    def _is_unclear(self, index: int, evidence: Evidence, bands: Bands) -> bool:
        if self.crossings["floor"][index] == np.inf:
            return False
        if evidence.step == self.freezes_at:
            is_close = bands.sure_low[-1] <= evidence.threshold < bands.sure_high[-1]
            if is_close and (self.sustained or not evidence.has_crossed):
                return True
        lacks_replicas = self.finder.is_flat and self.options.replicas < LEAST_REPLICAS
        if evidence.is_first_unclear or (lacks_replicas and not evidence.has_crossed):
            return True
        return evidence.is_sustained_unclear

    def _can_grow(self, step: int) -> bool:
        if self.options.replicas < _USUAL_REPLICAS:
            return self.problems.size * _USUAL_REPLICAS <= MAX_SAMPLED
        steps = min(self.horizon, self.freezes_at)
        if not self.sustained:
            floor_shows = waiting_time(self.optimizer)
            steps = min(steps, max(4 * step, 0 if floor_shows == FOREVER else 2 * floor_shows))
        width = _GROWTH * self.width
        return width <= _WIDEST and width * steps <= _MOST_WORK

    def _answer(self, index: int, evidence: Evidence, floor: Floor | None) -> Outcomes:
        crossings = self.crossings[[index]]
        crossings["first"] = evidence.first.mean if evidence.has_crossed else -1
        found = judged(crossings, self.batch[[index]], "sample")
        [outcome] = found.columns
        first_low, first_high, low, high = evidence.intervals()
        if outcome["sustained"] >= 0:
            outcome["sustained"] = max(outcome["sustained"], outcome["first"])
            if evidence.is_sustained_unclear:
                outcome["still_crossing"] = outcome["sustained_sensitive"] = True
        if outcome["floor"] > evidence.threshold and evidence.step != self.freezes_at:
            outcome["floor_is_lower_bound"] = floor is not None and floor.high == np.inf
            first_low, low, high = first_low if evidence.has_crossed else -1, -1, -1
        found.intervals = np.array([[[first_low, first_high], [low, high]]])
        return found
