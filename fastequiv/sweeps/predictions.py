"""A sweep's cells as questions for the predictors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fastequiv.checks import Floats, Integers
from fastequiv.engine import ProblemBatch
from fastequiv.predictors import Questions
from fastequiv.problems import Quadratic
from fastequiv.sweeps.cells import Cells


def questions_for(cells: Cells, t0: Integers, q: Floats) -> Questions:
    """The cells must be alike."""
    return Questions(
        t0,
        cells.optimizers("reference"),
        cells.optimizers("optimizer"),
        cells.job.endpoint,
        q,
        _ProblemsOf(cells),
        cells.batch_sizes(),
    )


@dataclass(frozen=True)
class _ProblemsOf:
    cells: Cells

    def __getitem__(self, chosen: Integers) -> "_ProblemsOf":
        return _ProblemsOf(self.cells[chosen])

    def each(self) -> Iterator[tuple[Sequence[int], Quadratic]]:
        job = self.cells.job
        for chosen, same in self.cells.groups(*job.owned["problem"]):
            yield chosen.tolist(), job.problem_at(same.cell())

    def batches(self) -> Iterator[tuple[Integers, ProblemBatch, Integers]]:
        for chosen, problems, rows, _ in self.cells.problem_batches("optimizer"):
            yield chosen, problems, rows
