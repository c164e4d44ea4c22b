"""Drives any run in rounds, to draw its curve or to watch for its crossings."""

from collections.abc import Callable, Iterator

import numpy as np

from fastequiv.checks import Floats
from fastequiv.engine import skipping, threads
from fastequiv.engine.native import FOREVER, Records, doubles, fresh_marks, lib, records
from fastequiv.engine.plan import Plan, most_steps
from fastequiv.engine.runs import BuiltInDrift, BuiltInRun, Parts, Run, start_state
from fastequiv.engine.stack import Stack
from fastequiv.optimizers import BUILT_IN, SGD, Optimizer
from fastequiv.schedules import Schedule


def is_built_in(optimizer: Optimizer) -> bool:
    return isinstance(optimizer, tuple(BUILT_IN.values()))


def start_run(stack: Stack, optimizer: Optimizer, plan: Plan, start_factor: float = 1.0) -> Run:
    """Only what C cannot do goes to Numba, which takes most of a second to load."""
    if is_built_in(optimizer) and plan.batch_size is None and not optimizer.ema:
        return BuiltInRun(stack, start_state(optimizer, stack.start[0] * start_factor))
    from fastequiv.engine.jit.runs import start_compiled_run

    return start_compiled_run(stack, optimizer, plan, start_factor)


def start_drift(optimizer: Optimizer, gradient: Floats) -> Run:
    """Coordinates that start at 0 under a constant gradient, which is what defines a clock."""
    if is_built_in(optimizer):
        return BuiltInDrift(gradient, start_state(optimizer, np.zeros_like(gradient)))
    from fastequiv.engine.jit.runs import RuleDrift

    return RuleDrift(optimizer, gradient)


def rounds(
    schedule: Schedule | None, width: int, horizon: int, may_stop: bool, step: int = 0
) -> Iterator[tuple[int, Floats | None, int]]:
    """The step, the factors and the length of each round. If a run may stop at any step, rounds
    are short enough to waste little."""
    longest = Parts(width).longest_round()
    while step < horizon:
        length = min(longest, horizon - step)
        if may_stop:
            length = min(length, max(step // 4, 32, (1 << 17) // (width + 512)))
        yield step, schedule.factors(step, step + length) if schedule else None, length
        step += length
        threads.checkpoint(step, horizon)


def _ratios(run: Run, stack: Stack, factors: Floats | None, steps: int) -> Floats:
    ratios = run.advance(factors, steps)
    with np.errstate(over="ignore"):
        ratios /= stack.initial_loss[0]
    return ratios


def curve(stack: Stack, optimizer: Optimizer, plan: Plan, steps: np.ndarray | int) -> Floats:
    """The ratio after each of the sorted `steps`, or after every step up to one."""
    horizon = steps if isinstance(steps, int) else int(steps[-1])
    found = np.ones(horizon + 1 if isinstance(steps, int) else len(steps))
    run = start_run(stack, optimizer, plan)
    width = plan.width(optimizer, stack.size)
    for step, factors, length in rounds(optimizer.rate_schedule, width, horizon, may_stop=False):
        ratios = _ratios(run, stack, factors, length)
        if ratios.ndim == 2:
            ratios = _mean_and_spread(ratios)[0]
        np.fmin(ratios, np.inf, out=ratios)  # NaN comes only from overflow
        if isinstance(steps, int):
            found[step + 1 : step + 1 + length] = ratios
        else:
            wanted = slice(*np.searchsorted(steps, [step, step + length], side="right"))
            found[wanted] = ratios[steps[wanted] - step - 1]
    return found


def _mean_and_spread(replicas: Floats) -> tuple[Floats, Floats]:
    """The mean over replicas and its standard error."""
    with np.errstate(over="ignore", invalid="ignore"):
        return replicas.mean(axis=1), replicas.std(axis=1, ddof=1) / np.sqrt(replicas.shape[1])


_Bands = list[tuple[Floats, Floats]]  # curves to watch, each with its doubt


def _band_source(
    stack: Stack, optimizer: Optimizer, plan: Plan, least_threshold: float
) -> Callable[[int, Floats | None, int], _Bands]:
    run = start_run(stack, optimizer, plan)

    def linear(step: int, factors: Floats | None, length: int) -> _Bands:
        """Rounding grows with the step count, and is relative to the swing, not to the loss."""
        ratios = _ratios(run, stack, factors, length)
        if not optimizer.linear:
            return [(ratios, np.full(length, -1.0))]
        return [(ratios, 1e-14 * (step + length + 1000) * np.maximum(ratios, np.sqrt(ratios)))]

    # After a spike, a moving average is a small difference of huge terms, so it needs a twin too.
    if isinstance(optimizer, SGD) and not optimizer.ema:
        return linear

    if plan.samples(optimizer):
        from scipy.special import stdtrit

        reach = stdtrit(plan.replicas - 1, 0.975)

        def sampled(step: int, factors: Floats | None, length: int) -> _Bands:
            mean, spread = _mean_and_spread(_ratios(run, stack, factors, length))
            certain = np.full(length, -1.0)
            return [(mean + side * reach * spread, certain) for side in (0, -1, 1)]

        return sampled

    twin, twin_step, quiet = start_run(stack, optimizer, plan, lib.fe_twin_factor), 0, False

    def twinned(step: int, factors: Floats | None, length: int) -> _Bands:
        """The twin rests while the run is quiet, and catches up if that ends."""
        nonlocal twin_step, quiet
        ratios, was_quiet = _ratios(run, stack, factors, length), quiet
        level = lib.fe_quiet_fraction * least_threshold
        quiet = bool(ratios[-1] <= level)
        if was_quiet and ratios.max() <= level:
            return [(ratios, np.full(length, -1.0))]
        for _, missed, count in rounds(optimizer.rate_schedule, stack.size, step, False, twin_step):
            twin.advance(missed, count)
        gap = np.abs(ratios - _ratios(twin, stack, factors, length))
        twin_step = step + length
        return [(ratios, lib.fe_doubt_factor * gap)]

    return twinned


def watch(
    stack: Stack, optimizer: Optimizer, plan: Plan, questions: Records, budget: int = FOREVER
) -> list[Records]:
    """Each question's marks. Sampled noise adds those of the mean's lower and upper bounds."""
    width = plan.width(optimizer, stack.size)
    horizon, sustained = plan.horizon(optimizer, stack.size), plan.judges_sustained(optimizer)
    last_step = min(horizon, most_steps(width), budget)
    freezes_at = _frozen_from(optimizer)
    thresholds = np.ascontiguousarray(questions["threshold"])
    all_marks = [fresh_marks(len(questions)) for _ in range(3 if plan.samples(optimizer) else 1)]
    marks, bands = all_marks[0], _band_source(stack, optimizer, plan, thresholds.min())
    # Before a horizon, a proof is worth trying only once the steps have cost more than it does.
    next_proof = 256 if horizon == FOREVER else max(4096, 10**8 // (width + 100))
    may_stop = not sustained or (optimizer.linear and next_proof < last_step)
    last_step = min(last_step, freezes_at)
    for step, factors, length in rounds(optimizer.rate_schedule, width, last_step, may_stop):
        with np.errstate(over="ignore", invalid="ignore"):
            curves = bands(step, factors, length)
        for (ratios, doubt), own in zip(curves, all_marks, strict=True):
            lib.fe_watch(
                *(doubles(ratios), doubles(doubt), length, stack.initial_loss[0]),
                *(doubles(thresholds), records("fe_marks", own), len(own)),
            )
        step += length
        if step == freezes_at:
            for (ratios, _), own in zip(curves, all_marks, strict=True):
                _freeze(own, thresholds, ratios[-1])
        if optimizer.linear and next_proof <= step < last_step:
            _apply_tail_bound(stack, questions, marks, step, horizon)
            next_proof = step + max(step // 4, 1024)
        settled = marks["through"] == FOREVER
        if (settled if sustained else settled | (all_marks[-1]["first"] >= 0)).all():
            break
    return all_marks


def _frozen_from(optimizer: Optimizer) -> int:
    """The step after which a schedule's zero rate leaves the loss as it is."""
    schedule = optimizer.rate_schedule
    if schedule is None or schedule.end is None or not is_built_in(optimizer):
        return FOREVER
    if schedule.factors(schedule.end, schedule.end + 1)[0]:
        return FOREVER
    return schedule.end + 1 + (int(80 / (1 - optimizer.ema)) if optimizer.ema else 0)


def _freeze(marks: Records, thresholds: Floats, ratio: float) -> None:
    """What is true of the last step is true of all later ones."""
    running = marks["through"] != FOREVER
    marks["last_doubt"][running & (marks["last_doubt"] == marks["through"])] = FOREVER
    marks["last_above"][running & (ratio > thresholds)] = FOREVER
    marks["floor"][running], marks["through"] = ratio, FOREVER


def _apply_tail_bound(
    stack: Stack, questions: Records, marks: Records, step: int, horizon: int
) -> None:
    finest = questions[[questions["threshold"].argmin()]]
    [later] = skipping.outlooks(stack, finest, np.array([step]))
    threshold, crossed = questions["threshold"], marks["first"] >= 0
    stays_above = later["low"] > threshold
    if horizon == FOREVER:
        stays_above |= crossed & (later["floor"] > threshold)
    marks["last_above"][stays_above] = FOREVER
    marks["through"][stays_above | (crossed & (later["high"] <= threshold))] = FOREVER
