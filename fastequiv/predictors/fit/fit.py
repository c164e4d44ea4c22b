"""The `fit` predictor: a quadratic recovered from a loss curve, and how far to trust it."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fastequiv import checks
from fastequiv.checks import FINITE, FRACTION, Floats, InputError, Integers, Interval
from fastequiv.counts import LAST_STEP
from fastequiv.display import Table, Tabular
from fastequiv.endpoints import ENDPOINTS, Endpoint
from fastequiv.loss_log import LossLog
from fastequiv.measure import loss_curve
from fastequiv.optimizers import SGD, Optimizer, check_optimizer
from fastequiv.predictors.fit.bands import losses_by_direction
from fastequiv.predictors.fit.bins import Bins, binned, landmarks, transient, with_windows
from fastequiv.predictors.fit.forecast import Forecast, Goal
from fastequiv.predictors.fit.spectrum import SpectrumFit, fit_spectrum
from fastequiv.predictors.response import stability_edge
from fastequiv.problems import Quadratic
from fastequiv.progress import shows_progress

Floor = float | Literal["fit"]

MOST_MISFIT = 0.01  # beyond the noise, as a part of the loss
_LEAST_ROWS = 2
_LAST_BIN = 0.02
_PLAIN_MISFIT = 0.15  # more than a usual log's noise
_PRINTED_RATE = 0.05  # how far a rate may be rounded in a log
_RATE = Interval(1e-20, 1e20)  # keeps the fitted curvatures within what a Quadratic takes


@dataclass(frozen=True, repr=False)
class Fit(Tabular):
    """What `fit_loss_curve` found.

    Attributes:
        reference: The optimizer that wrote the log.
        bins: The log as a few hundred averages, less a floor that was given.
        spectrum: The curvatures that explain them, and the loss that each holds.
        given_floor: The `floor` argument.
        notes: What the reader of a `LossLog` had to say. Forecasts repeat it.
    """

    reference: SGD
    bins: Bins
    spectrum: SpectrumFit
    given_floor: Floor
    notes: tuple[str, ...] = ()

    @property
    def floor(self) -> float:
        """The loss that q is measured from."""
        return self.offset + float(self.spectrum.weights[0]) * (self.given_floor == "fit")

    @property
    def offset(self) -> float:
        """The floor that was given as a number, which `bins` and `spectrum` leave out; else 0."""
        return 0.0 if self.given_floor == "fit" else self.given_floor

    @property
    def residual(self) -> float:
        """The root mean square of the fit's relative errors."""
        return self._relative(self.bins.loss - self.spectrum.curve)

    @property
    def noise(self) -> float:
        """The residual that the log's own scatter accounts for."""
        return self._relative(self.spectrum.noise)

    def _relative(self, errors: Floats) -> float:
        return float(np.sqrt(np.mean((errors / self.bins.scale) ** 2)))

    @cached_property
    def refusal(self) -> str | None:
        """Why the curve is not that of a quadratic, or None if it may be."""
        curve, bins = self.spectrum.curve, self.bins
        if curve[1:].min() >= curve[0] * (1 - 1e-9) or bins.loss[1:].min() >= bins.scale[0]:
            return "the loss does not fall"
        # Averaging over neighbours shrinks the noise and leaves a misfit as it is.
        width = int(np.clip(len(curve) // 8, 1, 16))
        errors, noise = (
            np.convolve(values, np.ones(width) / width, "valid")
            for values in (
                (bins.loss - curve) / bins.scale,
                (self.spectrum.noise / bins.scale) ** 2,
            )
        )
        explained = 4 * np.sqrt(noise / width)
        excess = np.maximum(np.abs(errors) - explained, 0)
        if np.sqrt(np.mean(excess**2)) > MOST_MISFIT:
            worst = int(excess.argmax())
            return (
                f"the curve is not that of {self.reference} on a quadratic: around step "
                f"{bins.step[worst + width // 2]:,.0f} the best fit is off by "
                f"{abs(errors[worst]):.1%}, where noise explains at most {explained[worst]:.1%}"
            )
        return None

    @cached_property
    def problem(self) -> Quadratic:
        """The fitted problem. A floor that q counts is a direction too flat to move."""
        if self.refusal:
            raise InputError(self.refusal)
        curvature, weights = self.spectrum.curvature.copy(), self.spectrum.weights.copy()
        curvature[0] = 1e-9 * curvature[1]
        weights[0] *= self.given_floor != "fit"
        start = np.sqrt(2 * weights / curvature)
        # The floor starts at the origin, where weight decay leaves it alone.
        optimum = np.where(np.arange(len(start)) == 0, -start, 0.0)
        used = weights > 0
        problem = Quadratic(curvature[used], (start + optimum)[used], optimum[used], basis="fitted")
        lowest = (self.spectrum.curve.min() + self.offset - self.floor) / problem.initial_loss
        # The last bin's middle is short of the log's end, and noise hides some more.
        allowance = 1 + _LAST_BIN + 2 * self.noise
        return problem.known_down_to(min(max(lowest / allowance, 0), 1))

    def curve(self, optimizer: SGD, steps: Floats) -> Floats:
        """The loss that another run would log on the fitted problem.

        Args:
            optimizer: SGD at a constant rate, with or without momentum.
            steps: A NumPy array of step numbers.

        Returns:
            The loss at each, the floor included.
        """
        losses = losses_by_direction(optimizer, self.spectrum.curvature, steps)
        return losses @ self.spectrum.weights + self.offset

    @shows_progress("steps")
    def predict(
        self,
        optimizer: Optimizer,
        q: float | None = None,
        *,
        target: float | None = None,
        endpoint: Endpoint = "sustained",
    ) -> Forecast:
        """The steps that another optimizer needs, by default to the loss at which the log ends.

        Args:
            optimizer: SGD at a constant rate, with or without momentum.
            q: The goal, as a fraction of the first logged loss. Both are measured above the floor.
            target: Instead, the goal as a loss.
            endpoint: "sustained" or "first".

        Returns:
            The count and its range, or the reason why the log supports none.
        """
        optimizer = _linear("optimizer", optimizer)
        checks.choice("endpoint", endpoint, ENDPOINTS)
        goal, weights = self._goal(q, target, endpoint), self.spectrum.weights
        loss = goal.level(weights) + self.offset
        fall = self.bins.loss[0] + self.offset - self.floor
        fraction_asked = q is not None
        q = q or (loss - self.floor) / max(fall, 1e-300)
        blank = Forecast(
            self.reference, optimizer, endpoint, q, loss, self.residual, notes=self.notes
        )
        if self.refusal:
            return replace(blank, refusal=self.refusal)
        if unsettled := fraction_asked and self._still_falling(loss):
            return replace(blank, refusal=unsettled)
        last = self.bins.end
        t0 = goal.steps(self.reference, weights)
        if t0 > last and self.spectrum.curve[-1] > goal.level(weights):
            # Noise can hide that the run got there just as the log ended.
            reaching = goal.passing(self.reference, last, 1 - 1e-5)
            if reaching is None:
                end = self.spectrum.curve[-1] + self.offset
                return replace(
                    blank,
                    refusal=f"a loss of {loss:.4g} lies beyond what the log shows, which ends at "
                    f"{end:.4g} (q = {(end - self.floor) / fall:.4g}) at step {last:,}",
                )
            weights, t0 = reaching, last
        steps = goal.steps(optimizer, weights)
        low, high = goal.span(optimizer, steps, t0)
        notes = (*self._caveats(optimizer), *self.notes)
        return replace(blank, t0=t0, steps=steps, low=low, high=high, notes=notes)

    def _still_falling(self, goal: float) -> str | None:
        if self.given_floor != "fit" or self.spectrum.curve[-1] - self.floor < 0.2 * (
            goal - self.floor
        ):
            return None
        return "the log has not flattened out well below the goal, so give the floor as a number"

    def _goal(self, q: float | None, target: float | None, endpoint: Endpoint) -> Goal:
        [last] = losses_by_direction(
            self.reference, self.spectrum.curvature, np.array([self.bins.end * 1.0])
        )
        if q is not None and target is not None:
            raise InputError("give q, a fraction of the first loss, or target, a loss; not both")
        if target is not None:
            allowed = Interval(self.offset, float(self.bins.scale[0]) + self.offset, "()")
            level = checks.number("target", target, allowed) - self.offset
            return Goal(self.spectrum, 0 * last, level, endpoint)
        if q is None:
            return Goal(self.spectrum, last, 0.0, endpoint)
        q = checks.number("q", q, FRACTION)
        of_floor = np.zeros_like(last)
        of_floor[0] = 1 - q if self.given_floor == "fit" else 0
        return Goal(self.spectrum, of_floor, q * float(self.bins.loss[0]), endpoint)

    def _caveats(self, optimizer: SGD) -> list[str]:
        notes = []
        if self.bins.windows:
            notes.append("q is a fraction of the first logged mean, not of the loss at step 0.")
        elif first := int(self.bins.step[0]):
            notes.append(f"The log starts at step {first:,}, so q is a fraction of the loss there.")
        if (edge := stability_edge(optimizer)) < stability_edge(self.reference):
            notes.append(
                f"It diverges if any curvature is above {edge:.4g}, which the log cannot rule out."
            )
        if optimizer.weight_decay != self.reference.weight_decay:
            notes.append("The weight decay differs; this takes the optimum to be at zero weights.")
        return notes

    def to_dict(self) -> dict[str, Any]:
        """The result as a dict.

        Returns:
            The number of `rows` fitted; `residual`, `noise`, `floor` and `refusal`; and as lists,
            each `curvature` in use and the `loss` that it holds at step 0.
        """
        used = np.flatnonzero(self.spectrum.weights)
        return {
            "rows": int(self.bins.rows.sum()),
            **{name: getattr(self, name) for name in ("residual", "noise", "floor", "refusal")},
            "curvature": self.spectrum.curvature[used].tolist(),
            "loss": self.spectrum.weights[used].tolist(),
        }

    def table(self) -> Table:
        found = self.to_dict()
        merged = defaultdict[str, float](float)  # the grid is finer than is worth printing
        for curvature, loss in zip(found["curvature"], found["loss"], strict=True):
            merged[f"{curvature:.2g}" if curvature else "floor"] += loss
        rows = [(curvature, f"{loss:.4g}") for curvature, loss in merged.items()]
        note = f"Residual {self.residual:.2%}, of which noise explains {self.noise:.2%}."
        return Table(
            f"Fit to {found['rows']:,} losses of {self.reference}",
            ("curvature", "initial loss"),
            [] if self.refusal else rows,
            [f"Refused: {self.refusal}." if self.refusal else note],
        )


def _linear(name: str, optimizer: Optimizer) -> SGD:
    check_optimizer(name, optimizer)
    if not isinstance(optimizer, SGD) or not optimizer.linear:
        raise InputError(
            f"a fit needs {name} to be SGD at a constant rate, with or without momentum, "
            f"got {optimizer}"
        )
    return optimizer


@shows_progress("steps")
def fit_loss_curve(
    losses: ArrayLike | LossLog,
    reference: Optimizer,
    *,
    steps: ArrayLike | None = None,
    every: int = 1,
    floor: Floor = 0.0,
) -> Fit:
    """Fits a quadratic to the losses of one run.

    Args:
        losses: The losses, or a whole log from `read_loss_log`, which brings its own steps, the
            windows of its means and its learning rate.
        reference: The run's optimizer: SGD at a constant rate, with or without momentum.
        steps: The updates done before each loss. By default 0, `every`, 2·`every` and so on.
        every: The updates between losses, or in one unit of `steps`.
        floor: Any q is a fraction of the loss above this one; with "fit", of the loss above the
            level at which the curve flattens out.

    Returns:
        The fit, whose `predict` gives another optimizer's steps.

    Raises:
        InputError: For a bad argument, and for a log whose rate changes or is not the reference's.

    >>> import fastequiv as fe
    >>> sgd, p = fe.SGD(lr=0.1), fe.Quadratic.from_shares([0.001, 0.5], [0.005, 0.995])
    >>> fit = fe.fit_loss_curve(fe.loss_curve(p, sgd, steps=52), sgd)
    >>> fit.predict(fe.SGD(lr=0.1, momentum=0.9), q=0.01).steps
    46
    """
    reference = _linear("reference", reference)
    checks.number("the reference's lr", reference.lr, _RATE)
    if reference.preconditioner:
        raise InputError(f"a fit needs a reference without a preconditioner, got {reference}")
    log = None
    if isinstance(losses, LossLog):
        if steps is not None or every != 1:
            raise InputError("a LossLog has its own steps; give every to read_loss_log instead")
        _check_rate(losses, reference)
        log, steps, losses = losses, losses.steps, losses.losses
    values = checks.numbers("losses", losses, FINITE)
    if len(values) < _LEAST_ROWS:
        raise InputError(f"a fit needs at least {_LEAST_ROWS} losses, got {len(values)}")
    if not isinstance(floor, str) or floor != "fit":
        floor = checks.number("floor, unless it is 'fit',", floor, FINITE)
        values = values - floor
    singles = transient(reference.momentum)
    bins = binned(_steps(steps, every, len(values)), values, singles)
    if log and (log.last_steps > log.first_steps).any():
        bins = with_windows(bins, log.first_steps, log.last_steps, singles)
    settled = floor == "fit"
    fit = Fit(
        reference, bins, fit_spectrum(bins, reference, settled), floor, log.notes if log else ()
    )
    # Steep directions would also soak up noise, and predict that a plainer optimizer diverges.
    if fit.residual > 1e-3 and reference.momentum and not reference.nesterov:
        steep = replace(fit, spectrum=fit_spectrum(bins, reference, settled, steep=True))
        sparing = 3 * steep.spectrum.directions < len(bins.loss)
        if steep.residual < fit.residual / 2 and (sparing or fit.residual > _PLAIN_MISFIT):
            return steep
    return fit


def constant_rate(log: LossLog) -> float | None:
    """The log's learning rate, or None if it has none. One that changes is refused."""
    rates = log.logged_rates
    if rates is None:
        return None
    if rates.changes:
        raise InputError(
            f"a fit needs a run at a constant rate, but the rate in column {rates.column!r} "
            f"changes, and ends at {rates.values[-1]:.4g}"
        )
    return float(f"{rates.values[0]:.7g}")  # as it was typed, if a logger kept single precision


def _check_rate(log: LossLog, reference: SGD) -> None:
    rate = constant_rate(log)
    if rate is not None and abs(rate - reference.lr) > _PRINTED_RATE * reference.lr:
        raise InputError(
            f"the reference's lr must be the log's own rate, {rate:g}, got {reference.lr:g}"
        )


def _steps(steps: ArrayLike | None, every: int, rows: int) -> Integers:
    every = checks.integer("every", every, 1, LAST_STEP // rows)
    if steps is None:
        return np.arange(rows) * every
    counts = checks.integers("steps", steps, 0, LAST_STEP // every) * every
    if len(counts) != rows:
        raise InputError(f"steps has {len(counts):,} values and losses has {rows:,}")
    if (back := np.flatnonzero(counts[1:] <= counts[:-1])).size:
        before, after = counts[back[0] : back[0] + 2] // every
        raise InputError(f"steps must rise, but {after:,} follows {before:,}")
    return counts


def fitted_problem(
    problem: Quadratic, reference: Optimizer, t0: int, batch_size: float | None
) -> Quadratic | None:
    """The problem fitted to the reference's loss curve up to t0, or None if the fit refuses. It
    is only asked about the loss that the reference reached there."""
    try:
        steps = landmarks(t0, transient(_linear("reference", reference).momentum))
        losses = loss_curve(problem, reference, steps, batch_size=batch_size)
        return fit_loss_curve(losses, reference, steps=steps).problem.known_down_to(0)
    except InputError:
        return None
