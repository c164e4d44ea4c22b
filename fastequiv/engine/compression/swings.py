"""How far coordinates that have arrived swing about."""

from dataclasses import replace

import numpy as np

from fastequiv.checks import Floats
from fastequiv.engine.batch import Batch
from fastequiv.engine.stepping import skim_to, start_run


def swings(before: Floats, after: Floats, extremes: Floats) -> Floats:
    """The most by which turning round in a stretch moved each squared error."""
    least, greatest = extremes
    beyond = np.maximum(np.minimum(before, after) - least, greatest - np.maximum(before, after))
    beyond = beyond.clip(min=0)
    return beyond * (beyond + 2 * np.minimum(np.abs(before), np.abs(after)))  # type: ignore[no-any-return]


class Scouts:
    """A few real coordinates, which burst as those of a full run do."""

    def __init__(self, run: Batch, twin: bool) -> None:
        self.batch, self.step = replace(run, problems=run.problems.scouts), 0
        self._extremes = np.empty((2, self.batch.problems.size))
        self._run = start_run(self.batch, twin, self._extremes)

    def advance(self, end: int) -> float:
        """Their widest swing in the steps up to `end`."""
        before = self._extremes[:] = self._run.errors().copy()
        skim_to(self._run, self.batch, self.step, end)
        self.step = end
        return float(swings(before, self._run.errors(), self._extremes).max())
