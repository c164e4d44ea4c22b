"""Predicted against true step counts, for one pair of optimizers."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastequiv import checks, misses, predictors
from fastequiv.checks import InputError
from fastequiv.counts import Steps, decoded, encoded
from fastequiv.display import Table, Tabular, count, percent
from fastequiv.endpoints import ENDPOINTS, Endpoint, Endpoints
from fastequiv.engine import Batch, RunOptions, answer
from fastequiv.measure import fractions_for
from fastequiv.optimizers import Optimizer, OptimizerColumns, check_optimizer
from fastequiv.predictors import OneProblem, Questions
from fastequiv.problems import Quadratic
from fastequiv.progress import shows_progress
from fastequiv.verdicts import VERDICTS, Bounds, Verdict, trusted


@dataclass(frozen=True, repr=False)
class Comparison(Tabular):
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

    @property
    def nearest(self) -> str | None:
        """The predictor with the least error, or of a tie the first; None if none was judged, or
        all say "never"."""
        errors = {name: e for name, e in self.error.items() if e is not None and e < math.inf}
        return min(errors, key=errors.__getitem__, default=None)

    @property
    def trust(self) -> str | None:
        """The predictor to use on problems like this one: the nearest if it holds, else None."""
        nearest = self.nearest
        return nearest if nearest and self.verdict[nearest] is Verdict.HOLDS else None

    @property
    def advice(self) -> str:
        """Which prediction to trust here, or that none can be, in a sentence."""
        if not any(self.verdict.values()):
            return "No prediction can be judged here."
        if (nearest := self.nearest) is None:
            return 'Trust none here: the prediction is "never", and the run gets there.'
        if not self.trust:
            side = "many" if self._is_over(nearest) else "few"
            miss = f"{percent(self.error[nearest])} too {side} steps"
            return f"Trust none here: the nearest, {nearest}, predicts {miss}."
        others = [n for n, v in self.verdict.items() if v is Verdict.HOLDS and n != nearest]
        also = f"; so {'do' if others[1:] else 'does'} {' and '.join(others)}" if others else ""
        return f"Trust {nearest} here: it is the nearest, and it holds{also}."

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

    def _is_over(self, name: str) -> bool:
        return (self.predicted[name] or 0) > (self.observed or 0)

    def to_dict(self) -> dict[str, Any]:
        """The result as a dict.

        Returns:
            `q`, `endpoint`, `t0`, `observed`, `predicted`, `error`, `verdict`, `nearest`, `trust`,
            `advice` and `reason`; the problem and the optimizers as text; and both runs as dicts.
        """
        names = ["q", "endpoint", "t0", "observed", "predicted", "error", "verdict"]
        names += ["nearest", "trust", "advice", "reason"]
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
        notes += filter(None, [self.advice, self.reason])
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
    errors, codes = bounds.judge(
        np.array([encoded(steps) for steps in predicted.values()], np.int64),
        ours[endpoint],
        trusted(theirs, ours, endpoint),
    )
    rows = list(zip(predicted, errors.tolist(), codes.tolist(), strict=True))
    return Comparison(
        problem=problem,
        reference=reference,
        optimizer=optimizer,
        batch_size=options.batch_size,
        endpoint=endpoint,
        reference_run=theirs.row(0, batches[0]),
        run=ours.row(0, batches[1]),
        predicted=predicted,
        error={name: None if code < 0 else error for name, error, code in rows},
        verdict={name: None if code < 0 else VERDICTS[code] for name, _, code in rows},
    )
