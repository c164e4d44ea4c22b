"""Another optimizer's steps on the spectra that a log of SGD allows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fastequiv.checks import Floats
from fastequiv.counts import LAST_STEP, NEVER, Steps
from fastequiv.endpoints import Endpoint
from fastequiv.measure import steps_to
from fastequiv.optimizers import SGD
from fastequiv.predictors.fit.resolved.bands import losses_by_direction
from fastequiv.predictors.fit.resolved.bins import transient
from fastequiv.predictors.fit.resolved.spectrum import SpectrumFit
from fastequiv.predictors.response import stability_edge
from fastequiv.problems import Quadratic

_OFFSETS = 0.001 * 1.4 ** np.arange(27)  # in log steps, up to a factor of 500
_MANY = 25  # directions
_NEAR_EDGE = 0.95
_PATIENCE = 3  # refuted steps in a row that end a scan


@dataclass(frozen=True)
class SpectrumGoal:
    """The loss to reach, `row @ weights + constant`: it may rest on a fitted floor or end."""

    spectrum: SpectrumFit
    row: Floats
    constant: float
    endpoint: Endpoint

    def level(self, weights: Floats) -> float:
        return float(self.row @ weights) + self.constant

    def steps(self, optimizer: SGD, weights: Floats, horizon: int | None = None) -> Steps:
        """Under a schedule it needs a horizon."""
        used = np.flatnonzero(weights[1:]) + 1
        above_floor, moving = self.level(weights) - weights[0], weights[used].sum()
        if above_floor >= moving:
            return 0
        if above_floor <= 1e-200 * moving:
            return NEVER
        problem = Quadratic.from_shares(self.spectrum.curvature[used], weights[used] / moving)
        last, sustained = None if optimizer.linear else horizon, self.endpoint != "first"
        run = steps_to(
            problem, optimizer, above_floor / moving, max_steps=last, sustained=sustained
        )
        found: int | None = getattr(run, self.endpoint)
        return NEVER if found is None else found

    def passing(self, optimizer: SGD, step: float, factor: float = 1.0) -> Floats | None:
        """Plausible weights on which the loss at this step is the goal times `factor`."""
        [losses] = losses_by_direction(optimizer, self.spectrum.curvature, np.array([step]))
        row, value = losses - factor * self.row, factor * self.constant
        # A direction on the very edge never decays, so it is left out like those that diverge.
        edge, spectrum = max(stability_edge(optimizer), 1e-300), self.spectrum
        in_use = spectrum.curvature[spectrum.weights > 0].max(initial=0)
        return spectrum.pinned(row, value, np.clip(in_use * (1 + 1e-9), _NEAR_EDGE * edge, edge))

    def span(self, optimizer: SGD, estimate: Steps, anchor: float) -> tuple[Steps, Steps]:
        """The fewest and most steps over plausible spectra. Each is the best one whose loss is
        just under the goal at an earlier step than the estimate, or just over it at a later one."""
        finite = estimate < NEVER
        found = [estimate]
        if not finite:  # perhaps only for a trace of loss that the log can do without
            stable = self.spectrum.pinned(0 * self.row, 0, max(stability_edge(optimizer), 1e-300))
            found += [] if stable is None else [self.steps(optimizer, stable)]
        centre = max(min(found) if min(found) < NEVER else anchor, 1)
        for side in (-1, 1):
            found += self._scan(optimizer, centre, side, finite)
        return min(found), max(found)

    def _scan(self, optimizer: SGD, centre: float, side: int, finite: bool) -> Iterator[Steps]:
        steps = np.unique(np.round(centre * np.exp(side * _OFFSETS)).clip(1, LAST_STEP))[::side]
        # Among oscillations a step can be refuted and a further one plausible.
        swings = transient(optimizer.momentum) * (centre < transient(optimizer.momentum)) / 2
        # A spectrum of many directions is slow to pin, so the scan leaps where it can.
        leap = min(1 + self.spectrum.directions // _MANY, _PATIENCE + 1)
        start, patience = 0, _PATIENCE
        while leap > 1 and start + leap < len(steps):
            weights = self.passing(optimizer, steps[start + leap], 1 + side * 1e-5)
            if weights is None:
                break
            yield self.steps(optimizer, weights)
            start += leap
        for index, step in enumerate(steps[start + (start > 0) :].tolist()):
            if patience <= 0 and (step > swings or index % leap):
                continue
            weights = self.passing(optimizer, step, 1 + side * 1e-5)
            if weights is not None:
                yield self.steps(optimizer, weights)
            elif patience == _PATIENCE and finite:  # the steps short of this one were not tried
                yield int(step if side > 0 else min(step + 1, centre))
            patience = patience - 1 if weights is None else _PATIENCE
        if side > 0 and patience == _PATIENCE:
            yield NEVER
