"""Predicted against true step counts, for one pair of optimizers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastequiv import checks, misses, predictors
from fastequiv.checks import InputError
from fastequiv.counts import Steps, decoded
from fastequiv.display import Table, count
from fastequiv.endpoints import ENDPOINTS, Endpoint, Endpoints
from fastequiv.engine import Batch, RunOptions, answer
from fastequiv.judged import Judged, judged
from fastequiv.measure import fractions_for
from fastequiv.optimizers import Optimizer, OptimizerColumns, check_optimizer
from fastequiv.predictors import OneProblem, Questions
from fastequiv.problems import Quadratic
from fastequiv.progress import shows_progress
from fastequiv.verdicts import Bounds, Verdict, trusted


@dataclass(frozen=True, repr=False)
class Comparison(Judged):
    """What `compare` found.

    Attributes:
        problem: The quadratic that both optimizers ran on.
        reference: The optimizer that was predicted from.
        optimizer: The optimizer that was predicted for.
        batch_size: The number of examples in a gradient, or None without noise.
        endpoint: What `t0`, `observed` and the predictions count to.
        reference_run: The reference's endpoints.
        run: The other optimizer's endpoints.
        predicted: By predictor, the count, `NEVER`, or None for no prediction.
        error: By predictor, `|predicted − observed|/observed`. It is None if a count is missing
            or an endpoint is sensitive.
        verdict: By predictor, whether it holds; None where the error is.
    """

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
        """The fraction of the initial loss that was asked for."""
        return self.run.q

    @property
    def t0(self) -> int | None:
        """The reference's steps to the endpoint."""
        return getattr(self.reference_run, self.endpoint)  # type: ignore[no-any-return]

    @property
    def observed(self) -> int | None:
        """The other optimizer's steps to the endpoint."""
        return getattr(self.run, self.endpoint)  # type: ignore[no-any-return]

    @cached_property
    def reason(self) -> str | None:
        """Why a clock misses, in a sentence; None if both hold, or the cause is not known."""
        judged = [name for name in ("startup", "steady") if self.verdict.get(name)]
        missed = [name for name in judged if self.verdict[name] is not Verdict.HOLDS]
        if not missed:
            return None
        if missed == ["steady"] and "startup" in judged:
            return "The steady clock leaves out the start-up, which counts here."
        if missed != judged or self.observed is None:
            return None
        if any(abs((self.predicted[name] or 0) - self.observed) == 1 for name in missed):
            return "The run is so short that a clock misses by a single step."
        pair = self.optimizer, self.reference
        reasons = [misses.noise_reason(self.problem, one, self.q, self.batch_size) for one in pair]
        if self.reference.linear_rule and all(map(self._is_over, missed)):
            reasons.append(misses.adaptive_reason(self.optimizer, self.q, self.observed))
        if self.reference.linear and self.optimizer.linear:
            reasons += [misses.oscillation_reason(self.problem, one, self.q) for one in pair]
        return next(filter(None, reasons), None)

    def to_dict(self) -> dict[str, Any]:
        """The result as a dict.

        Returns:
            `q`, `endpoint`, `t0`, `observed`, `predicted`, `error`, `verdict`, `nearest`, `trust`,
            `advice` and `reason`; the problem and the optimizers as text; and both runs as dicts.
        """
        return {
            **{name: repr(getattr(self, name)) for name in ("problem", "reference", "optimizer")},
            "q": self.q,
            "endpoint": self.endpoint,
            **self._judgement(),
            "reason": self.reason,
            **{name: getattr(self, name).to_dict() for name in ("reference_run", "run")},
        }

    def table(self) -> Table:
        notes = []
        for who, run in ((self.reference, self.reference_run), (self.optimizer, self.run)):
            if doubt := run.doubt(self.endpoint):
                notes.append(f"{who}: {doubt}, so there is no verdict.")
            elif getattr(run, self.endpoint) is None:
                notes.append(f"{who}: {run.message}")
            elif interval := getattr(run, f"{self.endpoint}_interval"):
                notes.append(f"{who}: 95% interval {count(interval[0])} to {count(interval[1])}.")
        notes += filter(None, [self.advice, self.reason])
        title = f"{self.optimizer} against {self.reference}, to q = {self.q:g} ({self.endpoint})"
        return self._table(title, notes)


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
    each prediction by its relative error.

    Args:
        problem: The quadratic to run on.
        reference: The optimizer to predict from.
        optimizer: The optimizer to predict for.
        q: The fraction of the initial loss to reach.
        target: The loss to reach, instead of `q`.
        endpoint: "first" or "sustained", for both runs. By default it is "sustained" if both
            optimizers are linear.
        methods: The predictors, named as in `predict_steps`. By default they are both clocks, and
            "curvature" for SGD at a constant rate.
        holds: The relative error up to which a prediction holds.
        fails: The relative error from which it fails.
        max_steps: The horizon of each run.
        batch_size: The number of examples in a gradient, for a problem with noise.
        replicas: The number of runs to average, where noise is sampled.
        seed: The seed of sampled noise.

    Returns:
        Both runs, each prediction with its error and verdict, and which one to trust.

    Raises:
        ValueError: If a value is bad, or a predictor that was named does not apply.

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
    chosen = predictors.choose(methods, [(reference, optimizer)])
    options = RunOptions(max_steps, endpoint == "sustained", "auto", batch_size, replicas, seed)
    for name, member in pair.items():
        options.check(problem, member, name)
    fractions = fractions_for(problem, q, target)
    if len(fractions) > 1:
        raise InputError(f"compare takes one q or target, got {len(fractions)}; sweep takes many")

    batches = [Batch.of(problem, member, options, fractions) for member in pair.values()]
    theirs, ours = (answer(batch) for batch in batches)
    questions = Questions(
        theirs[endpoint],
        OptimizerColumns(reference),
        OptimizerColumns(optimizer),
        endpoint,
        fractions,
        OneProblem(problem),
        None if options.batch_size is None else np.array([options.batch_size]),
    )
    predicted = {one.name: decoded(predictors.predict(one, questions)[0]) for one in chosen}
    is_trusted = bool(trusted(theirs, ours, endpoint)[0])
    errors, verdicts = judged(predicted, decoded(ours[endpoint][0]), bounds, is_trusted)
    return Comparison(
        problem=problem,
        reference=reference,
        optimizer=optimizer,
        batch_size=options.batch_size,
        endpoint=endpoint,
        reference_run=theirs.row(0, batches[0]),
        run=ours.row(0, batches[1]),
        predicted=predicted,
        error=errors,
        verdict=verdicts,
    )
