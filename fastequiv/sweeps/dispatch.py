"""Hands a sweep's pieces to whoever computes them, until none is left."""

from typing import Protocol

from fastequiv import progress
from fastequiv.sweeps.folder import Folder
from fastequiv.sweeps.guard import Guard
from fastequiv.sweeps.job import Job
from fastequiv.sweeps.pace import Backlog, Pace
from fastequiv.sweeps.pieces import Attempt, Piece, attempt
from fastequiv.sweeps.table import Results
from fastequiv.threads import get_threads


class Workers(Protocol):
    threads: int  # for each piece

    def slots(self) -> int:
        """How many pieces can run at once."""

    def most_slots(self) -> int:
        """How many the guard may count on, in time."""

    def busy(self) -> int:
        """How many pieces were started and not yet collected."""

    def start(self, piece: Piece) -> None: ...

    def collect(self) -> list[Attempt]: ...


class LocalWorker:
    """One piece at a time on all cores, so that a user's family stays on the calling thread."""

    def __init__(self, job: Job) -> None:
        self._job, self.threads = job, get_threads()
        self._waiting: list[Piece] = []

    def slots(self) -> int:
        return 1

    def most_slots(self) -> int:
        return 1

    def busy(self) -> int:
        return len(self._waiting)

    def start(self, piece: Piece) -> None:
        self._waiting.append(piece)

    def collect(self) -> list[Attempt]:
        return [attempt(self._job, self._waiting.pop())]


class Dispatcher:
    def __init__(
        self, job: Job, workers: Workers, backlog: Backlog, results: Results, folder: Folder | None
    ) -> None:
        self._job, self._workers, self._backlog = job, workers, backlog
        self._results, self._folder = results, folder
        self._done = job.grid.size - len(backlog)

    def run(self) -> None:
        workers, backlog = self._workers, self._backlog
        pace = Pace(self._job, workers.threads, saving=self._folder is not None)
        guard = Guard(self._job, backlog, workers.threads, self._run_alone)
        suspicious = False
        while backlog or workers.busy():
            slots = workers.slots()
            if suspicious and not workers.busy():
                guard.survey(workers.most_slots())
                suspicious = False
            fair_share = -(-len(backlog) // slots)
            while backlog and not suspicious and workers.busy() < slots:
                self._start(pace.cut(*backlog.stretches[0], fair_share))
            for ended in self._collect():
                pace.learn(ended)
                suspicious |= guard.suspects(ended, slots)

    def _run_alone(self, piece: Piece) -> Attempt:
        self._start(piece)
        while not (ended := self._collect()):
            pass
        return ended[0]

    def _start(self, piece: Piece) -> None:
        self._backlog.take(piece)
        self._workers.start(piece)

    def _collect(self) -> list[Attempt]:
        progress.report(self._done, self._job.grid.size, "cells")
        attempts = self._workers.collect() if self._workers.busy() else []
        for ended in attempts:
            if ended.records is None:
                self._backlog.put_back(ended.piece)
                continue
            if self._folder:
                self._folder.save(ended.piece.begin, ended.records, ended.digests)
            self._results.add(ended.piece.begin, ended.records)
            self._done += len(ended.piece)
        return attempts
