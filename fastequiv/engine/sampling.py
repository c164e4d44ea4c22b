"""The expected loss from sampled noise, with a larger sample while an answer is unclear."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from fastequiv.checks import Floats, Integers
from fastequiv.counts import FOREVER
from fastequiv.engine.batch import Batch
from fastequiv.engine.evidence import Bands, Evidence
from fastequiv.engine.native import no_crossings
from fastequiv.engine.noise_floor import LEAST_REPLICAS, PATIENCE, Floor, FloorFinder, waiting_time
from fastequiv.engine.options import (
    COORDINATES_A_STRATUM,
    COPIES,
    FEWEST_STRATA,
    MAX_SAMPLED,
    MOST_REPLICAS,
    most_steps,
)
from fastequiv.engine.outcomes import Outcomes, judged
from fastequiv.engine.stepping import Curve, frozen_from, ratios_of, rounds, start_run
from fastequiv.engine.strata import Draw, draw
from fastequiv.engine.watching import freeze, note

_GROWTH = 8  # from one sample's size to the next
_FINER = 4  # from one number of strata to the next
_HOPELESS = 12  # an excess, at the most strata allowed; a flat spectrum has 16
_MARGIN = 1.25  # on a number of draws that should be just enough
_MEMORY_OF_A_MEMBER = 4  # of a stratum, over that of one replica of a coordinate
_USUAL_REPLICAS = 32
_WIDEST = 1 << 17  # coordinates times replicas, beyond which a sample is not grown
_MOST_WORK = 1 << 29  # coordinate-steps that a grown sample may be expected to take


@dataclass(frozen=True)
class _Size:
    """How large a sample is."""

    replicas: int
    strata: int | None  # None for every coordinate
    times: int = 1  # independent runs of each, in one replica

    @classmethod
    def least(cls, batch: Batch) -> "_Size":
        stratifies = batch.options.stratifies(batch.optimizer, batch.problems.size)
        strata = FEWEST_STRATA if stratifies and not batch.is_joint else None
        return cls(batch.options.replicas, strata)


def answer(batch: Batch) -> Outcomes:
    """Each question is answered by the first sample that is clear about it."""
    outcomes, waiting = Outcomes.empty(len(batch)), {_Size.least(batch): list(range(len(batch)))}
    while waiting:
        size = next(iter(waiting))
        places = waiting.pop(size)
        for index, found in _Questions(_Sample(batch[places], size)).answers():
            if isinstance(found, _Size):
                waiting.setdefault(found, []).append(places[index])
            else:
                outcomes.put([places[index]], found)
    return outcomes


def curve(batch: Batch, steps: Integers | int) -> Floats:
    """The replicas' mean ratio after each of the sorted `steps`, or after every step up to one."""
    size, found = _Size.least(batch), Curve(steps)
    while True:
        sample = _Sample(batch, size)
        for step, ratios in sample.rounds(0, found.horizon, is_watched=size.strata is not None):
            with np.errstate(over="ignore"):
                is_wanted = found.add(step, ratios.mean(axis=1))
            if is_wanted and (finer := sample.finer(found.horizon)):
                size = finer
                break
        else:
            return found.ratios
        del sample  # before the next takes its memory


class _Sample:
    """One set of replicas. Its rounds do not depend on the questions, so no answer does either."""

    def __init__(self, asked: Batch, size: _Size) -> None:
        self.asked, self.size = asked, size
        # Everything that was drawn is stepped.
        options = replace(asked.options, replicas=size.replicas, method="step")
        self.drawn: Draw | None = None
        if size.strata is None:
            problems = asked.problems.with_copies(size.times)
        else:
            self.drawn = draw(asked.problems, size.strata, size.replicas, options.seed, size.times)
            problems = self.drawn.problems
        self.batch = replace(asked, problems=problems, options=options)
        self.width: int = problems.step_cost * size.replicas
        self.weights, self.run = problems.weight_columns(), start_run(self.batch)

    def rounds(self, begin: int, end: int, is_watched: bool) -> Iterator[tuple[int, Floats]]:
        """Steps on. Gives the step before each round, and each replica's ratios during it."""
        schedule, horizon = self.batch.optimizer.rate_schedule, self.asked.options.max_steps
        if schedule and horizon:  # a user's function need not be defined past it
            schedule = schedule.held_from(horizon - 1)
        for step, factors, length in rounds(schedule, self.width, end, is_watched, begin):
            yield step, ratios_of(self.run, self.batch.problems, factors, length)

    def horizon(self, strata: int | None) -> int:
        """That of a sample of this many strata, which growing it in other ways does not shorten."""
        rows = self.asked.problems.with_copies().step_cost if strata is None else COPIES * strata
        return replace(self.asked.options, method="step").horizon(self.asked.optimizer, rows)

    def finer(self, steps: int) -> _Size | None:
        """The sample to take next, if the strata now make this one vary more than a sample of every
        coordinate would, and if a finer one can take that many steps."""
        if self.drawn is None or self.size.strata is None:
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            excess = self.drawn.excess(self.weights * self.run.errors() ** 2)
        if excess <= 1:
            return None
        for size in self._finer_sizes(self.size.strata, excess):
            if size.strata is None:
                width = memory = size.replicas * self.asked.problems.size
            else:
                width = size.replicas * size.times * COPIES * size.strata
                memory = _MEMORY_OF_A_MEMBER * width
            if memory <= MAX_SAMPLED and steps <= min(self.horizon(size.strata), most_steps(width)):
                return size
        return None

    def _finer_sizes(self, strata: int, excess: float) -> Iterator[_Size]:
        """The likeliest to be enough at the least cost comes first."""
        replicas, most = self.size.replicas, self.asked.problems.size // COORDINATES_A_STRATUM
        # The excess falls as the square of the number of strata at first, and then as that number.
        if strata > FEWEST_STRATA and excess * strata > _HOPELESS * most:
            yield _Size(replicas, None)
        if excess > _FINER**2 and strata * _FINER**2 <= most:
            yield _Size(replicas, strata * _FINER**2)
        if strata * _FINER <= most:
            yield _Size(replicas, strata * _FINER)
            return
        # The whole variance, of which the excess is a part, falls as the number of draws.
        times = np.ceil(_MARGIN * (1 + excess) / COPIES)
        if self.size.times == 1 and times * self.batch.problems.size <= 3 * most:
            yield _Size(replicas, strata, int(times))
        yield _Size(replicas, None)


class _Questions:
    """What one sample says to each of its questions."""

    def __init__(self, sample: _Sample) -> None:
        batch = self.batch = sample.batch
        self.problems, self.optimizer, self.options = batch.problems, batch.optimizer, batch.options
        self.sample, self.width = sample, sample.width
        self.horizon, self.sustained = sample.horizon(sample.size.strata), batch.judges_sustained
        self.freezes_at = frozen_from(self.optimizer)
        self.thresholds, self.crossings = batch.thresholds, no_crossings(len(batch))
        is_paired = sample.drawn is not None
        self.finder = FloorFinder(sample.weights, self.optimizer, sample.run, is_paired)

    def answers(self) -> Iterator[tuple[int, Outcomes | _Size]]:
        """Each question's index and its answer, or the larger sample that it takes."""
        open_questions = {
            index: Evidence(threshold, self.horizon, self.sustained)
            for index, threshold in enumerate(self.thresholds.tolist())
        }
        last_step = min(self.horizon, most_steps(self.width), self.freezes_at)
        # A crossing just short of the horizon is confirmed by the steps after it.
        very_last = min(2 * last_step + 8, self.freezes_at)
        for step, ratios in chain(
            self.sample.rounds(0, last_step, True), self.sample.rounds(last_step, very_last, True)
        ):
            end = step + len(ratios)
            bands, floor = Bands(step + 1, ratios), self.finder.look(end, ratios)
            if step < last_step:
                no_gaps = np.zeros(len(ratios))
                note(self.crossings, self.thresholds, self.problems, bands.mean, no_gaps, 0.0)
            # Strata can widen an interval only at steps whose band holds its threshold.
            at_stake = [i for i, one in open_questions.items() if bands.holds(one.threshold)]
            needed = last_step if self.sustained else min(2 * end, self.horizon)
            if at_stake and step < last_step and (finer := self.sample.finer(needed)):
                for index in at_stake:
                    del open_questions[index]
                    yield index, finer
            for index, evidence in list(open_questions.items()):
                evidence.add(bands)
                is_over = self._apply_ending(index, evidence, bands, floor)
                is_over |= evidence.step >= last_step and not evidence.awaits_confirmation
                if self._is_unclear(index, evidence, bands) and self._can_grow(evidence.step):
                    yield index, self._grown()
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
        if self.batch.is_joint and self.options.replicas >= MOST_REPLICAS:
            return False
        width = _GROWTH * self.width
        return width <= _WIDEST and width * steps <= _MOST_WORK

    def _grown(self) -> _Size:
        size = self.sample.size
        if size.replicas < _USUAL_REPLICAS:
            return replace(size, replicas=_USUAL_REPLICAS)
        if self.batch.is_joint:  # copies within one replica would see each other
            return replace(size, replicas=min(_GROWTH * size.replicas, MOST_REPLICAS))
        return replace(size, times=_GROWTH * size.times)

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
