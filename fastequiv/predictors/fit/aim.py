"""The loss that a forecast counts the steps to."""

from dataclasses import dataclass

from fastequiv import checks
from fastequiv.checks import FRACTION, InputError, Interval
from fastequiv.endpoints import Endpoint
from fastequiv.predictors.fit.explanation import Explanation
from fastequiv.predictors.fit.resolved.goal import SpectrumGoal
from fastequiv.predictors.fit.runs import LoggedRun

_DEEPEST = 0.25  # of the lowest logged loss
_FLATTENED = 0.2  # of the goal's height above a fitted floor, within which the logs must end


@dataclass(frozen=True)
class Aim:
    level: float  # above the offset
    q: float
    endpoint: Endpoint
    goal: SpectrumGoal | None = None  # the same on the logs' directions, if they show any
    refusal: str | None = None
    notes: tuple[str, ...] = ()


def aim_of(logs: Explanation, q: float | None, target: float | None, endpoint: Endpoint) -> Aim:
    """A fraction of the first log's first loss, or a loss, or else where that log ends."""
    if q is not None and target is not None:
        raise InputError("give q, a fraction of the first loss, or target, a loss; not both")
    if target is not None:
        allowed = Interval(logs.offset, max(run.losses.max() for run in logs.runs), "()")
        level = checks.number("target", target, allowed) - logs.offset
    elif q is not None:
        q = checks.number("q", q, FRACTION)
        level = logs.floor + q * _fall(logs)
    else:
        level = logs.first_final_loss if logs.fitted else float(logs.first.losses[-1]) - logs.offset
    if not logs.fitted:
        return Aim(level, q or _fraction(logs, level), endpoint)

    goal = None
    if logs.directions:  # with one log, a goal that rests on its end or floor moves with them
        is_fixed = target is not None or len(logs.fitted) > 1
        goal = logs.directions.goal(q, level if is_fixed else None, endpoint)
    refusal = None
    if q and logs.lacks_floor:
        refusal = "the losses are negative, so give target, or give floor, the least loss possible"
    elif q and logs.fits_floor and logs.lowest - logs.floor >= _FLATTENED * (level - logs.floor):
        refusal = "the log has not flattened out well below the goal, so give the floor as a number"
    elif logs.turned and level < min(logs.lowest, logs.first_final_loss):
        refusal = (
            f"the fitted curve stays above {level + logs.offset:.4g}, and the loss of "
            f"{logs.turned.optimizer} turns upward; to settle it, log a run whose loss does not"
        )
    elif level < _DEEPEST * logs.lowest:
        refusal = beyond(logs, level)
    notes = _of_first_row(logs.first) if q else ()
    return Aim(level, q or _fraction(logs, level), endpoint, goal, refusal, notes)


def beyond(logs: Explanation, level: float) -> str:
    run = min(logs.fitted, key=lambda one: one.losses[-1])
    return (
        f"a loss of {level + logs.offset:.4g} lies beyond what the log shows, which ends at "
        f"{logs.lowest + logs.offset:.4g} (q = {_fraction(logs, logs.lowest):.4g}); "
        f"to settle it, carry on the run that stopped at step {run.end:,}"
    )


def _fall(logs: Explanation) -> float:
    return float(logs.first.losses[0]) - logs.offset - logs.floor


def _fraction(logs: Explanation, level: float) -> float:
    return (level - logs.floor) / max(_fall(logs), 1e-300)


def _of_first_row(run: LoggedRun) -> tuple[str, ...]:
    if run.has_means:
        return ("q is a fraction of the first logged mean, not of the loss at step 0.",)
    if first := int(run.steps[0]):
        return (f"The log starts at step {first:,}, so q is a fraction of the loss there.",)
    return ()
