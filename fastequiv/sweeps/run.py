"""Runs a sweep, here or on a cluster."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from fastequiv.endpoints import Endpoint
from fastequiv.optimizers import Optimizer
from fastequiv.problems import Quadratic
from fastequiv.progress import shows_progress
from fastequiv.sweeps.cluster import remote_workers
from fastequiv.sweeps.dispatch import Dispatcher, LocalWorker, Workers
from fastequiv.sweeps.folder import as_path, claimed
from fastequiv.sweeps.grid import Over
from fastequiv.sweeps.job import Family, Job, Reference
from fastequiv.sweeps.pace import Backlog
from fastequiv.sweeps.spec import Spec
from fastequiv.sweeps.table import Results


def run_job(
    job: Job,
    cluster: Any = None,
    path: Path | None = None,
    spec: Spec | None = None,
    on_resume: Callable[[int], None] | None = None,
) -> pd.DataFrame:
    """The job's table. With a path, work is saved there as it ends, and only what is missing there
    is computed; `on_resume` is told how many cells were found."""
    with ExitStack() as held:
        workers: Workers = LocalWorker(job)
        folder = held.enter_context(claimed(path, job, spec)) if path else None
        results = folder.results if folder else Results(job)
        backlog = folder.backlog if folder else Backlog(job.grid.size)
        if on_resume and (done := job.grid.size - len(backlog)):
            on_resume(done)
        if cluster is not None:
            workers = held.enter_context(remote_workers(cluster, job))
        Dispatcher(job, workers, backlog, results, folder).run()
        table = results.table()
        if folder:
            folder.finish(table)
        return table


@shows_progress("cells")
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
    folder: str | os.PathLike[str] | None = None,
) -> pd.DataFrame:
    """`steps_to` for every cell of `over`, or with a `reference`, `compare`: a row for each cell.

    Args:
        problem: A `Quadratic`, or a function that returns one, such as those of `families`.
        optimizer: The optimizer whose settings the axes replace, unless "optimizer" is an axis.
        q: The fraction of the initial loss to reach.
        over: A dict of axes, whose every combination is a cell, or a list or DataFrame of points.
            An axis is a setting of the optimizer, "optimizer" itself, "q", "target", "batch_size",
            a setting of the reference such as "reference.lr", or an argument of `problem`.
        target: The loss to reach, instead of `q`.
        reference: The optimizer to predict from, or "same_lr" for plain SGD at each cell's rate.
        endpoint: "first" or "sustained", for the whole sweep. By default it is "sustained" if all
            the optimizers are linear.
        methods: The predictors to judge, as in `compare`. Each must apply to some cell.
        holds: The relative error up to which a prediction holds.
        fails: The relative error from which it fails.
        max_steps: The horizon of each run.
        sustained: False stops each run at its first crossing.
        batch_size: The number of examples in a gradient, for a problem with noise.
        replicas: The number of runs to average, where noise is sampled.
        seed: The seed of sampled noise.
        cluster: A Dask client, cluster or scheduler address to run on.
        folder: Where to save finished work as it goes. The same call carries on from there, and
            another question is refused. `read_sweep` reads the finished table.

    Returns:
        A table with the axes, the step counts and their status, and any predictions and verdicts.

    Raises:
        InputError: If a value is bad, the folder holds other results, or the cells, as timed, would
            take more than seven days.

    >>> import fastequiv as fe
    >>> fe.sweep(fe.Quadratic(0.5), fe.SGD(lr=0.1), q=0.01, over={"momentum": [0, 0.9]})
       momentum  first  sustained   status  sensitive
    0       0.0     45         45  reached      False
    1       0.9      7         44  reached      False
    """
    path = None if folder is None else as_path(folder)
    job = Job(
        problem,
        optimizer,
        q,
        over,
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
    return run_job(job, cluster, path)
