"""`Converter.convert` for many questions at once, for t0 ≥ 1, where both clocks have closed forms.

Floating point answers only the cells whose margin is wide, so they get the answers of single calls.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from fastequiv import counts
from fastequiv.checks import Floats, Integers
from fastequiv.counts import ABSENT, FOREVER
from fastequiv.grouping import alike
from fastequiv.optimizers import OptimizerColumns
from fastequiv.optimizers.clock_forms import AsSGD, SumOfSteps
from fastequiv.predictors.clocks.geometric import ExactMatch
from fastequiv.predictors.clocks.linear import momentum_core
from fastequiv.predictors.clocks.loss import PredictedLoss
from fastequiv.predictors.clocks.summed import ROUGH_ERROR, summation_rule
from fastequiv.predictors.questions import Questions
from fastequiv.predictors.search import least_in_brackets
from fastequiv.problems.quadratic import coordinate_losses

UNDECIDED = -2
_LARGEST = 32  # coordinates; beyond this, a single call's overhead matters little
_CACHEFUL = 2048  # cells times coordinates


def convert_in_arrays(questions: Questions, steady: bool) -> Integers:
    """The cells that are left to single calls are UNDECIDED."""
    steps = np.full(len(questions), UNDECIDED)
    # Which form an optimizer declares depends on which of its settings are 0.
    zeros = [values == 0 for values in questions.setting_columns]
    for chosen in alike(zeros, len(questions)):
        some = questions if len(chosen) == len(questions) else questions[chosen]
        steps[chosen] = _convert(some, steady)
    return steps


def _convert(questions: Questions, steady: bool) -> Integers | int:
    sides = questions.reference, questions.optimizer
    forms = [_form(side, steady) for side in sides]
    if steady and any(form and (np.all(form.decay) or not np.any(form.lr)) for form in forms):
        return ABSENT
    is_plain = not any(side.like.schedule or side.like.clip_norm for side in sides)
    if not is_plain or not all(map(_is_closed, forms)):
        return UNDECIDED
    theirs, ours = (
        _SumColumns(form, side)
        if isinstance(form, SumOfSteps)
        else _SGDColumns.of(form, steady, len(questions))
        for form, side in zip(forms, sides, strict=True)
    )
    if all(isinstance(form, AsSGD) and _is_plain(form) for form in forms):
        assert isinstance(theirs, _SGDColumns)
        assert isinstance(ours, _SGDColumns)
        return _match_exactly(questions.t0, theirs, ours, steady)
    steps = np.full(len(questions), UNDECIDED)
    is_uniform = all(isinstance(form, AsSGD) and not form.adaptive for form in forms)
    for cells, loss, sizes in (_one_direction if is_uniform else _small_problems)(questions):
        steps[cells] = _match_losses(questions.t0[cells], theirs, ours, cells, loss, sizes)
    return steps


def _form(side: OptimizerColumns, steady: bool) -> Any:
    example = side.at(0)
    return (example.steady_form if steady else example.startup_form)(side.numbers)


def _is_closed(form: object) -> bool:
    if isinstance(form, AsSGD):
        return not np.any(form.power) and not (np.any(form.decay) and np.any(form.momentum))
    return isinstance(form, SumOfSteps)


def _is_plain(form: AsSGD) -> bool:
    return not form.adaptive and not np.any(form.decay) and bool(np.all(form.eps == 1))


@dataclass(frozen=True)
class _SGDColumns:
    """`U(t) = slope·t + lag·expm1(t·log_ratio)` for each cell, over the form's divisor."""

    form: AsSGD
    slope: Floats
    lag: Floats
    log_ratio: Floats
    spare: Floats  # 1 − momentum and 1 − dampening magnify the rounding of the typed decimals

    longest = 1e13

    @classmethod
    def of(cls, form: AsSGD, steady: bool, count: int) -> "_SGDColumns":
        slope, lag = form.slope_and_lag()
        with np.errstate(all="ignore"):
            log_ratio = np.log(np.maximum(form.momentum, 1e-300))
            if np.any(form.decay):  # NaN where U swings
                slope, log_ratio = 0.0, np.log1p(-form.lr * form.decay)
                lag = np.where(np.isfinite(log_ratio), -1 / form.decay, np.nan)
        if steady:
            slope, lag = np.where(slope > 0, slope, np.nan), 0.0
        spare = 1 - np.maximum(form.momentum, form.dampening)
        columns = slope, lag, log_ratio, spare
        return cls(form, *(np.broadcast_to(column, count) for column in columns))

    def undivided(self, cells: Integers | slice, t: Floats | Integers) -> Floats:
        return self.slope[cells] * t + self.lag[cells] * np.expm1(t * self.log_ratio[cells])

    def at(self, cells: Integers, sizes: Floats, t: Floats) -> Floats:
        return self.undivided(cells, t)[:, None] / self._divisor(cells, sizes)

    def ceiling(self, cells: Integers, sizes: Floats) -> Floats:
        highest = np.where(self.slope[cells] == 0, -self.lag[cells], np.inf)
        return highest[:, None] / self._divisor(cells, sizes)

    def error(self, cells: Integers) -> Floats:
        return 1e-9 + 4e-15 / self.spare[cells] ** 2

    def _divisor(self, cells: Integers, sizes: Floats) -> Floats:
        eps = np.broadcast_to(self.form.eps, len(self.slope))[cells, None]
        return sizes + eps if self.form.adaptive else eps

    def settings_at(self, cells: Integers) -> Iterator[tuple[float, ...]]:
        form = self.form
        columns = form.lr, form.momentum, form.dampening, form.nesterov
        own = (np.broadcast_to(column, len(self.slope))[cells].tolist() for column in columns)
        return zip(*own, strict=True)


@dataclass(frozen=True)
class _SumColumns:
    form: SumOfSteps
    optimizers: OptimizerColumns

    longest = 1e7

    def at(self, cells: Integers, sizes: Floats, t: Floats) -> Floats:
        nodes, weights = summation_rule(t, rough=True)
        settings = self.optimizers[cells[:, None, None]].numbers
        terms = self.form.term(settings, sizes[..., None], nodes[:, None])
        return np.einsum("cjk,ck->cj", terms, weights)  # type: ignore[no-any-return]

    def ceiling(self, cells: Integers, sizes: Floats) -> Floats:
        return np.full(sizes.shape, np.inf)

    def error(self, cells: Integers) -> Floats:
        return np.full(len(cells), ROUGH_ERROR)


def _match_exactly(t0: Integers, theirs: _SGDColumns, ours: _SGDColumns, steady: bool) -> Integers:
    """For SGD without decay. Exact arithmetic answers the thin margins."""
    every = slice(None)
    with np.errstate(all="ignore"):
        goal = theirs.undivided(every, t0)
        low = np.maximum(np.floor((goal + np.minimum(ours.lag, 0)) / ours.slope) - 1, 0)
        high = np.ceil((goal + np.maximum(ours.lag, 0)) / ours.slope)
        too_far = ~(high < 2.0**52)
        low[too_far] = high[too_far] = 0
        found = least_in_brackets(
            lambda cells, t: ours.undivided(cells, t) - goal[cells], low, high
        )
        size = ours.slope * found + np.abs(ours.lag) + theirs.slope * t0 + np.abs(theirs.lag)
        error = 4e-15 / np.minimum(theirs.spare, ours.spare) * size
        over, under = ours.undivided(every, found) - goal, goal - ours.undivided(every, found - 1)
        thin = np.flatnonzero(~((over > error) & (under > error)))
    steps = found.astype(np.int64)
    pairs = zip(theirs.settings_at(thin), ours.settings_at(thin), strict=True)
    exact = []
    for pair, start, guess in zip(pairs, t0[thin].tolist(), steps[thin].tolist(), strict=True):
        match = _exact_match(pair, steady)
        exact.append(counts.encoded(match.steps_to_match(start, guess or None) if match else None))
    steps[thin] = exact
    return steps


@lru_cache(maxsize=1 << 16)
def _exact_match(pair: tuple[tuple[float, ...], ...], steady: bool) -> ExactMatch | None:
    cores = [momentum_core(*settings, steady) for settings in pair]
    return None if steady and not all(core.slope for core in cores) else ExactMatch(*cores)


def _one_direction(questions: Questions) -> Iterator[tuple[Integers, PredictedLoss, Floats]]:
    """Any problem serves for clocks that are the same on every coordinate."""
    ones = np.ones((len(questions), 1))
    yield np.arange(len(questions)), PredictedLoss.of(ones, ones), ones


def _small_problems(questions: Questions) -> Iterator[tuple[Integers, PredictedLoss, Floats]]:
    """The losses and the gradients' sizes, for as many cells at a time as fit in the cache."""
    for chosen, problems, rows in questions.problems.batches() if questions.problems else ():
        if problems.size > _LARGEST or problems.is_rotated:
            continue
        shares = coordinate_losses(problems.curvature, problems.start, problems.multiplicity)
        loss = PredictedLoss.of(problems.curvature, shares / problems.initial_loss[:, None])
        sizes = np.where(shares > 0, np.abs(problems.curvature * problems.start), 1.0)
        parts = len(rows) * problems.size // _CACHEFUL + 1
        for part in np.array_split(np.arange(len(rows)), parts):
            yield chosen[part], loss.taken(rows[part]), sizes[rows[part]]


def _match_losses(
    t0: Integers,
    theirs: _SGDColumns | _SumColumns,
    ours: _SGDColumns | _SumColumns,
    cells: Integers,
    loss: PredictedLoss,
    sizes: Floats,
) -> Integers:
    """When the loss that our clock predicts is down to what theirs does at t0."""

    def gap(some: Integers, t: Floats) -> Floats:
        progress = loss.taken(some).progress(ours.at(cells[some], sizes[some], t))
        return progress - goal[some]  # type: ignore[no-any-return]

    with np.errstate(all="ignore"):
        goal = loss.progress(theirs.at(cells, sizes, t0.astype(np.float64)))
        found = least_in_brackets(gap, np.zeros(len(t0)), np.full(len(t0), ours.longest))
        error = (theirs.error(cells) + ours.error(cells))[:, None]
        noise = 1e-13 * (1 + np.abs(goal))
        sure = loss.progress((1 + error) * ours.at(cells, sizes, found - 1)) < goal - noise
        sure &= loss.progress((1 - error) * ours.at(cells, sizes, found)) > goal + noise
        never = loss.progress((1 + error) * ours.ceiling(cells, sizes)) < goal - noise
    in_reach = t0 <= theirs.longest
    steps = np.where(sure & in_reach, found.astype(np.int64), UNDECIDED)
    return np.where(never & in_reach, FOREVER, steps)
