"""Predicted against observed step counts, for two real runs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastequiv import checks, prediction
from fastequiv.checks import FINITE, FRACTION, Floats, InputError
from fastequiv.comparison import choose_endpoint
from fastequiv.counts import Steps
from fastequiv.display import Table, count
from fastequiv.endpoints import Endpoint
from fastequiv.judged import Errors, Judged, Verdicts, judged
from fastequiv.predictors.fit.fit import fit_runs
from fastequiv.predictors.fit.forecast import Forecast
from fastequiv.predictors.fit.observed import Observed, observed
from fastequiv.predictors.fit.pace import is_normalised
from fastequiv.predictors.fit.runs import LoggedRun, check_runs
from fastequiv.progress import shows_progress
from fastequiv.verdicts import Bounds

_LEVELS = 200
_CLOCKS = ("steady", "startup")


@dataclass(frozen=True, repr=False)
class RunComparison(Judged):
    """What `compare_runs` found.

    Attributes:
        reference_run: The run that was predicted from.
        run: The run that was predicted for.
        target: The loss that the counts count to.
        endpoint: "first" or "sustained".
        logs: Both runs' losses without their scatter. Its fields may change between releases.
        predicted: By predictor, the count, `NEVER`, or None for no prediction.
        error: By predictor, `|predicted − observed|/observed`; None if a count is missing.
        verdict: By predictor, whether it holds; None where the error is.
        forecast: The fit's prediction with its range; None if the reference's log begins below
            the target, or cannot come near it.
    """

    reference_run: LoggedRun
    run: LoggedRun
    target: float
    endpoint: Endpoint
    logs: tuple[Observed, Observed]
    predicted: dict[str, Steps | None]
    error: Errors
    verdict: Verdicts
    forecast: Forecast | None

    @property
    def t0(self) -> int | None:
        """The reference's steps to the target; None if its log does not show them."""
        return self.logs[0].steps_to(self.target, self.endpoint)

    @property
    def observed(self) -> int | None:
        """The other run's steps to the target; None if its log does not show them."""
        return self.logs[1].steps_to(self.target, self.endpoint)

    @cached_property
    def speed_ups(self) -> tuple[Floats, Floats]:
        """Losses that both logs pass, falling, and the reference's steps over the other's."""
        logs = self.logs
        highest, lowest = min(log.losses[0] for log in logs), _lowest_of_both(logs)
        spaced = np.geomspace if min(lowest, highest) > 0 else np.linspace
        losses = spaced(highest, lowest, _LEVELS)[1:]
        steps = np.array(
            [[log.steps_to(loss, self.endpoint) for loss in losses] for log in logs], np.float64
        )
        known = np.isfinite(steps).all(axis=0)
        return losses[known], steps[0, known] / steps[1, known]

    def to_dict(self) -> dict[str, Any]:
        """The result as a dict.

        Returns:
            `target`, `endpoint`, `t0`, `observed`, `predicted`, `error`, `verdict`, `nearest`,
            `trust` and `advice`; the optimizers as text; and the `forecast` as a dict.
        """
        return {
            "reference": repr(self.reference_run.optimizer),
            "optimizer": repr(self.run.optimizer),
            "target": self.target,
            "endpoint": self.endpoint,
            **self._judgement(),
            "forecast": self.forecast and self.forecast.to_dict(),
        }

    def table(self) -> Table:
        runs = self.reference_run, self.run
        notes = [
            f"{run.optimizer}: {self._why_missing(run, log)}."
            for run, log, steps in zip(runs, self.logs, (self.t0, self.observed), strict=True)
            if steps is None
        ]
        if self.t0 and self.observed:
            notes.append(f"The speed-up is {self.t0 / self.observed:.3g}.")
        if self.forecast and self.forecast.refusal:
            notes.append(f"No fit: {self.forecast.refusal}.")
        elif self.forecast:
            notes.append(f"The fit's range is {self.forecast.span}.")
        title = f"{runs[1].optimizer} against {runs[0].optimizer}, to a loss of {self.target:.4g}"
        return self._table(f"{title} ({self.endpoint})", [*notes, self.advice])

    def _why_missing(self, run: LoggedRun, log: Observed) -> str:
        if log.losses.min() > self.target:
            return f"in {count(run.end)} steps its loss comes down to {log.losses.min():.4g} only"
        if log.losses[0] <= self.target:
            return f"its log begins below the target, at step {count(int(run.steps[0]))}"
        return "its loss does not stay down"


@shows_progress("steps")
def compare_runs(
    reference_run: LoggedRun,
    run: LoggedRun,
    q: float | None = None,
    *,
    target: float | None = None,
    endpoint: Endpoint | None = None,
    holds: float = 0.05,
    fails: float = 0.5,
) -> RunComparison:
    """Reads both runs' steps to a loss off their logs, predicts the second's from the first's log
    alone, and judges each prediction. The predictors are both clocks and the fit.

    Args:
        reference_run: The run to predict from. Between SGD and an adaptive optimizer, it needs
            its `grad_norm` and `parameters`.
        run: The run to predict for.
        q: The goal, as a fraction of the reference's first logged loss.
        target: Instead, the goal as a loss. By default it is the lowest that both runs reach.
        endpoint: "first" or "sustained", for both runs. By default it is "sustained" if both
            optimizers are linear.
        holds: The relative error up to which a prediction holds.
        fails: The relative error from which it fails.

    Returns:
        Both counts, each prediction with its error and verdict, and the measured speed-ups.

    Raises:
        InputError: For a bad argument, or if only one of the runs has a batch size.
    """
    runs = reference_run, run
    check_runs(runs)
    bounds, logs = Bounds(holds, fails), (observed(reference_run), observed(run))
    endpoint = choose_endpoint(endpoint, [one.optimizer for one in runs], reference_run.end)
    if q is not None and target is not None:
        raise InputError("give q, a fraction of the first loss, or target, a loss; not both")
    if q is not None and _lowest_of_both(logs) < 0:
        raise InputError("the losses are negative, so give target, a loss, in place of q")
    if q is not None:
        target = checks.number("q", q, FRACTION) * float(reference_run.losses[0])
    target = _lowest_of_both(logs) if target is None else checks.number("target", target, FINITE)

    t0, steps = (log.steps_to(target, endpoint) for log in logs)
    predicted = _by_clocks(t0, runs, reference_run.grad)
    forecast = None
    if target < reference_run.losses.max():
        fit = fit_runs(reference_run)
        if target > fit.floor:
            asked = {"target": target, "batch_size": run.batch_size}
            forecast = fit.predict(run.optimizer, endpoint=endpoint, **asked)
    predicted["fit"] = forecast.steps if forecast else None
    errors, verdicts = judged(predicted, steps, bounds)
    return RunComparison(*runs, target, endpoint, logs, predicted, errors, verdicts, forecast)


def _lowest_of_both(logs: tuple[Observed, Observed]) -> float:
    return float(max(log.losses.min() for log in logs))


def _by_clocks(
    t0: int | None, runs: tuple[LoggedRun, LoggedRun], grad: float | None
) -> dict[str, Steps | None]:
    """Between two adaptive optimizers the gradient's size all but cancels."""
    reference, optimizer = (run.optimizer.replace(clip_norm=None) for run in runs)
    is_across = grad is None and is_normalised(reference, None) != is_normalised(optimizer, None)
    if t0 is None or is_across or reference.takes_vectors or optimizer.takes_vectors:
        return dict.fromkeys(_CLOCKS)
    return {
        name: prediction.predict_steps(t0, reference, optimizer, name, grad=grad or 1.0)
        for name in _CLOCKS
    }
