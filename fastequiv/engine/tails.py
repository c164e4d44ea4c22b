"""What SGD does for the rest of time, once its rate has stopped changing."""

from typing import Any

import numpy as np

from fastequiv.checks import Floats
from fastequiv.engine import skipping
from fastequiv.engine.native import FOREVER, Records
from fastequiv.engine.plan import Plan
from fastequiv.engine.stack import Stack
from fastequiv.optimizers import SGD

_MOST_SEARCHED = 1 << 17  # coordinates: under way they are not compressed, and take 400 bytes each
_PART = 1 << 14  # coordinates whose matrices are held at once


class Tail:
    """Ends a stepped run early, by proof, with a `look` now and then."""

    def __init__(self, stack: Stack, sgd: SGD, plan: Plan, questions: Records) -> None:
        self.stack, self.sgd, self.plan, self.questions = stack, sgd, plan, questions.copy()
        self.horizon = FOREVER if plan.max_steps is None else plan.max_steps
        self.is_done = False
        schedule = sgd.rate_schedule
        self.begin = 0 if schedule is None else FOREVER if schedule.end is None else schedule.end
        if schedule and self.begin != FOREVER:
            self.questions["settings"]["lr"] *= schedule.factors(self.begin, self.begin + 1)
        # A proof is worth trying only once the steps have cost more than it does.
        worth_it = max(4096, 10**8 // (stack.size + 100))
        if sgd.linear and self.horizon == FOREVER:
            worth_it = 256
        elif not sgd.linear:
            worth_it = 4096 if plan.batch_size is None else 256
        self.next_look = max(self.begin, worth_it)

    def look(self, run: Any, step: int, marks: Records, is_trusted: bool) -> None:
        """Settles the marks that it can. `is_trusted` says that the run's state is accurate."""
        self.next_look = step + max(step // 4, 1024)
        can_skip = self.plan.method == "auto" and self.stack.size <= _MOST_SEARCHED
        if self.sgd.linear:
            self._apply_bound(step, marks)
        elif can_skip and is_trusted and not self.sgd.ema:
            self._skip_the_rest(run.remainder(), step, marks)
        elif self.plan.batch_size is not None:
            self.next_look = 2 * step
            self._apply_noise_floor(step, marks)

    def _apply_bound(self, step: int, marks: Records) -> None:
        threshold, crossed = self.questions["threshold"], marks["first"] >= 0
        finest = self.questions[[threshold.argmin()]]
        [later] = skipping.outlooks(self.stack, finest, np.array([step]))
        stays_above = later["low"] > threshold
        if self.horizon == FOREVER:
            stays_above |= crossed & (later["floor"] > threshold)
        marks["last_above"][stays_above] = FOREVER
        marks["through"][stays_above | (crossed & (later["high"] <= threshold))] = FOREVER

    def _skip_the_rest(self, remainder: Stack, step: int, marks: Records) -> None:
        horizon = FOREVER if self.horizon == FOREVER else self.horizon - step
        sustained = self.plan.judges_sustained(self.sgd)
        later = skipping.search(remainder, self.questions, horizon, sustained)
        for name, absent in (("first", -1), ("last_above", 0), ("through", -1)):
            counts = later[name]
            is_finite = (counts != absent) & (counts != FOREVER)
            counts[is_finite] += step
        marks["first"] = np.where(marks["first"] >= 0, marks["first"], later["first"])
        marks["last_above"] = np.maximum(marks["last_above"], later["last_above"])
        for name in ("through", "floor", "longest_dip"):
            marks[name] = later[name]
        self.is_done = True

    def _apply_noise_floor(self, step: int, marks: Records) -> None:
        """The noise of the last so many steps adds the same to the loss at any later time."""
        doublings = max(step - self.begin, 1).bit_length() - 1
        stays_above = self._noise_after(doublings) > self.questions["threshold"]
        stays_above &= marks["through"] != FOREVER
        if stays_above.any() and np.isfinite(floor := self._noise_after(62) + self._offset()):
            marks["floor"][stays_above] = floor
            marks["last_above"][stays_above] = marks["through"][stays_above] = FOREVER

    def _weights(self) -> Floats:
        stack = self.stack
        counts = 1.0 if stack.multiplicity is None else stack.multiplicity[0]
        return stack.curvature[0] * counts / (2 * stack.initial_loss[0])  # type: ignore[no-any-return]

    def _offset(self) -> float:
        """The ratio at the point where decay and gradient balance."""
        decay, optimum = self.sgd.weight_decay, self.stack.optimum
        if optimum is None or not decay:
            return 0.0
        return float(self._weights() @ (decay * optimum / (self.stack.curvature + decay))[0] ** 2)

    def _noise_after(self, doublings: int) -> float:
        """The ratio that the noise of 2^doublings steps at the last rate adds."""
        assert self.stack.noise is not None
        weights = self._weights() * self.stack.noise[0] * self.plan.noise_scale
        rate, total = float(self.questions["settings"]["lr"][0]), 0.0
        for at in range(0, self.stack.size, _PART):
            own = slice(at, at + _PART)
            variances = _variances(self.sgd, rate, self.stack.curvature[0, own], doublings)
            total += float(weights[own] @ np.where(weights[own] > 0, variances, 0))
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
