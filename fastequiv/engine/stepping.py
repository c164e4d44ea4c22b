"""Starts any run, and drives it in rounds."""

from collections.abc import Iterator

import numpy as np

from fastequiv import threads
from fastequiv.checks import Floats
from fastequiv.counts import FOREVER, finite
from fastequiv.engine.batch import Batch
from fastequiv.engine.native import lib
from fastequiv.engine.problem_batch import ProblemBatch
from fastequiv.engine.runs import BuiltInDrift, BuiltInRun, LossRun, Parts, Run
from fastequiv.engine.state import start_state
from fastequiv.optimizers import Optimizer
from fastequiv.schedules import Schedule


def start_run(
    run: Batch, twin: bool = False, extremes: Floats | None = None, revives: bool = True
) -> LossRun:
    """Only what C cannot do goes to Numba, which takes most of a second to load."""
    problems, optimizer = run.problems, run.optimizer
    if run.is_joint:
        from fastequiv.engine.joint.runs import JointRun

        return JointRun(run)
    if optimizer.rule and run.options.batch_size is None and not optimizer.ema:
        # What underflows in a linear run never comes back.
        revives &= not optimizer.linear
        rounding = lib.FE_TWIN if twin else lib.FE_REVIVED if revives else lib.FE_PLAIN
        state = start_state(optimizer, problems.start[0].copy())
        return BuiltInRun(problems, state, rounding, extremes)
    from fastequiv.engine.jit.runs import start_compiled_run

    return start_compiled_run(problems, optimizer, run.options, twin, extremes)


def start_drift(optimizer: Optimizer, gradient: Floats) -> Run:
    """Coordinates that start at 0 under a constant gradient, which is what defines a clock."""
    if optimizer.rule:
        return BuiltInDrift(gradient, start_state(optimizer, np.zeros_like(gradient)))
    from fastequiv.engine.jit.runs import RuleDrift

    return RuleDrift(optimizer, gradient)


def rounds(
    schedule: Schedule | None,
    width: int,
    horizon: int,
    may_stop: bool,
    step: int = 0,
    longest: int | None = None,
) -> Iterator[tuple[int, Floats | None, int]]:
    """The step, the factors and the length of each round. If a run may stop at any step, rounds
    are short enough to waste little."""
    longest = longest or Parts(width).longest_round()
    while step < horizon:
        length = min(longest, horizon - step)
        if may_stop:
            brief = max(step // 4, 32, (1 << 17) // (width + 512))
            if width <= lib.FE_MOST_IN_A_LANE:  # whole tiles give it the same bits as in a lane
                brief += -brief % lib.FE_LANE_TILE
            length = min(length, brief)
        yield step, schedule.factors(step, step + length) if schedule else None, length
        step += length
        threads.checkpoint(step, finite(horizon))


def ratios_of(run: Run, problems: ProblemBatch, factors: Floats | None, steps: int) -> Floats:
    ratios = run.advance(factors, steps)
    with np.errstate(over="ignore"):
        ratios /= problems.initial_loss[0]
    return ratios


def advance_to(run: Run, batch: Batch, step: int, end: int) -> Floats:
    """Takes a run from `step` to `end`, and returns its loss after each."""
    each = rounds(batch.optimizer.rate_schedule, batch.problems.size, end, False, step)
    return np.concatenate([run.advance(factors, length) for _, factors, length in each])


def skim_to(run: Run, batch: Batch, step: int, end: int) -> None:
    """The same without the losses, in memory that does not grow with the steps."""
    each = rounds(batch.optimizer.rate_schedule, batch.problems.size, end, False, step)
    for _, factors, length in each:
        run.advance(factors, length)


def curve(batch: Batch, steps: np.ndarray | int) -> Floats:
    """The ratio after each of the sorted `steps`, or after every step up to one."""
    problems, run, found = batch.problems, start_run(batch), Curve(steps)
    schedule = batch.optimizer.rate_schedule
    for step, factors, length in rounds(schedule, problems.size, found.horizon, may_stop=False):
        found.add(step, ratios_of(run, problems, factors, length))
    return found.ratios


class Curve:
    """Keeps a run's ratio after each of the sorted `steps`, or after every step up to one."""

    def __init__(self, steps: np.ndarray | int) -> None:
        self.steps = steps
        self.horizon = steps if isinstance(steps, int) else int(steps[-1])
        self.ratios = np.ones(steps + 1 if isinstance(steps, int) else len(steps))

    def add(self, step: int, ratios: Floats) -> bool:
        """Takes the ratios that follow `step`, and says whether it kept any."""
        np.fmin(ratios, np.inf, out=ratios)  # NaN comes only from overflow
        if isinstance(self.steps, int):
            self.ratios[step + 1 : step + 1 + len(ratios)] = ratios
            return True
        begin, end = np.searchsorted(self.steps, [step, step + len(ratios)], side="right")
        self.ratios[begin:end] = ratios[self.steps[begin:end] - step - 1]
        return bool(end > begin)


def frozen_from(optimizer: Optimizer) -> int:
    """The step after which a schedule's zero rate leaves the loss as it is."""
    schedule = optimizer.rate_schedule
    if schedule is None or schedule.end is None or not optimizer.rule:
        return FOREVER
    if schedule.factors(schedule.end, schedule.end + 1)[0]:
        return FOREVER
    return max(schedule.end, 1) + (int(80 / (1 - optimizer.ema)) if optimizer.ema else 0)
