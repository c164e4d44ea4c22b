"""Chunks on a Dask cluster. Dask does the scheduling, and retries what a lost worker held."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fastequiv.checks import InputError, shown
from fastequiv.engine import threads
from fastequiv.engine.native import Records
from fastequiv.sweeps.job import Job
from fastequiv.sweeps.table import compute_chunk


@contextmanager
def connected(cluster: Any) -> Iterator[Any]:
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


def _compute_alone(index: int, job: Job) -> tuple[int, Records]:
    """A worker runs a task on each of its cores already."""
    with threads.one_thread():
        return index, compute_chunk(job, index)


def compute_remotely(client: Any, job: Job, chunks: Sequence[int]) -> Iterator[tuple[int, Records]]:
    from distributed import as_completed

    # As a task's result, the job reaches each worker once and can be made again. Scattered data
    # would be lost with the workers that held it.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        shared = client.submit(_held, job, pure=False)
    # The iterator lets go of each future once it is read, and of the rest on an error.
    finished = as_completed(
        client.map(_compute_alone, chunks, job=shared, pure=False), loop=client.loop
    )
    try:
        for future in finished:
            yield future.result()
    finally:
        finished.clear()
        shared.cancel()
