"""Averages of noisy losses, as wide as their scatter calls for."""

import numpy as np

from fastequiv.checks import Floats, Integers

ROUNDING = 1e-5  # a scatter up to this is that of printed digits
DEEPEST = 1e-16  # of the highest loss; below that, a log shows only rounding
_WIDEST = 0.3  # a cell, in the logarithm of time
_MOST_ROWS = 2000
_UNEVEN = 2.0


def scatter(losses: Floats) -> float:
    """How far a late row lies from a smooth curve through its neighbours, as a part of the loss."""
    late = losses[len(losses) // 2 :][-_MOST_ROWS:]
    return _typical_jump(late, relative=True) if len(late) >= 6 else 0.0


def is_restless(losses: Floats) -> bool:
    """Whether the scatter comes from the weights. Rounding is no larger than the losses' last
    digit, and an error of measurement is as large early as late, in one of two senses."""
    early, late = losses[: len(losses) // 8][:_MOST_ROWS], losses[len(losses) // 2 :][-_MOST_ROWS:]
    if len(early) < 8 or _typical_jump(late) <= np.diff(np.unique(late)).min(initial=np.inf) / 2:
        return False
    pairs = ((_typical_jump(early, kind), _typical_jump(late, kind)) for kind in (False, True))
    return all(max(pair) > _UNEVEN * min(pair) for pair in pairs)


def _typical_jump(losses: Floats, relative: bool = False) -> float:
    """A fourth difference has 70 times the variance of a row; 1.48 turns a median into that."""
    sizes = np.abs(np.diff(losses, 4)) / (np.abs(losses[2:-2]) + 1e-100 if relative else 1)
    return float(1.48 * np.median(sizes) / np.sqrt(70))


def cells_of(
    places: Floats, losses: Floats, rows: Floats, roughness: float, narrowest: float = 1e-9
) -> Integers:
    """Each loss's cell, by its place in the logarithm of time. Cells whose order the scatter has
    upset are joined. A rise after the lowest one may be real, as when a network overfits."""
    backward = np.argsort(-places, kind="stable")
    rows_until = np.cumsum(rows[backward][::-1])[::-1]
    # This width balances a mean's scatter against the fall of the loss across its cell.
    widths = np.clip(4 * np.cbrt(roughness**2 / rows_until), narrowest, _WIDEST)
    cells = np.empty(len(places), np.int64)
    cells[backward] = -np.cumsum(-np.diff(places[backward], prepend=places.max()) / widths)
    cells = np.unique(cells, return_inverse=True)[1]
    levels = means(cells, losses, rows)
    lowest = int(levels.argmin()) + 1
    levels[:lowest] = falling(levels[:lowest], np.bincount(cells, rows)[:lowest].astype(float))
    return np.append(0, np.cumsum(np.diff(levels) != 0))[cells]


def means(cells: Integers, values: Floats, rows: Floats) -> Floats:
    return np.bincount(cells, values * rows) / np.bincount(cells, rows)


def falling(values: Floats, weights: Floats) -> Floats:
    """The nearest sequence that never rises. It averages only where noise hides the slope."""
    from scipy.optimize import isotonic_regression

    return np.asarray(isotonic_regression(values, weights=weights, increasing=False).x)
