"""A sweep's results: computed in chunks of plain records, then joined into a tidy table."""

from typing import Any

import numpy as np
import pandas as pd

from fastequiv import counts, predictors
from fastequiv.checks import Integers
from fastequiv.endpoints import OBTAINED_BY, Status
from fastequiv.engine import STATUSES, Records
from fastequiv.sweeps.cells import Cells, run_cells
from fastequiv.sweeps.job import Job
from fastequiv.sweeps.predictions import questions_for
from fastequiv.verdicts import VERDICTS, trusted


def record_type(job: Job) -> np.dtype[Any]:
    """What is kept of a cell, and stored on disk. Counts are as in `fastequiv.counts`."""
    fields = [("first", "<i8"), ("sustained", "<i8"), ("status", "i1"), ("sensitive", "?")]
    if job.options.batch_size is not None or "batch_size" in job.grid.axes:
        fields += [("floor", "<f8")]
    if job.sampled:
        fields += [("low", "<i8"), ("high", "<i8")]
    if job.compresses and "method" not in job.grid.axes:
        fields += [("method", "i1")]
    if job.reference is not None:
        fields += [("t0", "<i8"), ("reference_status", "i1"), ("trusted", "?")]
    return np.dtype(fields + [(name, "<i8") for name in job.predictor_names])


def compute_chunk(job: Job, begin: int, end: int) -> Records:
    _, codes = job.grid.work(begin, end)
    cells = Cells(job, codes)
    chunk = np.empty(len(cells), record_type(job))
    for chosen, alike in cells.alike():
        runs, q = run_cells(alike, "optimizer")
        columns = {name: runs[name] for name in ("first", "sustained", "status", "method")}
        columns["low"], columns["high"] = runs.interval(job.endpoint).T
        columns["sensitive"] = runs["first_sensitive"] | runs["sustained_sensitive"]
        columns["floor"] = np.where(runs.has_status(Status.NEVER), runs["floor"], np.nan)
        if job.reference is not None:
            theirs, _ = run_cells(alike, "reference")
            t0 = columns["t0"] = theirs[job.endpoint]
            columns["reference_status"] = theirs["status"]
            columns["trusted"] = trusted(theirs, runs, job.endpoint)
            questions = questions_for(alike, t0, q)
            for one in job.predictors:
                columns[one.name] = counts.storable(predictors.predict(one, questions))
        for name in chunk.dtype.names or ():
            chunk[name][chosen] = columns[name]
    return chunk


def _counts(steps: Integers) -> Any:
    return pd.arrays.IntegerArray(steps, counts.not_finite(steps))


def _named(codes: Any, names: tuple[str, ...]) -> Any:
    return pd.Categorical.from_codes(codes, pd.Index([str(name) for name in names]))


class Results:
    """Collects chunks, in any order, into the rows' order."""

    def __init__(self, job: Job) -> None:
        self.job = job
        fields = record_type(job)
        self.columns = {name: np.empty(job.grid.size, fields[name]) for name in fields.names or ()}

    def add(self, begin: int, chunk: Records) -> None:
        rows, _ = self.job.grid.work(begin, begin + len(chunk))
        for name, column in self.columns.items():
            column[rows] = chunk[name]

    def table(self) -> pd.DataFrame:
        job, found = self.job, self.columns
        codes = job.grid.codes(np.arange(job.grid.size))
        table = {name: axis.column(codes.pop(name)) for name, axis in job.grid.axes.items()}
        table |= {name: _counts(found[name]) for name in ("first", "sustained")}
        table |= {"status": _named(found["status"], STATUSES), "sensitive": found["sensitive"]}
        table |= {name: found[name] for name in ("floor",) if name in found}
        table |= {f"interval_{end}": _counts(found[end]) for end in ("low", "high") if end in found}
        table |= {name: _named(found[name], OBTAINED_BY) for name in ("method",) if name in found}
        if job.reference is not None:
            table["endpoint"] = _named(np.zeros(job.grid.size, np.int8), (job.endpoint,))
            table["t0"] = _counts(found["t0"])
            table["reference_status"] = _named(found["reference_status"], STATUSES)
            observed = found[job.endpoint]
            for name in job.predictor_names:
                errors, verdicts = job.bounds.judge(found[name], observed, found["trusted"])
                table[name], table[f"{name}_error"] = _counts(found[name]), errors
                table[f"{name}_verdict"] = _named(verdicts, VERDICTS)
        frame = pd.DataFrame(table, copy=False)
        frame.attrs.update(axes=list(job.grid.axes), endpoint=job.endpoint, **vars(job.bounds))
        return frame
