"""Cuts the cells that are left into pieces that take seconds, by what earlier pieces took."""

import bisect
import math
from collections.abc import Iterable

from fastequiv.sweeps.job import Job
from fastequiv.sweeps.pieces import Attempt, Piece
from fastequiv.sweeps.waves import Waves

PATIENCE = 20.0  # seconds: the most finished work that a kill can cost
LONGEST = 1 << 15  # cells: more would only take memory

_LEAST_PATIENCE = 2.0
_USUAL_SECONDS = 5.0
_SECONDS_TO_FILL_THE_LANES = 12.0
_MARGIN = 4  # a piece may take this many times what is expected of it
_FIRST_IN_ARRAYS = 1024  # cells: with nothing to save, a small sweep is best done in one call
_FIRST_WAVES = 4
_BOLD_GROWTH, _WARY_GROWTH, _CUT = 32, 2, 16


class Backlog:
    """The stretches of the work that are neither done nor under way, in order."""

    def __init__(self, size: int, done: Iterable[tuple[int, int]] = ()) -> None:
        self.stretches: list[tuple[int, int]] = []
        reached = 0
        for begin, end in [*sorted(done), (size, size)]:
            if begin > reached:
                self.stretches.append((reached, begin))
            reached = max(reached, end)

    def __len__(self) -> int:
        return sum(end - begin for begin, end in self.stretches)

    def locate(self, share: float) -> tuple[int, int, int]:
        """The cell that has this share of the backlog before it, and its stretch's two ends."""
        skipped = int(share * len(self))
        for begin, end in self.stretches:
            if skipped < end - begin:
                break
            skipped -= end - begin
        return begin + skipped, begin, end

    def take(self, piece: Piece) -> None:
        index = bisect.bisect(self.stretches, (piece.begin, math.inf)) - 1
        begin, end = self.stretches[index]
        sides = (begin, piece.begin), (piece.end, end)
        self.stretches[index : index + 1] = [side for side in sides if side[0] < side[1]]

    def put_back(self, piece: Piece) -> None:
        begin, end = piece.begin, piece.end
        index = bisect.bisect(self.stretches, (begin, end))
        if index < len(self.stretches) and self.stretches[index][0] == end:
            end = self.stretches.pop(index)[1]
        if index and self.stretches[index - 1][1] == begin:
            index -= 1
            begin = self.stretches.pop(index)[0]
        self.stretches.insert(index, (begin, end))


def _is_in_arrays(job: Job) -> bool:
    """Whether no cell takes Python work of its own."""
    builds_each_problem = job.has_users_family and job.owned["problem"]
    predicts_in_arrays = all(one.in_arrays for one in job.predictors)
    return job.side_by_side and predicts_in_arrays and not builds_each_problem


class Pace:
    """Chooses each piece's length and patience.

    Pieces grow fast until one is given up. Then they are cut short and grow back slowly, since
    cheap cells may soon give way to dear ones again.
    """

    def __init__(self, job: Job, threads: int, saving: bool) -> None:
        self._waves = Waves(job, threads)
        self._wave = self._waves.length(0)
        in_one_call = _is_in_arrays(job) and not saving
        self._length = _FIRST_IN_ARRAYS if in_one_call else _FIRST_WAVES * self._wave
        self._patience, self._longest_seconds = PATIENCE, 0.0
        self._growth = _BOLD_GROWTH
        self._seconds_between_growths = self._seconds_since_growth = 0.0
        self._keeps_together = True  # until cells that step at once prove slow in other ways

    def cut(self, begin: int, limit: int, fair_share: int) -> Piece:
        """The next piece, which ends by `limit`, and exceeds `fair_share` only to fill a vector."""
        waves, length = self._waves, min(self._length, fair_share)
        limit = min(limit, begin + LONGEST)
        if not self._keeps_together:
            end = min(begin + length, limit)
            return Piece(begin, end, math.inf if end == begin + 1 else self._patience)
        self._wave, abreast = waves.length(begin), waves.abreast(begin)
        if min(length, limit - begin) <= abreast:
            end = min(begin + abreast, limit)
            return Piece(begin, end, math.inf if end == begin + 1 else PATIENCE, side_by_side=True)
        if length < min(limit - begin, fair_share):
            length -= length % abreast
        return Piece(begin, min(waves.after(begin + length - 1, 1), limit), self._patience)

    def learn(self, attempt: Attempt) -> None:
        cells, seconds = len(attempt.piece), max(attempt.least, 1e-6)
        if attempt.records is None:
            self._shrink(attempt)
        else:
            self._grow(cells, seconds)
        self._longest_seconds = max(self._longest_seconds, seconds)
        expected = max(self._longest_seconds, seconds * self._length / cells)
        self._patience = min(max(_MARGIN * expected, _LEAST_PATIENCE), PATIENCE)

    def _shrink(self, given_up: Attempt) -> None:
        """The length always falls, down to one cell, which is never given up."""
        self._length = max(min(self._length, len(given_up.piece)) // _CUT, 1)
        if given_up.piece.side_by_side:
            self._keeps_together = False
        self._growth = _WARY_GROWTH
        self._seconds_between_growths, self._seconds_since_growth = given_up.seconds / _CUT, 0.0

    def _grow(self, cells: int, seconds: float) -> None:
        most = self._length
        self._seconds_since_growth += seconds
        if self._seconds_since_growth >= self._seconds_between_growths:
            most, self._seconds_since_growth = max(most, cells * self._growth), 0.0
        speed = cells / seconds
        wanted = max(speed * _USUAL_SECONDS, min(self._wave, speed * _SECONDS_TO_FILL_THE_LANES), 1)
        self._length = int(min(wanted, most, LONGEST))
