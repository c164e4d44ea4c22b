"""One attempt at a stretch of a sweep's cells, which is given up if it takes too long."""

import math
from dataclasses import dataclass
from time import monotonic

from fastequiv import threads
from fastequiv.engine import Records
from fastequiv.sweeps.job import Digests, Job
from fastequiv.sweeps.table import compute_chunk

_SECONDS_FOR_A_SPEED = 0.5


@dataclass(frozen=True)
class Piece:
    """Cells `begin` to `end − 1` in the order of the work.

    Attributes:
        patience: The seconds after which it is given up.
        side_by_side: Whether all its runs step at once. They would end no sooner apart, so only
            time without any steps counts against the patience.
    """

    begin: int
    end: int
    patience: float
    side_by_side: bool = False

    def __len__(self) -> int:
        return self.end - self.begin


@dataclass(frozen=True)
class Attempt:
    """What came of a piece.

    Attributes:
        piece: What was tried.
        seconds: The time spent.
        least: The time that the whole piece takes at least.
        most: The time that it takes if its runs go on to their horizon; infinite if unknown.
        records: A record for each cell, or None if the piece was given up.
        digests: The digest of each cell's problem, if the job keeps those.
    """

    piece: Piece
    seconds: float
    least: float
    most: float
    records: Records | None = None
    digests: Digests | None = None


class _Overrun(BaseException):
    """Like Ctrl-C, it must pass through any handler in a user's function."""


class _Timer:
    """Times a piece, and from the speed of its furthest run foresees that run's end."""

    def __init__(self, piece: Piece, runs_to_horizon: bool) -> None:
        self._piece, self._runs_to_horizon = piece, runs_to_horizon
        self._began = self._stepped = monotonic()
        # Times, each with the share of the horizon covered. Compiling comes before the first.
        self._first: tuple[float, float] | None = None
        self._furthest = self._began, 0.0

    def see(self, step: int, horizon: int | None) -> None:
        self._stepped = monotonic()
        if horizon and step / horizon > self._furthest[1]:
            self._furthest = self._stepped, step / horizon
            self._first = self._first or self._furthest

    def seconds(self) -> float:
        return monotonic() - self._began

    def most(self) -> float:
        (then, covered_then), (now, covered) = self._first or self._furthest, self._furthest
        if now - then < _SECONDS_FOR_A_SPEED or covered <= covered_then:
            return math.inf
        left = (1 - covered) * (now - then) / (covered - covered_then)
        return max(now + left - self._began, self.seconds())

    def least(self) -> float:
        most = self.most()
        return most if self._runs_to_horizon and most < math.inf else self.seconds()

    def check(self) -> None:
        spent = monotonic() - self._stepped if self._piece.side_by_side else self.least()
        if spent > self._piece.patience:
            raise _Overrun


def attempt(job: Job, piece: Piece) -> Attempt:
    # Any number of cells may share this problem, so building it says nothing of their cost.
    job.problem_at(job.grid.cell_at(piece.begin))
    timer = _Timer(piece, job.runs_to_horizon)
    try:
        with threads.reporting(timer.see), threads.interruptible(timer.check):
            records = compute_chunk(job, piece.begin, piece.end)
    except _Overrun:
        return Attempt(piece, timer.seconds(), timer.least(), timer.most())
    seconds = timer.seconds()
    return Attempt(piece, seconds, seconds, seconds, records, job.digests(piece.begin, piece.end))
