"""Predicted against true step counts, for one pair of optimizers."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastequiv import checks
from fastequiv.checks import InputError
from fastequiv.counts import Steps, encoded
from fastequiv.display import Table, Tabular, count, percent
from fastequiv.endpoints import ENDPOINTS, Endpoint, Endpoints
from fastequiv.engine import Batch, RunOptions, answer
from fastequiv.measure import fractions_for
from fastequiv.optimizers import Optimizer, check_optimizer
from fastequiv.prediction import METHODS, check_method, curvature_prediction, fit_prediction
from fastequiv.predictors.clocks.convert import Converter
from fastequiv.predictors.curvature import curvature_applies
from fastequiv.problems import Quadratic
from fastequiv.progress import shows_progress
from fastequiv.verdicts import VERDICTS, Bounds, Verdict, relative_errors


@dataclass(frozen=True, repr=False)
class Comparison(Tabular):
    """`predicted`, `error` and `verdict` have an entry for each method, None where it has none."""

    problem: Quadratic
    reference: Optimizer
    optimizer: Optimizer
    batch_size: float | None
    endpoint: Endpoint
    reference_run: Endpoints
    run: Endpoints
    predicted: dict[str, Steps | None]
    error: dict[str, float | None]
    verdict: dict[str, Verdict | None]

    @property
    def q(self) -> float:
        return self.run.q

    @property
    def t0(self) -> int | None:
        """The reference's steps to the endpoint."""
        return getattr(self.reference_run, self.endpoint)  # type: ignore[no-any-return]

    @property
    def observed(self) -> int | None:
        """The other optimizer's steps to the endpoint."""
        return getattr(self.run, self.endpoint)  # type: ignore[no-any-return]

    def to_dict(self) -> dict[str, Any]:
        names = ("q", "endpoint", "t0", "observed", "predicted", "error", "verdict")
        return {
            **{name: repr(getattr(self, name)) for name in ("problem", "reference", "optimizer")},
            **{name: getattr(self, name) for name in names},
            **{name: getattr(self, name).to_dict() for name in ("reference_run", "run")},
        }

    def table(self) -> Table:
        rows = [
            ("reference (t0)", count(self.t0), "", ""),
            ("observed", count(self.observed), "", ""),
        ]
        rows += [
            (
                f"predicted, {name}",
                count(steps),
                percent(self.error[name]),
                self.verdict[name] or "-",
            )
            for name, steps in self.predicted.items()
        ]
        notes = []
        for who, run in ((self.reference, self.reference_run), (self.optimizer, self.run)):
            if doubt := run.doubt(self.endpoint):
                notes.append(f"{who}: {doubt}, so there is no verdict.")
            elif getattr(run, self.endpoint) is None:
                notes.append(f"{who}: {run.message}")
            elif interval := getattr(run, f"{self.endpoint}_interval"):
                notes.append(f"{who}: 95% interval {count(interval[0])} to {count(interval[1])}.")
        title = f"{self.optimizer} against {self.reference}, to q = {self.q:g} ({self.endpoint})"
        return Table(title, ("", "steps", "error", "verdict"), rows, notes)


def choose_endpoint(
    endpoint: str | None, optimizers: Iterable[Optimizer], max_steps: int | None
) -> Endpoint:
    """`sustained` by default when all the optimizers are linear, else `first`."""
    linear = all(optimizer.linear for optimizer in optimizers)
    if endpoint is None:
        return "sustained" if linear else "first"
    if checks.choice("endpoint", endpoint, ENDPOINTS) == "first":
        return "first"
    if not linear and max_steps is None:
        raise InputError(
            "endpoint='sustained' needs max_steps, unless every optimizer is SGD at a constant rate"
        )
    return "sustained"


def choose_methods(methods: str | Sequence[str] | None, curvature: bool = False) -> tuple[str, ...]:
    """By default both clocks, and `curvature` where it applies."""
    if methods is None:
        return ("steady", "startup", "curvature") if curvature else ("steady", "startup")
    names = methods if isinstance(methods, list | tuple) else [methods]
    return tuple(dict.fromkeys(checks.choice("methods", name, METHODS) for name in names))


@shows_progress("steps")
def compare(
    problem: Quadratic,
    reference: Optimizer,
    optimizer: Optimizer,
    q: float | None = None,
    *,
    target: float | None = None,
    endpoint: Endpoint | None = None,
    methods: str | Sequence[str] | None = None,
    holds: float = 0.05,
    fails: float = 0.5,
    max_steps: int | None = None,
    batch_size: float | None = None,
    replicas: int = 32,
    seed: int = 0,
) -> Comparison:
    """Runs both optimizers down to `q`, predicts the second's steps from the first's, and judges
    each prediction by its relative error. `methods` are those of `predict_steps`: by default both
    clocks, and "curvature" for SGD at a constant rate. The rest are the arguments of `steps_to`.

    >>> import fastequiv as fe
    >>> p = fe.Quadratic.from_shares([0.001, 0.5], [0.02, 0.98])
    >>> result = fe.compare(p, fe.SGD(lr=0.1), fe.SGD(lr=0.1, momentum=0.9), q=0.01)
    >>> result.t0, result.observed, result.predicted["steady"], str(result.verdict["steady"])
    (3466, 353, 347, 'holds')
    """
    pair = {"reference": reference, "optimizer": optimizer}
    for name, member in pair.items():
        check_optimizer(name, member)
    endpoint = choose_endpoint(endpoint, pair.values(), max_steps)
    bounds = Bounds(holds, fails)
    names = choose_methods(methods, curvature_applies(reference, optimizer))
    for name in names:
        check_method(name, reference, optimizer)
    options = RunOptions(max_steps, endpoint == "sustained", "auto", batch_size, replicas, seed)
    for name, member in pair.items():
        options.check(problem, member, name)
    fractions = fractions_for(problem, q, target)
    if len(fractions) > 1:
        raise InputError(f"compare takes one q or target, got {len(fractions)}; sweep takes many")

    batches = [Batch.of(problem, member, options, fractions) for member in pair.values()]
    runs = [answer(batch).row(0, batch) for batch in batches]
    t0, observed = (getattr(run, endpoint) for run in runs)
    converter = Converter(problem)

    def predict(method: str) -> Steps | None:
        question = t0, reference, optimizer, runs[0].q, endpoint
        if method == "curvature":
            return curvature_prediction(*question)
        if method == "fit":
            return fit_prediction(problem, *question, options.batch_size)
        return converter.convert(t0, reference, optimizer, method)

    predicted = {name: None if t0 is None else predict(name) for name in names}
    sensitive = any(getattr(run, f"{endpoint}_sensitive") for run in runs)
    errors = relative_errors(
        np.array([encoded(steps) for steps in predicted.values()], np.int64),
        np.full(len(names), encoded(None if sensitive else observed)),
    )
    codes = bounds.verdicts(errors)
    return Comparison(
        *(problem, reference, optimizer, options.batch_size, endpoint, runs[0], runs[1], predicted),
        error={
            n: None if math.isnan(e) else e for n, e in zip(names, errors.tolist(), strict=True)
        },
        verdict={n: None if c < 0 else VERDICTS[c] for n, c in zip(names, codes, strict=True)},
    )
