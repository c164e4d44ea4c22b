"""Steps one run whose curve is exact, and watches for its crossings."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fastequiv.checks import Floats
from fastequiv.counts import FOREVER
from fastequiv.engine.batch import Batch
from fastequiv.engine.native import Records, doubles, lib, no_crossings, records
from fastequiv.engine.options import most_steps
from fastequiv.engine.outcomes import Outcomes, judged
from fastequiv.engine.problem_batch import ProblemBatch
from fastequiv.engine.runs import LossRun
from fastequiv.engine.stepping import frozen_from, ratios_of, rounds, start_run
from fastequiv.engine.tails import Tail, only_falls
from fastequiv.engine.twins import Twin


def answer(batch: Batch) -> Outcomes:
    return judged(watch(batch), batch, "step")


def watch(batch: Batch, budget: int = FOREVER) -> Records:
    """The crossings of one run, from at most `budget` steps."""
    last_step = min(batch.horizon, most_steps(batch.problems.size), budget)
    watcher = Watcher(batch, last_step)
    watcher.advance(last_step)
    return watcher.crossings


class Watcher:
    """A run that goes as far as it is asked, or until its questions are answered."""

    def __init__(self, batch: Batch, last_step: int) -> None:
        self.batch, self.freezes_at = batch, frozen_from(batch.optimizer)
        self.last_step = min(last_step, self.freezes_at)
        self.crossings = no_crossings(len(batch))
        self.step, self.is_done = 0, False
        self.tail = None
        if batch.optimizer.linear_rule and self.freezes_at == FOREVER:
            self.tail = Tail(batch)

    @cached_property
    def _runs(self) -> tuple[LossRun, Twin]:
        run = start_run(self.batch)
        return run, Twin(self.batch, run)

    def advance(self, end: int) -> None:
        batch, tail = self.batch, self.tail
        may_stop = not batch.judges_sustained or bool(tail and tail.next_look < self.last_step)
        end = self.step if self.is_done else min(end, self.last_step)
        schedule, size = batch.optimizer.rate_schedule, batch.problems.size
        for _, factors, length in rounds(schedule, size, end, may_stop, self.step):
            self._take_round(factors, length)
            self.is_done = self._is_answered() or self._ends_by_proof()
            if self.is_done:
                return

    def _take_round(self, factors: Floats | None, length: int) -> None:
        problems, thresholds, (run, twin) = self.batch.problems, self.batch.thresholds, self._runs
        with np.errstate(over="ignore", invalid="ignore"):
            ratios = ratios_of(run, problems, factors, length)
            gaps = twin.gaps(self.step, factors, ratios, self.crossings)
        note(self.crossings, thresholds, problems, ratios, gaps, twin.quiet)
        self.step += length
        if self.step == self.freezes_at:
            freeze(self.crossings, thresholds, ratios[-1])

    def _is_answered(self) -> bool:
        return bool(is_answered(self.crossings, self.batch.judges_sustained).all())

    def _ends_by_proof(self) -> bool:
        tail, step, (run, twin) = self.tail, self.step, self._runs
        is_last_look = step == self.batch.horizon and self.batch.optimizer.linear
        is_last_look = is_last_look and not only_falls(self.batch)
        if tail is None or not (tail.next_look <= step < self.last_step or is_last_look):
            return False
        tail.look(run, step, self.crossings, is_trusted=not twin.is_needed)
        return tail.is_done or self._is_answered()


def is_answered(crossings: Records, sustained: bool) -> NDArray[np.bool_]:
    settled: NDArray[np.bool_] = crossings["through"] == FOREVER
    return settled if sustained else settled | (crossings["first"] >= 0)


def note(
    crossings: Records,
    thresholds: Floats,
    problems: ProblemBatch,
    ratios: Floats,
    gaps: Floats,
    quiet: float,
) -> None:
    """Adds the next steps to each threshold's crossings."""
    lib.fe_watch(
        doubles(ratios),
        doubles(gaps),
        len(ratios),
        problems.initial_loss[0],
        quiet,
        doubles(thresholds),
        records("fe_crossings", crossings),
        len(crossings),
    )


def freeze(crossings: Records, thresholds: Floats, ratio: Floats | float) -> None:
    """What is true of the last step is true of all later ones."""
    running = crossings["through"] != FOREVER
    crossings["last_doubt"][running & (crossings["last_doubt"] == crossings["through"])] = FOREVER
    crossings["last_above"][running & (ratio > thresholds)] = FOREVER
    crossings["floor"][running], crossings["through"] = ratio, FOREVER
