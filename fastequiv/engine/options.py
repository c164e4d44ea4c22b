"""How a question is to be answered, checked before any kernel runs."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fastequiv import checks
from fastequiv.checks import Floats, InputError, Interval
from fastequiv.counts import FOREVER, LAST_STEP
from fastequiv.optimizers import Optimizer, check_optimizer
from fastequiv.problems import Quadratic
from fastequiv.problems.dense import MAX_DENSE

Method = Literal["auto", "step", "skip"]

BATCH_SIZE = Interval(1, 1e18)
DEFAULT_HORIZON = 10**7  # without max_steps; lower where every step takes long
MAX_STEPPED = 10**11
MAX_WORK = 10**14  # coordinate-steps: about an hour on two cores
MAX_SAMPLED = 2 * 10**8  # coordinates times replicas, stepped side by side
MOST_REPLICAS = 1024
FEWEST_STRATA = 512
COORDINATES_A_STRATUM = 16  # at least, so that strata which prove too coarse have cost little
_ENTRIES_A_COORDINATE = 8  # of a Hessian, which take as long as a coordinate's step
COPIES = 2  # of the member that a replica draws from a stratum


@dataclass(frozen=True)
class RunOptions:
    """The arguments of `steps_to` that are not the problem, the optimizer or the goal."""

    max_steps: int | None = None
    sustained: bool = True
    method: Method = "auto"
    batch_size: float | None = None
    replicas: int = 32
    seed: int = 0

    def __post_init__(self) -> None:
        checked: dict[str, object] = {
            "sustained": checks.flag("sustained", self.sustained),
            "method": checks.choice("method", self.method, ("auto", "step", "skip")),
            "replicas": checks.integer("replicas", self.replicas, 2, MOST_REPLICAS),
            "seed": checks.seed("seed", self.seed),
        }
        if self.max_steps is not None:
            checked["max_steps"] = checks.integer("max_steps", self.max_steps, 0, LAST_STEP)
        if self.batch_size is not None:
            checked["batch_size"] = checks.number("batch_size", self.batch_size, BATCH_SIZE)
        self.__dict__.update(checked)

    @property
    def noise_scale(self) -> float:
        return 0.0 if self.batch_size is None else 1 / self.batch_size

    def samples(self, optimizer: Optimizer) -> bool:
        """Whether noise is sampled in replicas; SGD's moments are exact."""
        return self.batch_size is not None and not optimizer.linear_rule

    def skips(self, optimizer: Optimizer) -> bool:
        return optimizer.linear and self.method != "step"

    def judges_sustained(self, optimizer: Optimizer) -> bool:
        return self.sustained and (optimizer.linear or self.max_steps is not None)

    def stratifies(self, optimizer: Optimizer, size: int) -> bool:
        """Whether sampled noise begins on a sample of the coordinates."""
        is_large = size >= COORDINATES_A_STRATUM * FEWEST_STRATA
        may_sample = self.method == "auto" and optimizer.coordinatewise
        return is_large and may_sample and self.samples(optimizer)

    def width(self, optimizer: Optimizer, size: int) -> int:
        """The coordinates that a run begins by stepping side by side."""
        if self.stratifies(optimizer, size):
            size = COPIES * FEWEST_STRATA
        return size * self.replicas if self.samples(optimizer) else size

    def horizon(self, optimizer: Optimizer, size: int) -> int:
        if self.max_steps is not None:
            return self.max_steps
        if optimizer.linear:
            return FOREVER
        return min(max(10**11 // self.width(optimizer, size), 10**4), DEFAULT_HORIZON)

    def check(self, problem: Quadratic, optimizer: Optimizer, name: str = "optimizer") -> None:
        """Refuses a combination that has no answer, or none in reasonable time."""
        checks.instance("problem", problem, Quadratic, "fastequiv.Quadratic([0.001, 0.5])")
        check_optimizer(name, optimizer)
        if self.method == "skip" and not optimizer.linear:
            raise InputError(
                f"method='skip' needs SGD without a schedule, ema or clip_norm, "
                f"got {optimizer}; use 'auto'"
            )
        if self.batch_size is not None and problem.noise is None:
            raise InputError("batch_size needs a problem with noise: Quadratic(..., noise=...)")
        if not optimizer.linear_rule:
            check_coordinates(problem, optimizer)
        width = work = self.width(optimizer, problem.size)
        if problem.dense and sees_dense(problem, optimizer):
            copies = self.replicas if self.samples(optimizer) else 1
            width, work = copies * problem.dense.size, copies * step_cost(problem, optimizer)
        if width > MAX_SAMPLED:
            raise InputError(
                f"replicas times coordinates must be at most {MAX_SAMPLED:,}, got {width:,}"
            )
        most = most_steps(work)
        if self.sustained and not self.skips(optimizer) and (self.max_steps or 0) > most:
            raise InputError(
                f"at most {most:,} steps can be taken on {width:,} coordinates, "
                f"got {self.max_steps:,}"
            )


def check_coordinates(problem: Quadratic, optimizer: Optimizer) -> None:
    """Refuses a problem that does not say what the optimizer would see."""
    if optimizer.takes_vectors and problem.multiplicity is not None:
        raise InputError(
            f"{optimizer.name} takes whole vectors, so it needs each coordinate written out, and "
            "no multiplicity; problem.rotated(block=1) writes them out"
        )
    if problem.basis == "original" or problem.dense or optimizer.ignores_basis:
        return
    if problem.lost_size:
        raise InputError(
            f"{optimizer.name} runs on dense problems of at most {MAX_DENSE:,} coordinates, got "
            f"{problem.lost_size:,}; only SGD, with or without momentum, can run here"
        )
    raise InputError(
        f"{optimizer.name} is not invariant under rotation, and a "
        f"{'fitted problem' if problem.basis == 'fitted' else 'bare spectrum'} has no basis, so "
        "only SGD, with or without momentum, can run here. Give the matrix to "
        "Quadratic.from_hessian or the data to from_least_squares; or choose a basis: "
        "problem.rotated(seed) (--rotation SEED) is a random one, and "
        "problem.rotated(block=1) (--block 1) is the eigenvectors'"
    )


def sees_dense(problem: Quadratic, optimizer: Optimizer) -> bool:
    """Whether it is stepped in a dense problem's own coordinates. Linear rules do the same along
    the eigenvectors, and a preconditioner is defined there."""
    return problem.dense is not None and not (optimizer.linear_rule or optimizer.preconditioning)


def step_cost(problem: Quadratic, optimizer: Optimizer) -> int:
    """The work of a step, as a number of coordinates of a diagonal problem."""
    if problem.dense and sees_dense(problem, optimizer):
        return problem.dense.size * (problem.dense.block // _ENTRIES_A_COORDINATE + 1)
    return problem.size


def most_steps(width: int) -> int:
    return min(MAX_STEPPED, MAX_WORK // width)


def check_reachable(q: Floats, initial_loss: Floats | float) -> None:
    """The kernels flush anything below 2e-308 to zero."""
    least = 1e-303 / np.minimum(initial_loss, 1.0)
    if np.count_nonzero(q < least):
        at = (q < least).argmax()
        checks.number("q", q[at], Interval(np.broadcast_to(least, q.shape)[at], 1, "[)"))
