"""Refuses a sweep that would take too long, by timing cells from all over it."""

import math
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

import numpy as np

from fastequiv.checks import InputError
from fastequiv.sweeps.job import Job
from fastequiv.sweeps.pace import LONGEST, PATIENCE, Backlog
from fastequiv.sweeps.pieces import Attempt, Piece
from fastequiv.sweeps.waves import Waves

MOST_DAYS = 7

_DAY = 86_400
_WORTH_A_SURVEY = 300.0  # seconds of work ahead
_FIRST_PAUSE = 600.0  # seconds between surveys, which doubles
_FEWEST_SAMPLES, _MOST_SAMPLES = 6, 128
_SECONDS_TO_PASS, _SECONDS_TO_REFUSE = 6.0, 15.0
_SAMPLE_PATIENCE = 1.0
_SAMPLE_GROWTH = 8
# A run that may stop at any step is taken to last at most this many times what was seen of it.
_FORESIGHT = 6
# Its multiples spread evenly, and fall in step with no axis.
_GOLDEN = (math.sqrt(5) - 1) / 2


class _Sample(NamedTuple):
    """The seconds that a cell takes at least and at most, around one place in the backlog."""

    least: float
    most: float
    share: float


class Guard:
    """Watches the pieces, and when much seems to lie ahead, surveys the backlog.

    The first cells say little about the rest, so only a survey refuses. It tries its samples with
    `run`, which keeps those that get done.
    """

    def __init__(
        self, job: Job, backlog: Backlog, threads: int, run: Callable[[Piece], Attempt]
    ) -> None:
        self._backlog, self._threads, self._run = backlog, threads, run
        self._waves = Waves(job, threads)
        self._alarm, self._pause, self._resumes = _WORTH_A_SURVEY, _FIRST_PAUSE, -math.inf
        self._longest = _FORESIGHT * PATIENCE  # what an unfinished piece is taken to last at most

    def suspects(self, attempt: Attempt, slots: int) -> bool:
        """Whether a survey is due, if all the cells that are left are like these."""
        self._longest = max(self._longest, attempt.least)
        ahead = self._sample(attempt, 0).most * len(self._backlog) / slots
        return ahead > self._alarm and monotonic() >= self._resumes

    def survey(self, slots: int) -> None:
        """Raises if the backlog is too long for this many pieces at a time."""
        allowed = MOST_DAYS * _DAY * slots / len(self._backlog)  # seconds a cell
        samples = self._samples(allowed)
        least, most, shares = np.array(samples).T
        costs = most
        unfinished = np.flatnonzero(most > least)
        if self._backlog and unfinished.size and most.mean() > allowed:
            # Much hangs on when the unfinished runs would stop, so a typical one gets more time.
            typical = unfinished[most[unfinished].argsort()[len(unfinished) // 2]]
            retried = self._try(shares[typical], 1, PATIENCE)
            costs = np.clip(self._sample(retried, 0).most, least, most)
        days = costs.mean() * len(self._backlog) / slots / _DAY
        if days > MOST_DAYS:
            cores = slots * self._threads
            raise InputError(
                f"timed at {len(samples)} places, the {len(self._backlog):,} cells that are left "
                f"would take about {days:,.0f} days on {cores} core{'' if cores == 1 else 's'}, "
                f"and the limit is {MOST_DAYS}: use fewer cells, steps or coordinates, or more "
                "cores"
            )
        self._alarm, self._resumes = MOST_DAYS * _DAY, monotonic() + self._pause
        self._pause *= 2

    def _samples(self, allowed: float) -> list[_Sample]:
        """Stops early if even the cheaper half is too dear. A mean that rests on a few dear
        samples may be chance, so it gets the most time."""
        began = monotonic()
        samples: list[_Sample] = []
        while self._backlog and len(samples) < _MOST_SAMPLES:
            samples.append(self._measure((0.5 + len(samples) * _GOLDEN) % 1, allowed))
            if len(samples) < _FEWEST_SAMPLES:
                continue
            costs = np.sort([sample.most for sample in samples])
            beyond_chance = costs[: len(costs) // 2 + 1].mean() > allowed
            budget = _SECONDS_TO_REFUSE if costs.mean() > allowed else _SECONDS_TO_PASS
            if beyond_chance or monotonic() - began > budget:
                break
        return samples

    def _measure(self, share: float, allowed: float) -> _Sample:
        """Cells that look too dear are timed again and in greater numbers, since compiling and
        whatever else they share is paid only once."""
        rounds, attempt = 1, self._try(share, 1, _SAMPLE_PATIENCE)
        sample, again = self._sample(attempt, share), True
        while again and sample.most > allowed and self._backlog:
            rounds *= _SAMPLE_GROWTH if _is_quick(attempt) else 1
            attempt = self._try(share, rounds, _SAMPLE_PATIENCE)
            earlier, sample = sample, self._sample(attempt, share)
            if attempt.records is None and rounds > 1:
                sample = sample._replace(most=max(sample.least, earlier.most))
            again = _is_quick(attempt) and rounds < LONGEST
        return sample

    def _try(self, share: float, rounds: int, patience: float) -> Attempt:
        """Tries enough cells to fill the lanes and cores this many times."""
        position, first, last = self._backlog.locate(share)
        length = min(rounds * self._waves.length(position), LONGEST)
        begin = max(first, self._waves.after(min(position, max(last - length, first)), 0))
        return self._run(Piece(begin, min(begin + length, last), patience))

    def _sample(self, attempt: Attempt, share: float) -> _Sample:
        most = max(attempt.least, min(attempt.most, self._longest))
        return _Sample(attempt.least / len(attempt.piece), most / len(attempt.piece), share)


def _is_quick(attempt: Attempt) -> bool:
    return attempt.records is not None and attempt.seconds < _SAMPLE_PATIENCE / _SAMPLE_GROWTH
