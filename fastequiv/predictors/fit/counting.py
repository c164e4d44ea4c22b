"""The steps that a prospect takes to its aim, and their range."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fastequiv.counts import NEVER, Steps
from fastequiv.optimizers import SGD
from fastequiv.predictors.fit.aim import Aim
from fastequiv.predictors.fit.explanation import Explanation
from fastequiv.predictors.fit.pace import defined_until
from fastequiv.predictors.fit.power_law.outlook import Outlook
from fastequiv.predictors.fit.prospect import TURNS_UPWARD, Prospect
from fastequiv.predictors.response import stability_edge

LONGEST = 10**15  # steps
_LONGEST_FUNCTION = 10**6  # steps of a schedule that is a user's function
_MOST_STEPPED = 10**7
_FARTHEST = 30.0  # times the logs' clock, up to which a count is given


@dataclass(frozen=True)
class Count:
    steps: Steps
    low: Steps
    high: Steps
    on_quadratic: tuple[Steps, Steps] | None = None
    notes: tuple[str, ...] = ()


def counted(prospect: Prospect, aim: Aim) -> Count | None:
    """None if the aim lies too far beyond the logs."""
    found = _on_directions(prospect, aim)
    if found is None:
        found = _on_trend(prospect, aim)
    elif prospect.logs.noisy and prospect.danger is None:  # more noise only delays a run
        found = _with_noise(found, _on_trend(prospect, aim))
    if found is None:
        return None
    if prospect.danger:
        return _endangered(found, prospect, aim)
    if prospect.logs.turned and aim.endpoint == "sustained":
        return replace(found, high=NEVER, notes=(*found.notes, TURNS_UPWARD))
    return found


def _endangered(found: Count, prospect: Prospect, aim: Aim) -> Count:
    """It is expected to do no better than a milder run that failed."""
    assert prospect.danger
    lowest = [run.losses.min() - prospect.logs.offset for run in prospect.milder_failures]
    is_hopeless = bool(lowest) and (aim.endpoint == "sustained" or aim.level < min(lowest))
    steps = NEVER if is_hopeless else found.steps
    return replace(found, steps=steps, high=NEVER, notes=(*found.notes, prospect.danger))


def reference_steps(logs: Explanation, aim: Aim) -> Steps | None:
    """The first log's own count. None if the aim lies too far beyond it."""
    prospect = Prospect(logs, logs.first.optimizer, logs.first.batch_size)
    if aim.goal and logs.directions and (reaching := logs.directions.reaching(aim.goal)):
        assert isinstance(prospect.optimizer, SGD)
        weights, t0 = reaching
        if prospect.optimizer is logs.directions.reference:
            return t0
        if prospect.optimizer.linear:
            return aim.goal.steps(prospect.optimizer, weights)
    found = _on_trend(prospect, aim)
    return None if found is None else found.steps


def _on_directions(prospect: Prospect, aim: Aim) -> Count | None:
    directions, optimizer, goal = prospect.directions, prospect.optimizer, aim.goal
    if directions is None or goal is None or (reaching := directions.reaching(goal)) is None:
        return None
    assert isinstance(optimizer, SGD)
    weights, t0 = reaching
    if not optimizer.linear:
        horizon = int(_outlook_to(prospect, aim.level).course.knots[-1])
        if horizon > _MOST_STEPPED:
            return None
        steps = goal.steps(optimizer, weights, horizon)
        late = _after_schedule(prospect, steps)
        return Count(steps, *prospect.margins.around(steps, steps), notes=late)
    steps = goal.steps(optimizer, weights)
    span = goal.span(optimizer, steps, t0)
    notes = []
    if (edge := stability_edge(optimizer)) < stability_edge(directions.reference):
        notes.append(f"It diverges if any curvature is above {edge:.4g}.")
    if optimizer.weight_decay != directions.reference.weight_decay:
        notes.append("The weight decay differs; this takes the optimum to be at zero weights.")
    return Count(steps, *prospect.margins.around(*span), span, tuple(notes))


def _with_noise(exact: Count, on_trend: Count | None) -> Count:
    """Directions know nothing of noise, so their count takes the trend's margins instead."""
    if on_trend is None or on_trend.low == NEVER:
        return exact
    if exact.on_quadratic is None or exact.steps in (0, NEVER):
        return exact
    ratio = exact.steps / on_trend.steps if 0 < on_trend.steps < NEVER else 1.0
    low, high = exact.on_quadratic
    high = NEVER if on_trend.high == NEVER else max(high, math.ceil(on_trend.high * ratio))
    return replace(exact, low=min(low, math.floor(on_trend.low * ratio)), high=high)


def _on_trend(prospect: Prospect, aim: Aim) -> Count | None:
    outlook = _outlook_to(prospect, aim.level)
    curves = outlook.curve, outlook.low, outlook.high
    steps, low, high = (outlook.steps_to(curve, aim.level, aim.endpoint) for curve in curves)
    if aim.level < prospect.logs.lowest:
        course = outlook.course
        if steps == NEVER and _goes_on(outlook):
            return None
        if course.clock_at(np.array([min(steps, course.knots[-1])]))[0] > _FARTHEST:
            return None
    # The band has the margins on the clock, which need not be those on the steps.
    fewest, most = replace(prospect.margins, fewer=0.0, more=0.0).around(steps, steps)
    low = max(min(low, fewest), min(steps, 1))
    return Count(steps, low, max(high, most), notes=_after_schedule(prospect, steps))


def _outlook_to(prospect: Prospect, level: float) -> Outlook:
    """One that goes on until the whole band is below a loss, or no count would be given."""
    schedule, horizon = prospect.optimizer.rate_schedule, int(prospect.logs.trend.evidence.length)
    longest, growth = LONGEST, 8
    if schedule is not None and schedule.end is not None:
        horizon = max(horizon, schedule.end + 1)
    elif schedule is not None:
        longest, growth = defined_until(schedule, max(_LONGEST_FUNCTION, horizon)), 2
    while True:
        outlook = prospect.outlook(min(horizon, longest))
        is_below = outlook.high(outlook.course.knots[-1:])[0] <= level
        is_far = horizon >= longest or outlook.course.clock[-1] > _FARTHEST**2
        if is_below or is_far or not _goes_on(outlook):
            return outlook
        horizon *= growth


def _goes_on(outlook: Outlook) -> bool:
    """Whether the rate is above 0 at its end."""
    return bool(outlook.course.clock[-1] > outlook.course.clock[-2])


def _after_schedule(prospect: Prospect, steps: Steps) -> tuple[str, ...]:
    schedule = prospect.optimizer.rate_schedule
    if schedule is None or schedule.end is None or steps <= schedule.end:
        return ()
    [factor] = schedule.factors(schedule.end, schedule.end + 1)
    if factor * prospect.optimizer.settings["lr"] >= prospect.settings.peak:
        return ()
    if steps == NEVER:
        return (f"Its schedule ends at step {schedule.end:,}, above the goal.",)
    return (f"That is after step {schedule.end:,}, from which the schedule keeps its last rate.",)
