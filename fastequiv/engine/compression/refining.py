"""Makes an estimate accurate enough: with finer boxes, or a sample where coordinates swing."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fastequiv.checks import Floats
from fastequiv.engine.compression import costs, samples
from fastequiv.engine.compression.stand_in import SAFETY, Estimate, StandIn

# The error that each of some ratios can bear.
Tolerance = Callable[[Floats], Floats]

_AIM = 30  # by how much one refinement tries to cut the error, at most
# Estimates of error are far too high, which is cheap at one crossing but not along a whole curve.
# There they are lowered to a few times what refining is seen to change.
_LEARNING_SAFETY, _MOST_DISCOUNT = 4, 0.01


def settle(stand_in: StandIn, estimate: Estimate, tolerance: Tolerance, lasts: bool = True) -> bool:
    """Corrects the ratios in place until the tolerance is met. False if that would take too
    much work. Finer boxes are kept while most of the stretch needs them, if `lasts`."""
    while True:
        misfit, bursts = estimate.misfit, stand_in.bursts(estimate)
        allowed = tolerance(estimate.ratios)
        is_doubtful = ~(allowed > misfit + bursts)
        if not is_doubtful.any():
            return True
        if is_doubtful.mean() < 0.5:
            parts = [estimate.part(*ends) for ends in _clusters(is_doubtful)]
            if len(parts[0].ratios) < len(estimate.ratios):
                return all(settle(stand_in, one, tolerance, False) for one in parts)
        least = float(allowed.min())
        if not np.isfinite(least + misfit + bursts):
            return False
        if misfit > bursts / 2:
            # The last refinement for a curve only confirms the one before.
            lasts &= not stand_in.for_curve or misfit * _MOST_DISCOUNT > least
            better = _refined(stand_in, estimate, max(least - bursts, misfit / _AIM), lasts)
        else:
            better = _sampled(stand_in, estimate, max(least - misfit, bursts / _AIM), lasts)
        if better is None:
            return False
        estimate = better


def _refined(stand_in: StandIn, estimate: Estimate, goal: float, lasts: bool) -> Estimate | None:
    """Splits the worst boxes, until the others' errors add up to half the goal."""
    reports = sorted(estimate.reports, key=lambda report: report.error)
    errors = SAFETY * np.cumsum([report.error for report in reports])
    cut = min(int(np.searchsorted(errors, goal / 2, "right")), len(reports) - 1)
    removed = [report.box for report in reports[cut:]]
    members = sum(len(box.members) for box in removed if box not in stand_in.split)
    stepped = 5 * sum(box.weights.size for box in removed)
    if not stand_in.budget.spend(
        costs.OF_A_MEMBER * members + stepped * estimate.end, estimate.end
    ):
        return None
    stand_in.split.update(removed)
    parts = {one.box: stand_in.tree.split(one.box, one.worst_axis) for one in reports[cut:]}
    before, discount = estimate.ratios.copy(), 1.0
    groups = stand_in.exchange(estimate, parts, lasts)
    if stand_in.for_curve and len(before) > 1:
        claimed = sum(report.raw_error for report in reports[cut:])
        seen = _LEARNING_SAFETY * np.abs(estimate.ratios - before).max() / claimed
        discount = float(np.clip(seen, _MOST_DISCOUNT, 1))
    finer = [report for nodes in groups for report in nodes.reports(stand_in.jitter, discount)]
    return replace(estimate, reports=reports[:cut] + finer)


def _sampled(stand_in: StandIn, estimate: Estimate, goal: float, lasts: bool) -> Estimate | None:
    """Has a sample stand for the boxes that only swing, or a larger sample than before."""
    swing, before = stand_in.swing, estimate.sample
    kept = [report for report in estimate.reports if report.reach > SAFETY * swing]
    removed = [report.box for report in estimate.reports if report.reach <= SAFETY * swing]
    members = [box.members for box in removed]
    left = stand_in.bursts(Estimate(estimate.begin, estimate.ratios, kept))
    if not (members or before) or left > stand_in.bursts(estimate) / 2:
        return None
    draws = samples.FEWEST_DRAWS
    if before:
        members.append(before.sampler.population)
        growth = 1 if before.error < goal / 2 else np.clip(2 * (before.error / goal) ** 2, 3, 8)
        draws = int(before.sampler.draws * growth)
    population = np.concatenate(members)
    has_twin = lasts or before is None or before.is_chaotic
    stepped = 2 * draws * (1 + has_twin) + sum(box.weights.size for box in removed)
    work = stepped * estimate.end + costs.OF_A_MEMBER * len(population) / 4
    if not stand_in.budget.spend(work, estimate.end):
        return None
    sampler = samples.Sampler(stand_in.run, population, draws, has_twin)
    sample = sampler.advance(estimate.begin, estimate.end, swing)
    estimate.ratios[:] += sample.ratios - (before.ratios if before else 0)
    if removed:
        stand_in.exchange(estimate, {box: [] for box in removed}, lasts)
    if lasts:
        stand_in.sampler = sampler
    return replace(estimate, reports=kept, sample=sample)


def _clusters(is_doubtful: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """The first and last of each group of doubtful steps, of which there are at most eight."""
    steps = np.flatnonzero(is_doubtful)
    groups = np.split(steps, 1 + np.flatnonzero(np.diff(steps) > 1 + len(is_doubtful) // 8))
    return [(int(group[0]), int(group[-1])) for group in groups]
