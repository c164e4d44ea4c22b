"""What a sweep asks, in a form that can be stored and compared in another process."""

import hashlib
import json
import re
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from fastequiv.engine import code_fingerprint
from fastequiv.optimizers import Optimizer
from fastequiv.optimizers.user_rule import Rule, RuleOptimizer
from fastequiv.problems import Quadratic
from fastequiv.schedules import Schedule, as_schedule
from fastequiv.sweeps.job import Job

_FIRST_FACTORS, _LATER_FACTORS = 1 << 16, 1024
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def question_of(job: Job) -> dict[str, str]:
    """A digest for each part of the question, under the name that a refusal calls it by.

    What a user's family returns is known only as the cells are computed; see `Job.digests`.
    """
    q, target = job.goal_at({})
    optimizer = None if "optimizer" in job.grid.axes else job.base_at("optimizer", {})
    parts = {
        "the problem": _problem(job),
        "the list of axes": list(job.grid.axes),
        "the optimizer": optimizer,
        "the reference": "same_lr" if job.same_lr else job.reference,
        "q": q,
        "target": target,
        **asdict(job.options),
        "endpoint": job.endpoint,
        "methods": job.predictor_names,
        **asdict(job.bounds),
    }
    for name in job.grid.axes:
        points = None if job.grid.points is None else job.grid.points[name]
        parts[f"the axis {name}"] = _axis(job, name), points
    return {name: _digest(_plain(part, job)) for name, part in parts.items()}


def _problem(job: Job) -> Any:
    if isinstance(job.problem, Quadratic):
        return f"{job.problem_digest(job.problem):x}"
    if job.has_users_family:
        return "a user's family"
    function, bound = job.family
    return function.__name__, sorted(bound.items())


def _axis(job: Job, name: str) -> Any:
    values = job.grid.axes[name].values
    settings = job.owned["optimizer"] | job.owned["reference"]
    if settings.get(name) == "schedule":
        return [None if value is None else as_schedule(value) for value in values]
    return values


def _plain(value: Any, job: Job) -> Any:
    """The value's meaning, as JSON can hold it."""
    if isinstance(value, Optimizer):
        code = _code_of(value.definition) if isinstance(value, RuleOptimizer) else None
        given = [pair for pair in value.arguments.items() if pair[1] is not None]
        return value.name, code, _plain(given, job)
    if isinstance(value, Schedule):
        if callable(value.identity):
            return code_fingerprint(value.identity), _digest(_some_factors(value, job))
        return value.label, _plain(value.identity, job)
    if isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "iufb":
        return value.shape, _plain(value.astype("<f8").tobytes(), job)
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item, job) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, int | float | str | None):
        return value
    return _ADDRESS.sub("", str(value))


def _code_of(rule: Rule) -> Any:
    code = code_fingerprint(rule.function)
    return [code, rule.vector, rule.loss_at] if rule.vector or rule.loss_at else code


def _some_factors(schedule: Schedule, job: Job) -> list[float]:
    """A function's code does not show what it reads from a file or an object."""
    horizon = max(job.longest_horizon, 1)
    later = np.geomspace(1, horizon, _LATER_FACTORS).astype(int).tolist()
    function: Any = schedule.identity
    factors = []
    with suppress(Exception):  # it need not be defined beyond where its runs stop
        for update in sorted({*range(min(horizon, _FIRST_FACTORS)), *later} - {horizon}):
            factors.append(float(function(update)))
    return factors


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
