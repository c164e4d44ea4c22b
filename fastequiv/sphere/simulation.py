"""Runs an optimizer on a scale-invariant model, in memory that does not grow with the steps."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastequiv import checks, threads
from fastequiv.checks import Floats, InputError, Integers
from fastequiv.display import Table, Tabular
from fastequiv.engine.native import doubles, lib
from fastequiv.engine.state import State, start_state
from fastequiv.optimizers import BUILT_IN, Optimizer, check_optimizer
from fastequiv.optimizers.adam import AdamLike
from fastequiv.progress import shows_progress
from fastequiv.sphere.laws import SCALE, OutsideTheory, law_of, norm_power
from fastequiv.sphere.models import Model, NormalisedQuadratic, RandomGradients, direction
from fastequiv.sphere.stages import factors_of

MAX_WORK = 10**13  # coordinate-steps: some hours
MAX_RECORDS = 10**7
_RECORDS = 1000
_SLICE_SECONDS = 0.05
_LONGEST_SLICE = 1 << 18
SERIES = ("norm", "angle", "unit_gradient", "inner_product", "loss", "lr")
_ROOT_MEAN_SQUARE = SERIES[:3]


class _Run(NamedTuple):
    anchor: Floats  # the weights from which the angle is being measured
    last_noise: Floats
    carried: Floats  # |w|², |anchor|², and the factor on the rate that the norm is scaled for
    sums: Floats  # a row for each record, a column for each of SERIES
    key: int
    every: int
    stride: int
    rescale_exponent: float
    momentum_slot: int  # -1 without momentum


@dataclass(frozen=True, repr=False, eq=False)
class Trace(Tabular):
    """A simulation. Each record sums up the steps since the one before: norm, angle and unit
    gradient by their root mean square, and the others by their mean.

    Attributes:
        model: The model that was simulated.
        optimizer: The optimizer that ran on it.
        rescaled: Whether the weights were rescaled whenever the rate changed.
        stride: The steps that an angle spans.
        step: The number of steps taken at each record.
        norm: The weights' norm after a step.
        angle: The angle turned in `stride` steps, in radians.
        unit_gradient: `|g|·|w|`.
        inner_product: `⟨v, g⟩·|w|²`, with the momentum `v` before the step; 0 without momentum.
        loss: The loss before a step. None unless the model is a `NormalisedQuadratic`.
        lr: The rate, with the schedule's factor.
        weights: The weights at the end.
    """

    model: Model
    optimizer: Optimizer
    rescaled: bool
    stride: int
    step: Integers
    norm: Floats
    angle: Floats
    unit_gradient: Floats
    inner_product: Floats
    loss: Floats | None
    lr: Floats
    weights: Floats

    def average(self, series: str, begin: int | None = None, end: int | None = None) -> float:
        """Sums up a series over the records that lie wholly between two steps.

        Args:
            series: The name of one that was recorded, such as "angle".
            begin: The first of the two steps; by default the middle of the run.
            end: The second; by default the last step.

        Returns:
            The root mean square of a norm, an angle or a unit gradient, and the mean of the others.

        Raises:
            ValueError: If no record lies between them.
        """
        values = getattr(self, checks.choice("series", series, self.series))
        starts, last = np.r_[0, self.step[:-1]], int(self.step[-1])
        middle = int(starts[len(starts) // 2])
        begin = middle if begin is None else checks.integer("begin", begin, 0, last - 1)
        end = checks.integer("end", last if end is None else end, begin + 1, last)
        lengths = (self.step - starts) * ((starts >= begin) & (self.step <= end))
        if not lengths.any():
            raise InputError(f"no record lies between steps {begin:,} and {end:,}: lower every")
        power = 2 if series in _ROOT_MEAN_SQUARE else 1
        return float(np.average(values**power, weights=lengths) ** (1 / power))

    @property
    def series(self) -> list[str]:
        """The names of the series that were recorded."""
        return [name for name in SERIES if getattr(self, name) is not None]

    def table(self) -> Table:
        rows = [
            (name, *(f"{value:.4g}" for value in (self.average(name), getattr(self, name)[-1])))
            for name in self.series
        ]
        steps = "steps, rescaled," if self.rescaled else "steps"
        title = f"{self.step[-1]:,} {steps} on {self.model}"
        return Table(title, ("series", "later half", "last record"), rows)

    def to_dict(self) -> dict[str, Any]:
        """Columns, as `pandas.DataFrame` takes them.

        Returns:
            `step` and each series, as arrays by name.
        """
        return {name: getattr(self, name) for name in ("step", *self.series)}


@shows_progress("steps")
def simulate(
    model: Model,
    optimizer: Optimizer,
    steps: int,
    *,
    rescale: bool = False,
    seed: int = 0,
    norm: float | None = None,
    start: ArrayLike | None = None,
    every: int | None = None,
    stride: int = 1,
) -> Trace:
    """Runs an optimizer, with its schedule, on a scale-invariant model.

    Args:
        model: A `RandomGradients`, a `NormalisedQuadratic` or an `OwnGradient`.
        optimizer: A built-in optimizer that torch also has, without a preconditioner or `ema`.
        steps: The number of steps.
        rescale: Whether to rescale the weights and the optimizer's state whenever the rate changes.
        seed: The seed of the noise and of a random start.
        norm: The weights' first norm. By default it is that of `start`, else the equilibrium at
            `lr` if the theory gives it, else 1.
        start: The first weights; by default a random direction.
        every: The steps that a record sums up. By default there are about 1,000 records.
        stride: The steps that an angle spans. It must divide `steps` and `every`.

    Returns:
        The records, and the last weights.

    Raises:
        ValueError: If a value is out of range, or the norm runs away.
    """
    checks.instance("model", model, Model, "fastequiv.sphere.RandomGradients(128)")  # type: ignore[arg-type]
    check_optimizer("optimizer", optimizer)
    if not isinstance(optimizer, tuple(BUILT_IN.values())):
        raise InputError(f"the simulator runs {', '.join(BUILT_IN)}, got {optimizer.name}")
    if optimizer.arguments.get("preconditioner") or optimizer.ema or optimizer.clip_norm:
        raise InputError(
            f"the simulator takes no preconditioner, ema or clip_norm, got {optimizer}"
        )
    steps = checks.integer("steps", steps, 1, MAX_WORK // max(model.dimension, 64))
    stride = checks.integer("stride", stride, 1, steps)
    if every is None:
        every = stride * math.ceil(steps / stride / _RECORDS)
    every = checks.integer("every", every, math.ceil(steps / MAX_RECORDS), MAX_WORK)
    if steps % stride or every % stride:
        raise InputError(f"stride must divide steps and every, got {stride}, {steps} and {every}")
    exponent = 1 / norm_power(optimizer) if checks.flag("rescale", rescale) else 0.0
    key = checks.seed("seed", seed)

    drawn = np.empty((2, model.dimension))
    lib.fe_normals(key, 0, doubles(drawn), drawn.size)
    w = direction("start", drawn[0] if start is None else start, model.dimension)
    if norm is None:
        norm = _default_norm(model, optimizer, start)
    w *= checks.number("norm", norm, SCALE)
    sums, carried = np.zeros((-(-steps // every), len(SERIES))), np.array([w @ w, w @ w, 1.0])
    slot, weight = _momentum(optimizer)
    run = _Run(w.copy(), drawn[1], carried, sums, key, every, stride, exponent, slot)
    _advance(model, optimizer, start_state(optimizer, w), run, steps)

    step = np.minimum(every * np.arange(1, len(sums) + 1), steps)
    means: dict[str, Any] = dict(zip(SERIES, sums.T / np.diff(step, prepend=0), strict=True))
    means["angle"] *= stride
    means["inner_product"] *= weight
    means["lr"] *= optimizer.arguments["lr"]
    means |= {name: np.sqrt(means[name]) for name in _ROOT_MEAN_SQUARE}
    if not isinstance(model, NormalisedQuadratic):
        means["loss"] = None
    return Trace(model, optimizer, bool(rescale), stride, step, weights=w, **means)


def _momentum(optimizer: Optimizer) -> tuple[int, float]:
    """The momentum's slot, as csrc/rules has it, and the factor that makes it torch's."""
    if isinstance(optimizer, AdamLike):
        return 0, 1 - optimizer.beta1  # a sum, where torch keeps an average
    if not optimizer.arguments.get("momentum"):
        return -1, 1.0
    return (1 + optimizer.arguments["centered"] if optimizer.rule == "rmsprop" else 0), 1.0


def _default_norm(model: Model, optimizer: Optimizer, start: ArrayLike | None) -> float:
    if start is not None:
        return float(np.linalg.norm(np.broadcast_to(np.asarray(start, float), model.dimension)))
    unit_gradient = model.unit_gradient if isinstance(model, RandomGradients) else None
    with suppress(OutsideTheory):
        return law_of(optimizer, unit_gradient, model.dimension).norm or 1.0
    return 1.0


def _advance(model: Model, optimizer: Optimizer, state: State, run: _Run, steps: int) -> None:
    """In slices, which are timed because a user's gradient may cost anything."""
    from fastequiv.sphere.kernel import kernel_for

    kernel, terms = kernel_for(model), model.terms()
    done, length = 0, 1
    while done < steps:
        threads.checkpoint(done, steps)
        began, end = time.perf_counter(), min(done + length, steps)
        kernel(terms, tuple(state), tuple(run), done, factors_of(optimizer, done, end))
        if not 1e-150 < run.carried[0] < 1e150:  # the angle needs the norm's fourth power
            raise InputError(
                f"the norm reached {math.sqrt(run.carried[0]):.3g} by step {end:,}: "
                "lr·weight_decay is too large, or the gradient is zero or not finite"
            )
        seconds = max(time.perf_counter() - began, _SLICE_SECONDS / 16)
        done, length = end, min(math.ceil(length * _SLICE_SECONDS / seconds), _LONGEST_SLICE)
