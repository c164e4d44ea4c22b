"""A real run: its logged losses, and the settings that it was trained with."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from fastequiv import checks
from fastequiv.checks import FINITE, Floats, InputError, Integers, Interval
from fastequiv.counts import LAST_STEP
from fastequiv.loss_log import LossLog
from fastequiv.optimizers import Optimizer, check_optimizer
from fastequiv.predictors.fit.pace import peak_rate
from fastequiv.predictors.fit.rates import with_logged_rates
from fastequiv.predictors.gradient import gradient_size

BATCH_SIZE = Interval(1, 1e15)
_LEAST_ROWS = 2
_RATE = Interval(1e-20, 1e20)  # keeps the fitted curvatures within what a Quadratic takes


@dataclass(frozen=True, init=False, eq=False, repr=False)
class LoggedRun:
    """One training run, for `fit_runs` and `compare_runs`.

    Args:
        losses: The losses, or a whole log from `read_loss_log`, which brings its own steps, the
            windows of its means and its learning rates.
        optimizer: What the run was trained with. A log's rates replace a rate that is left at its
            default, and give the schedule if there is none. A rate or a schedule that they
            contradict is an error.
        steps: The updates done before each loss. By default 0, `every`, 2·`every` and so on.
        every: The updates between losses, or in one unit of `steps`.
        batch_size: The examples or tokens in an update. Only its ratios to others matter.
        grad_norm: The norm of the whole gradient early in the run, as `clip_grad_norm_` returns it.
            It converts between SGD and an adaptive optimizer, and needs `parameters`.
        parameters: The number of trained weights.
        name: What plots call it. By default, its optimizer.

    Attributes:
        losses: One finite loss for each step.
        optimizer: The optimizer, with the log's rates.
        steps: The updates done before each loss; for a mean, the middle of its window.
        batch_size: As given, or None.
        grad: The gradient's root mean square per coordinate, or None.
        log: The `LossLog`, if one was given.
        name: As given, or None.

    Raises:
        InputError: For a bad argument.
    """

    losses: Floats
    optimizer: Optimizer
    steps: Integers
    batch_size: float | None
    grad: float | None
    log: LossLog | None
    name: str | None

    def __init__(
        self,
        losses: ArrayLike | LossLog,
        optimizer: Optimizer,
        steps: ArrayLike | None = None,
        *,
        every: int = 1,
        batch_size: float | None = None,
        grad_norm: float | None = None,
        parameters: int | None = None,
        name: str | None = None,
    ) -> None:
        check_optimizer("optimizer", optimizer)
        log = None
        if isinstance(losses, LossLog):
            if steps is not None or every != 1:
                raise InputError("a LossLog has its own steps; give every to read_loss_log instead")
            log, steps, losses = losses, losses.steps, losses.losses
            optimizer = with_logged_rates(optimizer, log)
        checks.number("the logged run's lr", optimizer.settings["lr"], _RATE)
        values = checks.numbers("losses", losses, FINITE)
        if len(values) < _LEAST_ROWS:
            raise InputError(f"a run needs at least {_LEAST_ROWS} losses, got {len(values)}")
        if batch_size is not None:
            batch_size = checks.number("batch_size", batch_size, BATCH_SIZE)
        self.__dict__.update(
            losses=values,
            optimizer=optimizer,
            steps=_steps(steps, every, len(values)),
            batch_size=batch_size,
            grad=gradient_size(None, grad_norm, parameters),
            log=log,
            name=None if name is None else str(name),
        )

    @property
    def end(self) -> int:
        """The last step that the losses cover."""
        return int((self.log.last_steps if self.log else self.steps)[-1])

    @cached_property
    def has_means(self) -> bool:
        """Whether its losses are means over windows of steps."""
        return self.log is not None and bool((self.log.last_steps > self.log.first_steps).any())

    @property
    def of_minibatches(self) -> bool:
        """Whether each update has a loss or is part of a mean, as a minibatch's loss would."""
        return self.has_means or bool(len(self.steps) > 0.9 * (self.steps[-1] - self.steps[0]))

    @cached_property
    def peak_rate(self) -> float:
        """The highest rate under its schedule."""
        return peak_rate(self.optimizer, self.end)

    @property
    def notes(self) -> tuple[str, ...]:
        """What the reader of the log had to say."""
        return self.log.notes if self.log else ()

    def __repr__(self) -> str:
        batch = "" if self.batch_size is None else f" at batch size {self.batch_size:,g}"
        return f"{len(self.losses):,} losses of {self.optimizer}{batch}, to step {self.end:,}"


def check_runs(runs: Sequence[LoggedRun]) -> None:
    for run in runs:
        checks.instance("each run", run, LoggedRun, "fastequiv.LoggedRun(losses, optimizer)")
        if run.optimizer.preconditioning:
            raise InputError(f"a logged run must have no preconditioner, got {run.optimizer}")
    if len({run.batch_size is None for run in runs}) > 1:
        raise InputError("give every run its batch_size, or none of them")


def _steps(steps: ArrayLike | None, every: int, rows: int) -> Integers:
    every = checks.integer("every", every, 1, LAST_STEP // rows)
    if steps is None:
        return np.arange(rows) * every
    counts = checks.integers("steps", steps, 0, LAST_STEP // every) * every
    if len(counts) != rows:
        raise InputError(f"steps has {len(counts):,} values and losses has {rows:,}")
    if (back := np.flatnonzero(counts[1:] <= counts[:-1])).size:
        before, after = counts[back[0] : back[0] + 2] // every
        raise InputError(f"steps must rise, but {after:,} follows {before:,}")
    return counts
