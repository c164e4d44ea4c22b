"""The spectra that explain a binned loss curve: non-negative least squares on a grid."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastequiv import threads
from fastequiv.checks import Floats
from fastequiv.optimizers import SGD
from fastequiv.predictors.fit.resolved.bands import BRIEF, Bands
from fastequiv.predictors.fit.resolved.bins import Bins, transient
from fastequiv.predictors.response import reach

_SPACING = np.log(10) / 10
_REFINEMENTS = 20
_SHORT = 160  # bins
_ANGLES = 48
_FEW = 10  # bands in use, which are cheap to refine
_CROWD = 90  # bands in use, among which no direction stands alone
_EFFORT = 350  # bands split in pursuit of swings
_WIDE = 250  # columns
_NEWCOMERS = 40  # columns a round
_WINDOW = 41  # bins over which the noise is taken to be even
_PLAUSIBLE = 9.0  # the rise in chi-squared at three standard deviations


@dataclass(frozen=True)
class SpectrumFit:
    """The loss that each curvature holds at step 0, and the evidence for it."""

    curvature: Floats  # rising from 0
    weights: Floats
    curve: Floats  # the fitted loss in each bin
    noise: Floats  # the scatter of a bin's loss
    design: Floats  # the least-squares problem, in standard deviations
    observed: Floats
    directions: int  # how many it takes to fit

    @cached_property
    def _reduced(self) -> tuple[Floats, Floats, Floats, float]:
        """The same problem in as few rows as its rank, and the least misfit in those."""
        sizes = _column_sizes(self.design)
        left, values, right = np.linalg.svd(self.design / sizes, full_matrices=False)
        seen = values > 1e-9 * values[0]
        design, observed = values[seen, None] * right[seen], left[:, seen].T @ self.observed
        misfit = design @ (self.weights * sizes) - observed
        return design, observed, sizes, float(misfit @ misfit)

    def pinned(self, row: Floats, value: float, steepest: float) -> Floats | None:
        """The best weights with `row @ weights = value` and no curvature from `steepest` up, or
        None if the log rules them out."""
        design, observed, sizes, least = self._reduced
        allowed = self.curvature < steepest
        force = 1e6 / max(float(np.abs(row[allowed]) @ self.weights[allowed]) + abs(value), 1e-200)
        with np.errstate(over="ignore"):
            design = np.vstack([(force * row / sizes).clip(-1e100, 1e100), design])
        weights, misfit = _nnls(design, np.append(force * value, observed), allowed, self.weights)
        # Each direction in use has followed some of the noise.
        allowance = _PLAUSIBLE + self.directions
        return weights / sizes if misfit <= least + allowance else None


def fit_spectrum(bins: Bins, reference: SGD, fits_floor: bool, steep: bool = False) -> SpectrumFit:
    """Fits in relative error, adding finer curvatures beside those in use for as long as that
    helps. Then it measures the noise around that fit, and fits again by the noise."""
    bands, columns, weights = _refined(bins, reference, _grid(bins, reference, fits_floor, steep))
    curvature, hidden = bands.curvature, bands.hidden_swings(weights)
    noise, errors = _errors(bins, columns @ weights, int(np.count_nonzero(weights)))
    if bins.every > 1 and bands.blur.any():
        # Between sparse rows, fast swings can pass for a smooth misfit.
        noise = np.where(columns @ (weights * (bands.angle > 0)) > 0.1 * bins.scale, errors, noise)
    noise, errors = np.maximum(noise, hidden), np.maximum(errors, hidden)
    # Among long swings, some steep band nearly always matches a little of the noise or rounding.
    slack, rounding = (_PLAUSIBLE, 1e-8) if bands.blur.any() else (1, 0)
    design, observed = _problem(bins, columns, np.maximum(errors, rounding * bins.scale))
    weights = _without_stray_tops(curvature, design, observed, slack)
    directions = int(np.count_nonzero(weights))
    if len(bins.loss) <= _SHORT and directions:
        weights = _spread_out(curvature, weights, design, observed)
    return SpectrumFit(curvature, weights, columns @ weights, noise, design, observed, directions)


def _refined(bins: Bins, reference: SGD, coarse: Floats) -> tuple[Bands, Floats, Floats]:
    """The bands, their columns and their weights. Swings that the bands blur count as noise, so
    each round trusts a little more of the log, and places a lone direction more finely."""
    gaps = np.gradient(np.log(coarse))
    bands = Bands(bins, reference, np.append(0.0, coarse), np.append(0.0, gaps))
    columns = bands.losses()
    plain = 0.01 * bins.scale / np.sqrt(bins.rows).clip(max=10)
    anywhere = np.full(len(gaps) + 1, bins.scale[0] / np.sqrt(len(gaps)))
    hidden = np.minimum(bands.hidden_swings(anywhere), bins.scale)
    before, effort, stalls = np.inf, 0, 0
    for level in range(_REFINEMENTS + 1):
        weights, misfit = _nnls(*_problem(bins, columns, np.hypot(plain, hidden)))
        used = (weights > 0) & (bands.curvature > 0)
        count, assumed, hidden = int(used.sum()), hidden, bands.hidden_swings(weights)
        blurred = bool((np.maximum(hidden, assumed) > plain).any())
        lone = count <= _FEW and bool(bands.angle[used].any())
        effort += count if blurred else 0
        stalls = stalls + 1 if misfit > 0.9 * before and not blurred else 0
        exact = (np.abs(columns @ weights - bins.loss) < _grain(bins) * bins.scale).all()
        spent = level == _REFINEMENTS or (blurred and (effort > _EFFORT or count > _CROWD))
        if exact or spent or stalls > (2 if lone else 0):
            break
        # Halving lets a curvature travel further.
        ratio = 2 if blurred or lone or len(bins.loss) <= _SHORT else 3
        heaviest = bands[np.argsort(-weights * used)[:count]]
        finer = heaviest.split(ratio, coarse[-1]) + heaviest.aliases()
        kept = used | np.isin(bands.curvature, coarse) | (bands.curvature == 0)
        bands, columns = finer + bands[kept], np.hstack([finer.losses(), columns[:, kept]])
        order = np.unique(np.c_[bands.curvature, bands.blur], axis=0, return_index=True)[1]
        bands, columns, before = bands[order], columns[:, order], np.inf if blurred else misfit
    return bands, columns, weights


def _grain(bins: Bins) -> float:
    """The least relative error of a bin. A short log needs all its digits, and costs little."""
    return 1e-12 if len(bins.loss) <= _SHORT else 1e-5


def _spread_out(curvature: Floats, weights: Floats, design: Floats, observed: Floats) -> Floats:
    """Many spectra fit a short log. Least squares picks one of a few directions, which swing
    together under momentum as a real one's do not; a slight ridge picks an even one."""
    ridge = np.eye(len(weights))[1:] / weights.sum()
    allowed = curvature <= curvature[weights > 0].max()
    return _nnls(np.vstack([design, ridge]), np.append(observed, 0 * weights[1:]), allowed)[0]


def _without_stray_tops(
    curvature: Floats, design: Floats, observed: Floats, slack: float
) -> Floats:
    """Least squares puts traces of loss on steep directions, and the least trace would make a
    bolder optimizer diverge. This drops as many of the steepest as the log can do without."""
    weights, least = _nnls(design, observed)
    tops = np.unique(curvature[curvature < curvature[weights > 0].max(initial=0)]).tolist()

    def suffices(top: float) -> bool:
        nonlocal weights
        fewer, misfit = _nnls(design, observed, curvature <= top, weights)
        fits = misfit <= least + slack and bool(fewer[1:].any())
        weights = fewer if fits else weights
        return fits

    if tops and suffices(tops[-1]):
        bisect_left(tops[:-1], True, key=suffices)
    return weights


def _grid(bins: Bins, reference: SGD, fits_floor: bool, steep: bool) -> Floats:
    """From too flat to move within the log, up to a quarter turn a step. A steeper direction
    looks much like a flatter one, so those are left out unless `steep` asks for them. In a log
    whose floor is fitted, every direction has visibly moved by the end."""
    if 1e-20 < reference.largest_rate < np.inf:
        reference = reference.replace(lr=reference.largest_rate, schedule=None)
    momentum = reference.momentum
    unit = 1 / (reference.lr * max(reference.gain, 1e-6))
    quarter_turn = unit * (1 if reference.nesterov else 1 + momentum)
    top = (1 - 1e-9) * (unit * (1 + momentum**0.5) ** 2 if steep else quarter_turn)
    flattest = (0.3 if fits_floor else 0.01) / float(reach(reference, bins.step[-1]))
    slopes = np.exp(np.arange(np.log(top), np.log(flattest), -_SPACING))
    # Fast directions differ by 1 − h, and oscillating ones by their angle a step.
    most = 2 * bins.step[-1] if bins.end <= BRIEF else _ANGLES
    count = int(max(min(transient(momentum) / 2, most), 24))
    slopes = np.append(slopes, top * np.sin(np.linspace(0, np.pi / 2, count)[1:-1]) ** 2)
    curvature = slopes[slopes > reference.weight_decay] - reference.weight_decay
    return np.union1d(curvature, [flattest, flattest / 2])


def _problem(bins: Bins, columns: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """A log that starts late leaves the initial loss open. The last row prefers a small one."""
    prior = np.full(columns.shape[1], 0.3 * (bins.step[0] > 0) / bins.scale[0])
    return np.vstack([columns / errors[:, None], prior]), np.append(bins.loss / errors, 0.0)


def _errors(bins: Bins, curve: Floats, directions: int) -> tuple[Floats, Floats]:
    """Each bin's noise, from how its residual differs from its neighbours', and its whole error,
    which also covers a smooth misfit."""
    level = np.maximum(np.maximum.accumulate(curve[::-1])[::-1], bins.scale / 3)
    unit = level / np.sqrt(bins.rows)
    residuals = (bins.loss - curve) / unit
    jumps = np.diff(residuals) ** 2 / 2
    # A direction has two parameters to follow the noise with, and few residuals say little.
    freedom = max(len(curve) - 1.5 * directions, 1)
    spare = len(curve) / freedom * (1 + 4 / freedom)
    scatter = _local_mean(np.append(jumps[0], jumps), _WINDOW) + 1e-300
    whole = _local_mean(residuals**2, _WINDOW)
    # Residuals that move together, as in a smoothed log, count as fewer.
    together = (2 * whole / scatter - 1).clip(1, 25)
    whole = np.max([scatter, whole * together, _local_mean(residuals**2, _WINDOW // 5 + 1)], axis=0)
    errors = np.maximum(unit * np.sqrt(whole * spare), _grain(bins) * level)
    return unit * np.sqrt(scatter * spare), errors


def _local_mean(values: Floats, width: int) -> Floats:
    window, middle = np.ones(width), slice(width // 2, width // 2 + len(values))
    return (np.convolve(values, window) / np.convolve(np.ones(len(values)), window))[middle]


def _column_sizes(design: Floats) -> Floats:
    sizes: Floats = np.abs(design).max(axis=0)
    return sizes.clip(1e-100)


def _nnls(
    design: Floats,
    observed: Floats,
    allowed: np.ndarray | bool = True,
    near: Floats | None = None,
) -> tuple[Floats, float]:
    """The weights on the allowed columns, and their chi-squared. Given weights `near` the answer,
    a wide problem is solved on their columns, and on others only as those prove useful."""
    from scipy.optimize import nnls

    sizes = _column_sizes(design)
    design, allowed = design / sizes, np.broadcast_to(allowed, len(sizes))
    chosen = allowed if near is None or len(sizes) < _WIDE else allowed & (near > 0)
    chosen, least = chosen if chosen.any() else allowed, np.inf
    while True:
        threads.poll()
        weights = np.zeros(len(sizes))
        weights[chosen], misfit = nnls(design[:, chosen], observed, maxiter=100 * len(sizes))
        if (chosen == allowed).all() or misfit**2 > 0.999 * least - 0.01:
            return weights / sizes, misfit**2
        pull = np.where(allowed & ~chosen, (observed - design @ weights) @ design, 0)
        chosen, least = (weights > 0) | (pull > max(np.sort(pull)[-_NEWCOMERS], 0)), misfit**2
        if not chosen.any():
            return weights, least
