"""What SGD does for the rest of time, once its rate has stopped changing."""

from typing import Any

import numpy as np

from fastequiv.checks import Floats
from fastequiv.counts import FOREVER
from fastequiv.engine import skipping
from fastequiv.engine.batch import Batch
from fastequiv.engine.native import Records
from fastequiv.engine.problem_batch import ProblemBatch
from fastequiv.optimizers import SGD, Optimizer

_MOST_SEARCHED = 1 << 17  # coordinates: under way they are not compressed, and take 400 bytes each
_PART = 1 << 14  # coordinates whose matrices are held at once


def can_skip_tail(optimizer: Optimizer, size: int) -> bool:
    """Whether the search can take over at the end of a schedule."""
    return optimizer.linear_rule and not optimizer.ema and size <= _MOST_SEARCHED


def only_falls(run: Batch) -> bool:
    """Whether a linear run's loss never rises: no direction swings, and nothing pushes it back."""
    sgd, problems = run.optimizer, run.problems
    assert isinstance(sgd, SGD)
    is_pushed = run.options.batch_size or (sgd.weight_decay and problems.optimum is not None)
    critical = (1 - sgd.momentum**0.5) ** 2 if sgd.momentum else 2
    is_damped = sgd.lr * (problems.sharpest + sgd.weight_decay) < critical and sgd.gain == 1
    return is_damped and not is_pushed


class Tail:
    """Ends a stepped run early, by proof, with a `look` now and then."""

    def __init__(self, batch: Batch) -> None:
        problems, sgd, options = batch.problems, batch.optimizer, batch.options
        assert isinstance(sgd, SGD)
        self.problems, self.sgd, self.options = problems, sgd, options
        self.questions = batch.questions
        self.horizon = FOREVER if options.max_steps is None else options.max_steps
        self.is_done = False
        schedule = sgd.rate_schedule
        self.begin = 0 if schedule is None else FOREVER if schedule.end is None else schedule.end
        if schedule and self.begin != FOREVER:
            self.questions = self.questions.copy()
            self.questions["settings"]["lr"] *= schedule.factors(self.begin, self.begin + 1)
        # A proof is worth trying only once the steps have cost more than it does.
        worth_it = max(4096, 10**8 // (problems.size + 100))
        if sgd.linear and self.horizon == FOREVER:
            worth_it = 256
        elif not sgd.linear:
            worth_it = 4096 if options.batch_size is None else 256
        self.next_look = max(self.begin, worth_it)

    def look(self, run: Any, step: int, crossings: Records, is_trusted: bool) -> None:
        """Settles the crossings that it can. `is_trusted` says that the run's state is accurate."""
        self.next_look = step + max(step // 4, 1024)
        can_skip = self.options.method == "auto" and can_skip_tail(self.sgd, self.problems.size)
        if self.sgd.linear:
            self._apply_bound(step, crossings)
        elif can_skip and is_trusted:
            self._skip_the_rest(run.remainder(), step, crossings)
        elif self.options.batch_size is not None:
            self.next_look = 2 * step
            self._apply_noise_floor(step, crossings)

    def _apply_bound(self, step: int, crossings: Records) -> None:
        threshold, crossed = self.questions["threshold"], crossings["first"] >= 0
        finest = self.questions[threshold.argmin() :][:1]
        [later] = skipping.tail_bounds(self.problems, finest, np.array([step]))
        stays_above = later["low"] > threshold
        if self.horizon == FOREVER:
            stays_above |= crossed & (later["floor"] > threshold)
        crossings["last_above"][stays_above] = FOREVER
        crossings["through"][stays_above | (crossed & (later["high"] <= threshold))] = FOREVER

    def _skip_the_rest(self, remainder: ProblemBatch, step: int, crossings: Records) -> None:
        horizon = FOREVER if self.horizon == FOREVER else self.horizon - step
        sustained = self.options.judges_sustained(self.sgd)
        later = skipping.search(remainder, self.questions, horizon, sustained)
        for name, absent in (("first", -1), ("last_above", 0), ("through", -1)):
            counts = later[name]
            is_finite = (counts != absent) & (counts != FOREVER)
            counts[is_finite] += step
        crossings["first"] = np.where(crossings["first"] >= 0, crossings["first"], later["first"])
        crossings["last_above"] = np.maximum(crossings["last_above"], later["last_above"])
        for name in ("through", "floor", "longest_dip"):
            crossings[name] = later[name]
        self.is_done = True

    def _apply_noise_floor(self, step: int, crossings: Records) -> None:
        """The noise of the last so many steps adds the same to the loss at any later time."""
        doublings = max(step - self.begin, 1).bit_length() - 1
        stays_above = self._noise_after(doublings) > self.questions["threshold"]
        stays_above &= crossings["through"] != FOREVER
        if stays_above.any() and np.isfinite(floor := self._noise_after(62) + self._offset()):
            crossings["floor"][stays_above] = floor
            crossings["last_above"][stays_above] = crossings["through"][stays_above] = FOREVER

    def _offset(self) -> float:
        """The ratio at the point where decay and gradient balance."""
        decay, optimum = self.sgd.weight_decay, self.problems.optimum
        if optimum is None or not decay:
            return 0.0
        return float(
            self.problems.weights @ (decay * optimum / (self.problems.curvature + decay))[0] ** 2
        )

    def _noise_after(self, doublings: int) -> float:
        """The ratio that the noise of 2^doublings steps at the last rate adds."""
        assert self.problems.noise is not None
        weights = self.problems.weights * self.problems.noise[0] * self.options.noise_scale
        rate, total = float(self.questions["settings"]["lr"][0]), 0.0
        for at in range(0, self.problems.size, _PART):
            own = slice(at, at + _PART)
            variances = _variances(self.sgd, rate, self.problems.curvature[0, own], doublings)
            total += float(weights[own] @ np.where(weights[own] != 0, variances, 0))
        return total


def _variances(sgd: SGD, rate: float, curvature: Floats, doublings: int) -> Floats:
    """Of the moving average, under unit noise. The state is the error, buffer and average."""
    mu, keep = sgd.momentum, sgd.ema
    lead, echo = (1 + mu, mu * mu) if sgd.nesterov else (sgd.gain, mu)
    kick = np.array([-rate * lead, sgd.gain, -rate * lead * (1 - keep)])
    drift = np.array(
        [[1, -rate * echo, 0], [0, mu, 0], [1 - keep, -rate * echo * (1 - keep), keep]]
    )
    move = drift + np.multiply.outer(curvature + sgd.weight_decay, np.outer(kick, [1, 0, 0]))
    covariance = np.outer(kick, kick) * np.ones_like(move)
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(doublings):
            covariance += move @ covariance @ move.mT
            move = move @ move
    return covariance[:, 2, 2]  # type: ignore[no-any-return]
