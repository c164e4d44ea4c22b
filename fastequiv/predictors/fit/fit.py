"""Forecasts from the logs of real runs."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fastequiv import checks
from fastequiv.checks import FINITE, Floats, InputError
from fastequiv.display import Table, Tabular
from fastequiv.endpoints import ENDPOINTS, Endpoint
from fastequiv.loss_log import LossLog
from fastequiv.measure import chosen_steps
from fastequiv.optimizers import Optimizer, check_optimizer
from fastequiv.predictors.fit.aim import aim_of, beyond
from fastequiv.predictors.fit.counting import LONGEST, counted, reference_steps
from fastequiv.predictors.fit.explanation import Explanation
from fastequiv.predictors.fit.forecast import Forecast
from fastequiv.predictors.fit.prospect import Prospect
from fastequiv.predictors.fit.ranking import ScheduleRanking, ranking
from fastequiv.predictors.fit.rates import unlogged_start
from fastequiv.predictors.fit.runs import BATCH_SIZE, LoggedRun, check_runs
from fastequiv.problems import Quadratic
from fastequiv.progress import shows_progress

Floor = float | Literal["fit"]

_MOST_RUNS = 100
_LONGEST_CURVE = 10**7
_NO_PROBLEM = (
    "only the log of one run of SGD gives a problem's curvatures; use the fit's loss_curve and "
    "predict"
)


@dataclass(frozen=True, repr=False)
class Fit(Tabular):
    """What `fit_runs` found.

    Attributes:
        logs: The runs and the model of them. Its fields may change from release to release.
    """

    logs: Explanation

    @property
    def runs(self) -> tuple[LoggedRun, ...]:
        """The runs, as they were given."""
        return self.logs.runs

    @property
    def reference(self) -> Optimizer:
        """The optimizer of the first run that was fitted. A forecast's `t0` and `q` are its own."""
        return self.logs.first.optimizer

    @property
    def floor(self) -> float:
        """The loss that q is measured from."""
        return self.logs.offset + self.logs.floor

    @property
    def residual(self) -> float:
        """The root mean square of the quadratic's relative errors; NaN after a refusal."""
        return np.nan if self.refusal else (self.logs.directions or self.logs.trend).residual

    @property
    def noise(self) -> float:
        """The residual that the logs' own scatter accounts for; NaN after a refusal."""
        return np.nan if self.refusal else (self.logs.directions or self.logs.trend).scatter

    @property
    def refusal(self) -> str | None:
        """Why the logs support no forecast at all, or None."""
        return None if self.logs.fitted else self.refusal_for(self.reference)

    def refusal_for(self, optimizer: Optimizer) -> str | None:
        """Why the logs cannot bear on an optimizer at all.

        Args:
            optimizer: Any optimizer.

        Returns:
            The reason, and the run that would settle it; or None if `loss_curve` will answer.
        """
        return self._prospect(optimizer, None).refusal

    @property
    def notes(self) -> tuple[str, ...]:
        """What the readers of the logs had to say, and what was left out of the fit."""
        notes = [note for run in self.runs for note in run.notes]
        for run in self.runs:
            notes += unlogged_start(run.optimizer, run.log) if run.log else ()
        for run in self.logs.failed if self.logs.stable else ():
            notes.append(f"The run of {run.optimizer} failed, and was not fitted.")
        for log in self.logs.trend.evidence.logs if self.logs.uses_trend else ():
            if log.spiked.size:
                whose = f" of {log.run.name or log.run.optimizer}" if self.runs[1:] else ""
                notes.append(f"Spikes{whose} were left out, the first at step {log.spiked[0]:,}.")
        return tuple(dict.fromkeys(notes))

    @property
    def problem(self) -> Quadratic:
        """The fitted problem, for logs of SGD on a quadratic."""
        attempt = self.logs.best_directions
        if attempt is None or not (self.logs.directions or len(self.runs) == 1):
            raise InputError(self.refusal or _NO_PROBLEM)
        if attempt.misfit:
            raise InputError(attempt.misfit)
        return attempt.problem

    @shows_progress("steps")
    def loss_curve(
        self, optimizer: Optimizer, steps: int | ArrayLike, *, batch_size: float | None = None
    ) -> Floats:
        """The loss that another run would log.

        Args:
            optimizer: Any optimizer, under any schedule.
            steps: The last of the steps 0, 1, 2, ..., or a sequence of steps.
            batch_size: By default, the first run's.

        Returns:
            The loss itself, and not a ratio, after that many updates.

        Raises:
            InputError: If the logs cannot bear on this optimizer. It names a run that would.
        """
        return self._answering(optimizer, batch_size).curve(_steps(steps)) + self.logs.offset

    @shows_progress("steps")
    def loss_range(
        self, optimizer: Optimizer, steps: int | ArrayLike, *, batch_size: float | None = None
    ) -> tuple[Floats, Floats]:
        """The band around `loss_curve`.

        Args:
            optimizer: As in `loss_curve`.
            steps: As in `loss_curve`.
            batch_size: As in `loss_curve`.

        Returns:
            The lowest and the highest loss to expect at each step. The highest is infinite if the
            logs do not show that the optimizer is stable, and past the end of logs that
            turn upward.
        """
        _, low, high = self._answering(optimizer, batch_size).curves(_steps(steps))
        return low + self.logs.offset, high + self.logs.offset

    @shows_progress("steps")
    def predict(
        self,
        optimizer: Optimizer,
        q: float | None = None,
        *,
        target: float | None = None,
        endpoint: Endpoint = "sustained",
        batch_size: float | None = None,
    ) -> Forecast:
        """The steps that another run needs, by default to the loss at which the first log ends.

        Args:
            optimizer: Any optimizer, under any schedule.
            q: The goal, as a fraction of the first logged loss. Both are measured above the floor.
            target: Instead, the goal as a loss.
            endpoint: "sustained" or "first".
            batch_size: By default, the first run's.

        Returns:
            The count and its range, or the reason why the logs support none.
        """
        prospect = self._prospect(optimizer, batch_size)
        checks.choice("endpoint", endpoint, ENDPOINTS)
        aim = aim_of(self.logs, q, target, endpoint)
        blank = Forecast(
            reference=self.reference,
            optimizer=optimizer,
            endpoint=endpoint,
            q=aim.q,
            target=aim.level + self.logs.offset,
            residual=self.residual,
            batch_size=prospect.batch_size,
            notes=self.notes,
        )
        if refusal := prospect.refusal or aim.refusal:
            return replace(blank, refusal=refusal)
        found = counted(prospect, aim)
        if found is None:
            return replace(blank, refusal=beyond(self.logs, aim.level))
        return replace(
            blank,
            t0=reference_steps(self.logs, aim),
            steps=found.steps,
            low=found.low,
            high=found.high,
            quadratic_range=found.on_quadratic,
            notes=(*aim.notes, *found.notes, *self.notes),
        )

    @shows_progress("steps")
    def rank_schedules(
        self,
        steps: int,
        optimizer: Optimizer | None = None,
        *,
        warmup: int | None = None,
        batch_size: float | None = None,
    ) -> ScheduleRanking:
        """Ranks cosines, and cooldowns of each length and shape, by their final loss.

        Args:
            steps: The budget of updates.
            optimizer: Gives the peak rate and the other settings. By default, the first run's.
            warmup: The updates of the warm-up. By default as many as the optimizer's schedule
                takes to reach its peak, or else the first run's.
            batch_size: By default, the first run's.

        Returns:
            The schedules, the best first, each with its final loss and the range of that.

        Raises:
            InputError: As in `loss_curve`.
        """
        prospect = self._answering(self.reference if optimizer is None else optimizer, batch_size)
        return ranking(prospect, steps, warmup)

    def _prospect(self, optimizer: Optimizer, batch_size: float | None) -> Prospect:
        check_optimizer("optimizer", optimizer)
        logged = self.logs.first.batch_size
        if batch_size is None:
            return Prospect(self.logs, optimizer, logged)
        if logged is None:
            raise InputError("batch_size needs the logged runs' batch_size, to compare it with")
        return Prospect(self.logs, optimizer, checks.number("batch_size", batch_size, BATCH_SIZE))

    def _answering(self, optimizer: Optimizer, batch_size: float | None) -> Prospect:
        prospect = self._prospect(optimizer, batch_size)
        if prospect.refusal:
            raise InputError(prospect.refusal)
        return prospect

    def to_dict(self) -> dict[str, Any]:
        """The result as a dict.

        Returns:
            The number of `rows` fitted; `residual`, `noise`, `floor` and `refusal`. For directions
            that a log of SGD shows, the lists of each `curvature` and the `loss` that it holds at
            step 0; otherwise these are empty, and `model` has the power law.
        """
        found: dict[str, Any] = {
            "rows": sum(len(run.losses) for run in self.logs.fitted),
            "residual": self.residual,
            "noise": self.noise,
            "floor": self.floor,
            "refusal": self.refusal,
            "curvature": [],
            "loss": [],
            "model": None,
        }
        if self.logs.directions:
            spectrum = self.logs.directions.spectrum
            found["curvature"] = spectrum.curvature[spectrum.weights > 0].tolist()
            found["loss"] = spectrum.weights[spectrum.weights > 0].tolist()
        elif self.logs.uses_trend:
            found["model"] = self.logs.trend.summary(self.logs.offset)
        return found

    def table(self) -> Table:
        found = self.to_dict()
        whose = self.reference if len(self.runs) == 1 else f"{len(self.runs)} runs"
        title = f"Fit to {found['rows']:,} losses of {whose}"
        if self.refusal:
            return Table(title, ("curvature", "initial loss"), [], [f"Refused: {self.refusal}."])
        notes = [f"Residual {self.residual:.2%}, of which noise explains {self.noise:.2%}."]
        if model := found["model"]:
            rows = [(name.replace("_", " "), f"{value:.4g}") for name, value in model.items()]
            return Table(title, ("power law", ""), rows, notes)
        merged = defaultdict[str, float](float)  # the grid is finer than is worth printing
        for curvature, loss in zip(found["curvature"], found["loss"], strict=True):
            merged[f"{curvature:.2g}" if curvature else "floor"] += loss
        rows = [(curvature, f"{loss:.4g}") for curvature, loss in merged.items()]
        return Table(title, ("curvature", "initial loss"), rows, notes)


def _steps(steps: int | ArrayLike) -> Floats:
    chosen, last = chosen_steps(steps, _LONGEST_CURVE, LONGEST)
    return np.arange(last + 1.0) if chosen is None else chosen.astype(float)


@shows_progress("steps")
def fit_runs(runs: LoggedRun | Iterable[LoggedRun], *, floor: Floor = 0.0) -> Fit:
    """Fits a noisy quadratic to runs of one model on the same data.

    Args:
        runs: Up to 100 runs, of any optimizers. Two or three with different schedules show the
            most, since only a change of rate shows how much of the loss is noise.
        floor: Any q is a fraction of the loss above this one; with "fit", of the loss above the
            level at which the curve flattens out. Negative losses need it only for a q.

    Returns:
        The fit, which gives another run's loss and steps.

    Raises:
        InputError: For a bad argument, or if only some of the runs have a batch size.
    """
    given = tuple(islice(runs, _MOST_RUNS + 1)) if isinstance(runs, Iterable) else (runs,)
    check_runs(given)
    if not 1 <= len(given) <= _MOST_RUNS:
        raise InputError(f"runs must hold 1 to {_MOST_RUNS} runs, got {'more' if given else 0}")
    names = {run.optimizer.name for run in given}
    if len(names) > 1 and any(run.optimizer.takes_vectors for run in given):
        raise InputError(
            "a vector rule's rate converts to no other's, so fit its runs by themselves"
        )
    fits_floor = isinstance(floor, str) and floor == "fit"
    number = 0.0 if fits_floor else checks.number("floor, unless it is 'fit',", floor, FINITE)
    logs = Explanation(given, number, fits_floor)
    if not all(run.losses.max() - logs.offset > 1e-100 for run in given):
        raise InputError("no loss is above the floor: give floor, the least loss possible")
    fit = Fit(logs)
    _ = fit.residual  # the work is done now, under this call's progress bar
    return fit


def fit_loss_curve(
    losses: ArrayLike | LossLog,
    reference: Optimizer,
    *,
    steps: ArrayLike | None = None,
    every: int = 1,
    floor: Floor = 0.0,
) -> Fit:
    """`fit_runs` for one run.

    Args:
        losses: The losses, or a whole log from `read_loss_log`, as for `LoggedRun`.
        reference: The run's optimizer.
        steps: The updates done before each loss. By default 0, `every`, 2·`every` and so on.
        every: The updates between losses, or in one unit of `steps`.
        floor: As in `fit_runs`.

    Returns:
        The fit, whose `predict` gives another optimizer's steps.

    Raises:
        InputError: For a bad argument, and for a reference whose rate is not the log's.

    >>> import fastequiv as fe
    >>> sgd, p = fe.SGD(lr=0.1), fe.Quadratic.from_shares([0.001, 0.5], [0.005, 0.995])
    >>> fit = fe.fit_loss_curve(fe.loss_curve(p, sgd, steps=52), sgd)
    >>> fit.predict(fe.SGD(lr=0.1, momentum=0.9), q=0.01).steps
    46
    """
    check_optimizer("reference", reference)
    return fit_runs(LoggedRun(losses, reference, steps, every=every), floor=floor)
