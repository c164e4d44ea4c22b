"""Pieces on a Dask cluster. Dask does the scheduling, and retries what a lost worker held."""

import warnings
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from typing import Any

from fastequiv import threads
from fastequiv.checks import InputError, shown
from fastequiv.sweeps.job import Job
from fastequiv.sweeps.pieces import Attempt, Piece, attempt

_POLL_SECONDS = 0.2
_LEAST_CORES = 256  # a batch queue may not have started its workers yet


@contextmanager
def _connected(cluster: Any) -> Iterator[Any]:
    """A client for a Dask client, cluster or scheduler address."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError('a cluster needs Dask: pip install ".[dask]" in the checkout') from None
    if isinstance(cluster, Client):
        yield cluster
        return
    if not cluster or not (isinstance(cluster, str) or hasattr(cluster, "scheduler_address")):
        raise InputError(f"cluster must be a Dask client, cluster or address, got {shown(cluster)}")
    try:
        client = Client(cluster, set_as_default=False, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {cluster}: {error}") from None
    with client:
        yield client


def _held(job: Job) -> Job:
    return job


def _attempt_alone(job: Job, piece: Piece) -> Attempt:
    """A worker runs a task on each of its cores already."""
    with threads.one_thread():
        return attempt(job, piece)


class RemoteWorkers:
    """Tries a piece on each thread of a cluster."""

    threads = 1

    def __init__(self, client: Any, shared_job: Any) -> None:
        self._client, self._shared_job = client, shared_job
        self.executor = client.get_executor(pure=False)
        self._running: set[Future[Attempt]] = set()

    def slots(self) -> int:
        return max(int(sum(self._client.nthreads().values())), 1)

    def most_slots(self) -> int:
        return max(self.slots(), _LEAST_CORES)

    def busy(self) -> int:
        return len(self._running)

    def start(self, piece: Piece) -> None:
        self._running.add(self.executor.submit(_attempt_alone, self._shared_job, piece))

    def collect(self) -> list[Attempt]:
        """Returns soon even if nothing has ended, so that workers who join get work."""
        ended, self._running = wait(self._running, _POLL_SECONDS, FIRST_COMPLETED)
        return [future.result() for future in ended]


@contextmanager
def remote_workers(cluster: Any, job: Job) -> Iterator[RemoteWorkers]:
    with _connected(cluster) as client:
        # As a task's result, the job reaches each worker once and can be made again. Scattered
        # data would be lost with the workers that held it.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            shared_job = client.submit(_held, job, pure=False)
        workers = RemoteWorkers(client, shared_job)
        try:
            yield workers
        finally:
            workers.executor.shutdown(wait=False)
            shared_job.cancel()
