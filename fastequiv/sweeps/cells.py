"""Answers a stretch of a sweep's cells, doing once whatever they share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastequiv import checks, families
from fastequiv.checks import Floats, Integers
from fastequiv import threads
from fastequiv.engine.native import SETTING_NAMES, Records, settings_of
from fastequiv.engine.outcomes import OUTCOME
from fastequiv.engine.options import check_reachable, questions_for
from fastequiv.engine.route import batches, solve, solve_batch
from fastequiv.engine.problem_batch import COMPRESSIBLE, ProblemBatch, stack_for
from fastequiv.optimizers import Optimizer
from fastequiv.problems.quadratic import Quadratic, coordinate_losses, start_for_shares
from fastequiv.sweeps.grid import Codes, distinct, groups, split, taken
from fastequiv.sweeps.job import FILLS_THE_CORES, RUN_AXES, Cell, Job, Role

# With sampled noise, `low` and `high` bound the sweep's endpoint; otherwise they are -1.
RUN = np.dtype([*OUTCOME.descr, ("low", np.int64), ("high", np.int64)])


@dataclass(frozen=True)
class Cells:
    """Some cells of a job."""

    job: Job
    codes: Codes

    def __len__(self) -> int:
        return len(next(iter(self.codes.values())))

    def __getitem__(self, chosen: Integers) -> "Cells":
        return Cells(self.job, taken(self.codes, chosen))

    def cell(self, index: int = 0) -> Cell:
        return self.job.grid.cell(self.codes, index)

    def values(self, axis: str) -> NDArray[Any]:
        return self.job.grid.axes[axis].values[self.codes[axis]]

    def groups(self, *axes: str) -> Iterator[tuple[Integers, "Cells"]]:
        for chosen in groups(self.codes, self._swept(axes), len(self)):
            yield chosen, self[chosen]

    def distinct(self, *axes: str) -> tuple["Cells", Integers]:
        examples, places = distinct(self.codes, self._swept(axes), len(self))
        return self[examples], places

    def _swept(self, axes: tuple[str, ...]) -> list[str]:
        return [axis for axis in axes if axis in self.codes]

    def alike(self) -> Iterator[tuple[Integers, "Cells"]]:
        """Groups within which cells differ only in their problem and in plain numbers."""
        return self.groups(*self.job.shaping_axes)

    def optimizer(self, role: Role, index: int = 0) -> Optimizer:
        return self.job.optimizer_at(role, self.cell(index))

    def optimizer_axes(self, role: Role) -> dict[str, str]:
        return self.job.axes_of(role, self.job.base_at(role, self.cell()))

    def deciding_axes(self, *roles: Role) -> list[str]:
        """The axes on which these optimizers' runs depend, for cells that are alike."""
        settings = [axis for role in roles for axis in self.optimizer_axes(role)]
        return [*self.job.owned["problem"], *settings, *RUN_AXES]

    def settings(self, role: Role) -> Records:
        """Each cell's built-in optimizer, for cells that are alike."""
        settings = settings_of(self.optimizer(role)).repeat(len(self))
        for axis, name in self.optimizer_axes(role).items():
            if name in SETTING_NAMES and self.job.grid.axes[axis].numeric:
                settings[name] = self.values(axis)
        return settings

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

    def noise_scales(self) -> Floats | float:
        batch_size = self.job.options_at("optimizer", self.cell()).batch_size
        return 0.0 if batch_size is None else 1 / self._numbers("batch_size", batch_size)

    def problems(self) -> Iterator[tuple[Integers, "Cells", Quadratic]]:
        for chosen, cells in self.groups(*self.job.owned["problem"]):
            yield chosen, cells, self.job.problem_at(cells.cell())

    def stacks(self, role: Role) -> Iterator[tuple[Integers, ProblemBatch, Integers, Floats]]:
        """Cells whose problems share a stack, their rows in it, and their initial losses."""
        job, like = self.job, self.optimizer(role)
        examples, places = self.distinct(*job.owned["problem"])
        power = getattr(like, "preconditioner", 0.0)
        if job.family[0] is families.two_directions and not power and examples._all_numbers():
            stack = examples._two_directions()
            yield np.arange(len(self)), stack, places, stack.initial_loss[places]
            return
        small: dict[int, list[tuple[Integers, Quadratic]]] = {}
        options = job.options_at(role, self.cell())
        for index, chosen in enumerate(split(places)):
            problem = job.problem_at(examples.cell(index))
            options.check(problem, like)
            # A problem that gets compressed needs a stack of its own.
            if problem.size >= COMPRESSIBLE or len(examples) == 1:
                losses = np.full(len(chosen), problem.initial_loss)
                yield chosen, stack_for(problem, like), np.zeros_like(chosen), losses
            else:
                small.setdefault(problem.size, []).append((chosen, problem))
        for members in small.values():
            cells, problems = zip(*members, strict=True)
            rows = np.repeat(np.arange(len(cells)), [len(chosen) for chosen in cells])
            stack = ProblemBatch.of([one.preconditioned(power) if power else one for one in problems])
            losses = np.array([one.initial_loss for one in problems])
            yield np.concatenate(cells), stack, rows, losses[rows]

    def _all_numbers(self) -> bool:
        return all(self.job.grid.axes[axis].numeric for axis in self.job.owned["problem"])

    def _two_directions(self) -> ProblemBatch:
        """`families.two_directions` for every cell at once; a million calls would take a minute."""
        function, bound = self.job.family
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
        given = dict(zip(names, function.__defaults__, strict=True)) | bound
        given |= {name: self.values(axis) for axis, name in self.job.owned["problem"].items()}
        alpha, slow, fast, norm = (
            None if given[name] is None else self._numbers("", given[name])
            for name in ("alpha", "slow", "fast", "grad_norm")
        )
        assert alpha is not None
        curvature, shares = np.c_[slow, fast], np.c_[alpha, 1 - alpha]
        start = start_for_shares(curvature, shares, 1.0, None if norm is None else norm[:, None])
        return ProblemBatch(curvature, start, coordinate_losses(curvature, start, None).sum(axis=1))


def run_cells(cells: Cells, role: Role) -> tuple[Records, Floats]:
    """Each cell's RUN for one of its optimizers, and its q. The cells must be alike."""
    job = cells.job
    asked, places = cells.distinct(*cells.deciding_axes(role))
    like, options = asked.optimizer(role), job.options_at(role, asked.cell())
    runs, fractions = np.full(len(asked), -1, np.int8).astype(RUN), np.empty(len(asked))
    outcomes = runs[list(OUTCOME.names or ())]
    for chosen, stack, rows, losses in asked.stacks(role):
        own = asked[chosen]
        q = fractions[chosen] = _checked_fractions(own, losses)
        if batches(like, options, stack.size):
            questions = questions_for(own.settings(role), q, own.noise_scales(), rows)
            outcomes[chosen] = solve_batch(stack, like, options, questions)
        else:
            runs[chosen] = _run_singly(own, role, stack, rows, q)
    return runs[places], fractions[places]


def _checked_fractions(cells: Cells, losses: Floats) -> Floats:
    """Between the cells that were tried, a target may exceed a problem's initial loss."""
    q = cells.fractions(losses)
    checks.numbers("target over the initial loss", q, checks.FRACTION)
    check_reachable(q, losses)
    return q


def _run_singly(cells: Cells, role: Role, stack: ProblemBatch, rows: Integers, q: Floats) -> Records:
    """One run for each problem, optimizer and batch size, which watches all of its q at once."""
    job, runs = cells.job, np.full(len(cells), -1, np.int8).astype(RUN)
    outcomes = runs[list(OUTCOME.names or ())]

    def run(group: tuple[Integers, Cells]) -> None:
        chosen, same = group
        options, optimizer = job.options_at(role, same.cell()), same.optimizer(role)
        solution = solve(stack.row(rows[chosen[0]]), optimizer, options, q[chosen])
        outcomes[chosen] = solution.outcomes
        if solution.intervals is not None:
            runs["low"][chosen], runs["high"][chosen] = solution.intervals[job.endpoint].T

    each = list(cells.groups(*job.owned["problem"], *cells.optimizer_axes(role), "batch_size"))
    if stack.size < FILLS_THE_CORES:
        threads.parallel_map(run, each)
    else:
        for group in each:
            run(group)
    return runs
