"""Runs a sweep, here or on a cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import pandas as pd

from fastequiv.endpoints import Endpoint
from fastequiv.engine.native import Records
from fastequiv.optimizers import Optimizer
from fastequiv.problem import Quadratic
from fastequiv.sweeps.cluster import compute_remotely, connected
from fastequiv.sweeps.grid import Over
from fastequiv.sweeps.job import Family, Job, Reference
from fastequiv.sweeps.table import Results, compute_chunk

Computer = Callable[[Sequence[int]], Iterator[tuple[int, Records]]]


@contextmanager
def computer_for(job: Job, cluster: Any) -> Iterator[Computer]:
    """A function from chunks' numbers to finished chunks. Refuses a job that is too long."""
    if cluster is None:
        job.check_duration()
        yield lambda chunks: ((index, compute_chunk(job, index)) for index in chunks)
        return
    with connected(cluster) as client:
        # A batch queue may not have started any worker yet.
        job.check_duration(max(sum(client.nthreads().values()), 256))
        yield partial(compute_remotely, client, job)


def sweep(
    problem: Quadratic | Family,
    optimizer: Optimizer | None = None,
    q: float | None = None,
    *,
    over: Over,
    target: float | None = None,
    reference: Reference = None,
    endpoint: Endpoint | None = None,
    methods: str | Sequence[str] | None = None,
    holds: float = 0.05,
    fails: float = 0.5,
    max_steps: int | None = None,
    sustained: bool = True,
    batch_size: float | None = None,
    replicas: int = 32,
    seed: int = 0,
    cluster: Any = None,
) -> pd.DataFrame:
    """`steps_to` for every cell of `over`, or with a `reference`, `compare`: a row for each cell.

    `over` is a dict of axes, whose every combination is a cell, or a list of points. An axis is
    any setting of the optimizer, "optimizer" itself, "q", "target", "batch_size", a setting of the
    reference such as "reference.lr", or an argument of `problem` if that is a function, such as
    those of `fastequiv.families`. `reference="same_lr"` is plain SGD at each cell's own rate.
    `cluster` is a Dask client, cluster or scheduler address.

    >>> import fastequiv as fe
    >>> fe.sweep(fe.Quadratic(0.5), fe.SGD(lr=0.1), q=0.01, over={"momentum": [0, 0.9]})
       momentum  first  sustained   status  sensitive
    0       0.0     45         45  reached      False
    1       0.9      7         44  reached      False
    """
    job = Job(
        *(problem, optimizer, q, over),
        target=target,
        reference=reference,
        endpoint=endpoint,
        methods=methods,
        holds=holds,
        fails=fails,
        max_steps=max_steps,
        sustained=sustained,
        batch_size=batch_size,
        replicas=replicas,
        seed=seed,
    )
    with computer_for(job, cluster) as compute:
        results = Results(job)
        for index, chunk in compute(results.chunks):
            results.add(index, chunk)
    return results.table()
