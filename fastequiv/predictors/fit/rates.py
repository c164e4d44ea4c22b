"""A run's rate and schedule, from the rates in its log."""

from functools import partial

import numpy as np

from fastequiv.checks import Floats, InputError
from fastequiv.loss_log import LoggedRates, LossLog
from fastequiv.optimizers import Optimizer
from fastequiv.schedules import Schedule

_PRINTED = 0.05  # how far a rate may be rounded in a log, as a part of the peak
_MISSED_PEAK = 1.5  # how far above every logged rate the peak may lie
_DROP = 1.5  # a fall by this factor between two rates is a stair, if losses were logged between
_MOST_CHECKED = 200  # rates, against a schedule that was stated


def with_logged_rates(optimizer: Optimizer, log: LossLog) -> Optimizer:
    """The optimizer as the log shows it. What was stated stands if the log agrees with it."""
    rates = log.logged_rates
    if rates is None:
        return optimizer
    lr, peak = optimizer.settings["lr"], highest_rate(rates)
    if optimizer.rate_schedule is not None:
        _check_schedule(lr, optimizer.rate_schedule, rates)
        return optimizer
    if np.isnan(rates.values[0]):
        pass  # the log tells only of reductions, so the first rate is the stated one
    elif lr == optimizer.defaults.get("lr"):
        lr = peak
    elif not 1 / (1 + _PRINTED) <= lr / peak <= (_MISSED_PEAK if rates.changes else 1 + _PRINTED):
        raise InputError(
            f"the logged run's lr must be the log's own rate, {peak:g}, got {lr:g}"
            + (". If the peak was not logged, state the schedule too" if rates.changes else "")
        )
    schedule = _schedule(rates, lr, log) if rates.changes else None
    return optimizer.replace(lr=lr, schedule=schedule)


def highest_rate(rates: LoggedRates) -> float:
    """As it was typed, if a logger kept single precision."""
    return float(f"{np.nanmax(rates.values):.7g}")


def _check_schedule(lr: float, schedule: Schedule, rates: LoggedRates) -> None:
    """Writers differ by an update on which rate goes with a step."""
    known = np.flatnonzero(np.isfinite(rates.values))
    allowance = _PRINTED * highest_rate(rates)
    for row in known[:: len(known) // _MOST_CHECKED + 1]:
        step, logged = int(rates.steps[row]), rates.values[row]
        stated = lr * schedule.factors(max(step - 2, 0), step + 2)
        lowest = stated.min() if step else 0.0  # some warm-ups start at 0
        if not lowest - allowance <= logged <= stated.max() + allowance:
            raise InputError(
                f"column {rates.column!r} has the rate {logged:.4g} at step {step:,}, where "
                f"lr={lr:g} and {schedule} give {stated[-2]:.4g}; leave the schedule out to "
                "take the log's"
            )


def _schedule(rates: LoggedRates, lr: float, log: LossLog) -> Schedule:
    steps, factors = rates.steps.astype(np.float64), np.nan_to_num(rates.values / lr, nan=1.0)
    if steps[0] > 0:  # a warm-up goes back along its line to 0, and a decay back to the peak
        slope = (factors[1] - factors[0]) / (steps[1] - steps[0])
        start = np.clip(factors[0] - slope * steps[0], 0, max(factors[0], 1))
        steps, factors = np.append(0.0, steps), np.append(start, factors)
    losses_between = np.diff(np.searchsorted(log.steps, steps)) > 1
    stairs = np.flatnonzero(losses_between & (factors[:-1] > _DROP * factors[1:]))
    if np.isnan(rates.values[0]):
        stairs = np.arange(len(steps) - 1)
    steps = np.insert(steps, stairs + 1, steps[stairs + 1] - 0.5)
    factors = np.insert(factors, stairs + 1, factors[stairs])
    shape = partial(_between, steps, factors)
    return Schedule("logged", shape, int(steps[-1]), (steps.tobytes(), factors.tobytes()))


def _between(steps: Floats, factors: Floats, updates: Floats) -> Floats:
    return np.interp(updates, steps, factors)
