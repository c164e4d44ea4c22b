"""Reads the saved work of a folder of format 1.

There `chunks/N.npy` holds the Nth stretch of one fixed length, and the question is known only by
its spec and the files that the spec names.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fastequiv import progress
from fastequiv.checks import InputError
from fastequiv.endpoints import OBTAINED_BY
from fastequiv.engine import Records
from fastequiv.grouping import alike
from fastequiv.sweeps.identity import question_of
from fastequiv.sweeps.job import Job
from fastequiv.sweeps.spec import Spec
from fastequiv.sweeps.table import compute_chunk, record_type

DEFAULT_PREDICTORS = ("steady", "startup")  # of a spec that names none


def check_question(path: Path, manifest: dict[str, Any], job: Job, spec: Spec | None) -> None:
    if spec is not None:
        same = spec.digest() == manifest["digest"]
    elif _runs_users_code(manifest) or "spectrum" in manifest["spec"]:
        raise InputError(
            f"{path} has format 1, and its spec names files: resume it with `fastequiv sweep` first"
        )
    else:
        saved = Spec(path, manifest["spec"]).job
        saved.keep_defaults(DEFAULT_PREDICTORS)
        same = question_of(saved) == question_of(job)
    if not same:
        raise InputError(
            f"{path} holds the results of another spec, or of other input files; "
            "choose a new folder"
        )


def usable_chunks(path: Path, manifest: dict[str, Any], job: Job) -> list[tuple[int, Records]]:
    """The chunks that can be kept, each with its first cell's place in the work."""
    chunks = list(_whole_chunks(path, manifest["chunk_length"], job))
    if _runs_users_code(manifest) and not _come_out_the_same(job, chunks):
        return []
    return chunks


def _whole_chunks(path: Path, length: int, job: Job) -> Iterator[tuple[int, Records]]:
    for index, begin in enumerate(range(0, job.grid.size, length)):
        try:
            chunk = np.load(path / "chunks" / f"{index}.npy")
        except (FileNotFoundError, ValueError, EOFError):
            continue
        names = _names_kept(job)
        if (chunk.dtype.names, chunk.shape) == (names, (min(length, job.grid.size - begin),)):
            # Format 1 has no column for the method, since every coordinate was stepped.
            records = np.full(len(chunk), OBTAINED_BY.index("step")).astype(record_type(job))
            records[list(names)] = chunk
            yield begin, records


def _names_kept(job: Job) -> tuple[str, ...]:
    return tuple(name for name in record_type(job).names or () if name != "method")


def _runs_users_code(manifest: dict[str, Any]) -> bool:
    lines = manifest["spec"].splitlines()
    return any(".py:" in line for line in lines if not line.lstrip().startswith("#"))


def _come_out_the_same(job: Job, chunks: list[tuple[int, Records]]) -> bool:
    """Nothing records what a user's code read or imported, so for each problem and optimizer in a
    chunk the longest run, which shows a change best, is made again."""
    axes = [axis for axis in (*job.owned["problem"], "optimizer") if axis in job.grid.axes]
    for begin, chunk in chunks:
        progress.report(begin, job.grid.size, "cells")
        _, codes = job.grid.work(begin, begin + len(chunk))
        for cells in alike([codes[axis] for axis in axes], len(chunk)):
            longest = int(cells[chunk["first"][cells].argmax()])
            again = compute_chunk(job, begin + longest, begin + longest + 1)
            kept = chunk[longest : longest + 1]
            if any(again[name].tobytes() != kept[name].tobytes() for name in _names_kept(job)):
                return False
    return True
