"""How many of a sweep's cells it takes to keep the lanes and the cores busy."""

import bisect

import numpy as np

from fastequiv.engine import COMPRESSIBLE, FILLS_THE_CORES, runs_side_by_side
from fastequiv.sweeps.job import Job

_LANES_OF_A_VECTOR, _LANES_OF_A_CORE = 8, 64


class Waves:
    """A `position` is a cell's place in the work."""

    def __init__(self, job: Job, cores: int) -> None:
        self._job, self._cores, self._largest = job, cores, max(job.sizes)
        share_a_batch = len(job.sizes) == 1 and self._largest < COMPRESSIBLE and not job.is_dense
        self._serial_axes = job.shaping_axes + ([] if share_a_batch else [*job.owned["problem"]])
        # A run that is stepped by itself watches all its values of q at once.
        self._run_starts = job.grid.run_starts(() if job.side_by_side else ("q", "target"))

    def after(self, position: int, runs: int) -> int:
        """The position that is this many runs on from the start of this cell's run."""
        index = bisect.bisect(self._run_starts, position) - 1 + runs
        return int(self._run_starts[min(index, len(self._run_starts) - 1)])

    def length(self, position: int) -> int:
        """How many cells from this one on it takes to fill every lane and core."""
        return self._width(position, _LANES_OF_A_CORE) or self._cores

    def abreast(self, position: int) -> int:
        """How many cells from this one on step at once, in about the time of one."""
        grid, width = self._job.grid, self._width(position, _LANES_OF_A_VECTOR)
        if width <= 1:
            return 1
        _, codes = grid.work(position, position + width)
        same = np.ones(min(width, grid.size - position), bool)
        for axis in self._serial_axes:
            same &= codes[axis] == codes[axis][0]
        return len(same) if same.all() else int(same.argmin())

    def _width(self, position: int, lanes: int) -> int:
        """The cells that give each core a run, or this many lanes of runs. 0 if none is stepped."""
        job, cell = self._job, self._job.grid.cell_at(position)
        optimizers = [job.optimizer_at(role, cell) for role in job.roles]
        stepped = [one for one in optimizers if not one.linear]
        if not stepped:
            return 0
        options = job.options_at("optimizer", cell)
        if all(runs_side_by_side(one, options, self._largest, job.is_dense) for one in stepped):
            return lanes * self._cores
        takes_one_core = self._largest < FILLS_THE_CORES or job.compresses
        return self.after(position, self._cores if takes_one_core else 1) - position
