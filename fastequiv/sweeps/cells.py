"""Answers a stretch of a sweep's cells, doing once whatever they share."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastequiv import checks, engine, families
from fastequiv.checks import Floats, Integers
from fastequiv.engine import (
    Batch,
    Outcomes,
    ProblemBatch,
    check_reachable,
    problem_batch_for,
    shares_a_batch,
)
from fastequiv.grouping import alike, distinct
from fastequiv.optimizers import Optimizer, OptimizerColumns
from fastequiv.problems.quadratic import Quadratic, coordinate_losses, start_for_shares
from fastequiv.sweeps.axes import RUN_AXES
from fastequiv.sweeps.grid import Codes
from fastequiv.sweeps.job import Cell, Job, Role


@dataclass(frozen=True)
class Cells:
    """Some cells of a job."""

    job: Job
    codes: Codes

    def __len__(self) -> int:
        return len(next(iter(self.codes.values())))

    def __getitem__(self, chosen: Integers) -> "Cells":
        return Cells(self.job, {axis: codes[chosen] for axis, codes in self.codes.items()})

    def cell(self, index: int = 0) -> Cell:
        return self.job.grid.cell(self.codes, index)

    def values(self, axis: str) -> NDArray[Any]:
        return self.job.grid.axes[axis].values[self.codes[axis]]

    def groups(self, *axes: str) -> Iterator[tuple[Integers, "Cells"]]:
        for chosen in alike(self._swept(axes), len(self)):
            yield chosen, self[chosen]

    def distinct(self, *axes: str) -> tuple["Cells", Integers]:
        examples, places = distinct(self._swept(axes), len(self))
        return self[examples], places

    def _swept(self, axes: tuple[str, ...]) -> list[Integers]:
        """The last column sorts slowest, and the first axis should."""
        return [self.codes[axis] for axis in reversed(axes) if axis in self.codes]

    def alike(self) -> Iterator[tuple[Integers, "Cells"]]:
        """Groups within which cells differ only in their problem and in plain numbers. Only the
        last problem is kept, so all the groups of a costly one come before those of the next."""
        apart = self.job.owned["problem"] if self.job.has_costly_problems else ()
        return self.groups(*apart, *self.job.shaping_axes)

    def optimizer(self, role: Role) -> Optimizer:
        return self.job.optimizer_at(role, self.cell())

    def optimizer_axes(self, role: Role) -> dict[str, str]:
        return self.job.axes_of(role, self.job.base_at(role, self.cell()))

    def deciding_axes(self, *roles: Role) -> list[str]:
        """The axes on which these optimizers' runs depend, for cells that are alike."""
        settings = [axis for role in roles for axis in self.optimizer_axes(role)]
        return [*self.job.owned["problem"], *settings, *RUN_AXES]

    def optimizers(self, role: Role) -> OptimizerColumns:
        """Each cell's optimizer, for cells that are alike."""
        shaping = self.job.shaping_axes
        axes = {a: name for a, name in self.optimizer_axes(role).items() if a not in shaping}
        settings = {name: self.values(axis).astype(np.float64) for axis, name in axes.items()}
        return OptimizerColumns(self.optimizer(role), settings)

    def batch_sizes(self) -> Floats | None:
        """Each cell's batch size, for cells that are alike; None without noise."""
        size = self.job.options_at("optimizer", self.cell()).batch_size
        return None if size is None else self._numbers("batch_size", size)

    def _numbers(self, axis: str, fixed: Any) -> Floats:
        if axis in self.codes:
            return self.values(axis).astype(np.float64)
        return np.broadcast_to(np.asarray(fixed, np.float64), len(self))

    def fractions(self, initial_loss: Floats | float) -> Floats:
        q, target = self.job.goal_at(self.cell())
        return (
            self._numbers("q", q)
            if target is None
            else self._numbers("target", target) / initial_loss
        )

    def batches(self, role: Role) -> Iterator[tuple[Integers, Batch]]:
        """The cells' questions for one of their optimizers, with their places among the cells,
        which must be alike."""
        optimizers, options = self.optimizers(role), self.job.options_at(role, self.cell())
        shaping = self.job.shaping_axes
        has_sizes = "batch_size" in self.codes and "batch_size" not in shaping
        for chosen, problems, rows, losses in self.problem_batches(role):
            own = self[chosen]
            q = own.fractions(losses)
            # Between the cells that were tried, a target may exceed a problem's initial loss.
            checks.numbers("target over the initial loss", q, checks.FRACTION)
            check_reachable(q, losses)
            batch = Batch(
                problems,
                optimizers.like,
                options,
                q,
                rows if len(problems) > 1 else None,
                optimizers[chosen].settings,
                own.batch_sizes() if has_sizes else None,
            )
            yield chosen, batch

    def problem_batches(
        self, role: Role
    ) -> Iterator[tuple[Integers, ProblemBatch, Integers, Floats]]:
        """Cells whose problems share a batch, their rows in it, and their initial losses."""
        job, like = self.job, self.optimizer(role)
        examples, places = self.distinct(*job.owned["problem"])
        power = like.preconditioning
        if job.family[0] is families.two_directions and not power and examples._are_plain():
            batch = examples._two_directions()
            yield np.arange(len(self)), batch, places, batch.initial_loss[places]
            return
        small: dict[int, list[tuple[Integers, Quadratic]]] = {}
        options = job.options_at(role, self.cell())
        for index, chosen in enumerate(alike([places], len(places))):
            problem = job.problem_at(examples.cell(index))
            options.check(problem, like)
            if len(examples) == 1 or not shares_a_batch(problem, like):
                losses = np.full(len(chosen), problem.initial_loss)
                yield chosen, problem_batch_for(problem, like), np.zeros_like(chosen), losses
            else:
                small.setdefault(problem.size, []).append((chosen, problem))
        for members in small.values():
            cells, problems = zip(*members, strict=True)
            rows = np.repeat(np.arange(len(cells)), [len(chosen) for chosen in cells])
            batch = ProblemBatch.of(
                [one.preconditioned(power) if power else one for one in problems]
            )
            losses = np.array([one.initial_loss for one in problems])
            yield np.concatenate(cells), batch, rows, losses[rows]

    def _are_plain(self) -> bool:
        """Whether the problems are not rotated, and differ in numbers alone."""
        job, axes = self.job, self.job.owned["problem"]
        is_rotated = "rotation" in axes.values() or job.family[1].get("rotation") is not None
        return not is_rotated and all(job.grid.axes[axis].numeric for axis in axes)

    def _two_directions(self) -> ProblemBatch:
        """`families.two_directions` for every cell at once; a million calls would take a minute."""
        function, bound = self.job.family
        given = {name: one.default for name, one in inspect.signature(function).parameters.items()}
        given |= bound
        given |= {name: self.values(axis) for axis, name in self.job.owned["problem"].items()}
        del given["rotation"]
        norm = given.pop("grad_norm")
        columns = {name: self._numbers("", value) for name, value in given.items()}
        curvature, shares = families.two_curvatures_and_shares(**columns)
        norms = None if norm is None else self._numbers("", norm)[:, None]
        start = start_for_shares(curvature, shares, 1.0, norms)
        return ProblemBatch(curvature, start, coordinate_losses(curvature, start, None).sum(axis=1))


def run_cells(cells: Cells, role: Role) -> tuple[Outcomes, Floats]:
    """Each cell's outcome for one of its optimizers, and its q. The cells must be alike."""
    asked, places = cells.distinct(*cells.deciding_axes(role))
    outcomes, fractions = Outcomes.empty(len(asked)), np.empty(len(asked))
    for chosen, batch in asked.batches(role):
        outcomes.put(chosen, engine.answer(batch))
        fractions[chosen] = batch.q
    return outcomes.taken(places), fractions[places]
