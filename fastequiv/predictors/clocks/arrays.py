"""`Converter.convert` for a sweep's cells all at once, for t0 ≥ 1.

Floating point answers only the cells whose margin is wide, so they get the answers of single calls.
A prediction that is absent is -1, and "never" is FOREVER.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fastequiv.checks import Floats, Integers
from fastequiv.counts import FOREVER, encoded
from fastequiv.engine.native import Records
from fastequiv.predictors.clocks.geometric import Geometric, Race, momentum_terms, typed
from fastequiv.predictors.clocks.summed import TERMS

UNDECIDED = -2
_SGD_FIELDS = ("lr", "momentum", "dampening", "nesterov")


def convert_linear(t0: Integers, reference: Records, other: Records, method: str) -> Integers:
    """For SGD settings without decay. Exact arithmetic answers the thin margins."""
    (slope0, lag0, log0), (slope, lag, log) = _terms(reference, method), _terms(other, method)
    with np.errstate(all="ignore"):
        target = slope0 * t0 + lag0 * np.expm1(t0 * log0)
        low = np.maximum(np.floor((target + np.minimum(lag, 0)) / slope) - 1, 0)
        high = np.ceil((target + np.maximum(lag, 0)) / slope)
        high[~(high < 2.0**52)] = low[~(high < 2.0**52)] = 0

        def reached(cells: Integers, t: Floats) -> NDArray[np.bool_]:
            return slope[cells] * t + lag[cells] * np.expm1(t * log[cells]) >= target[cells]

        _bisect(low, high, reached)
        # 1 − momentum and 1 − dampening magnify the rounding of the typed decimals.
        spare = np.minimum(
            *(1 - np.maximum(s["momentum"], s["dampening"]) for s in (reference, other))
        )
        error = 4e-15 / spare * (slope * high + np.abs(lag) + slope0 * t0 + np.abs(lag0))
        over = slope * high + lag * np.expm1(high * log) - target
        under = target - slope * low - lag * np.expm1(low * log)
        thin = np.flatnonzero(~((over > error) & (under > error)))
    steps = high.astype(np.int64)
    pairs = zip(*(s[list(_SGD_FIELDS)][thin].tolist() for s in (reference, other)), strict=True)
    exact = []
    for pair, start, guess in zip(pairs, t0[thin].tolist(), steps[thin].tolist(), strict=True):
        race = _race(pair, method)
        exact.append(encoded(race.steps_to_match(start, guess or None) if race else None))
    steps[thin] = exact
    return steps


def _terms(settings: Records, method: str) -> tuple[Floats, Floats, Floats]:
    slope, lag = momentum_terms(*(settings[name] for name in _SGD_FIELDS))
    return slope, lag * (method == "startup"), np.log(np.maximum(settings["momentum"], 1e-300))


@lru_cache(maxsize=1 << 16)
def _race(pair: tuple[tuple[float, ...], ...], method: str) -> Race | None:
    clocks = [_exact_clock(settings, method) for settings in pair]
    return Race(*clocks) if method == "startup" or all(clock.slope for clock in clocks) else None


@lru_cache(maxsize=1 << 16)
def _exact_clock(settings: tuple[float, ...], method: str) -> Geometric:
    slope, lag = momentum_terms(*map(typed, settings))
    return Geometric(slope, lag, typed(settings[1])) if method == "startup" else Geometric(slope)


def _bisect(
    low: Floats, high: Floats, reached: Callable[[Integers, Floats], NDArray[np.bool_]]
) -> None:
    """Narrows each bracket, in place, to one step. Wide ones are halved in the logarithm."""
    while (cells := np.flatnonzero(high - low > 1)).size:
        below, above = low[cells], high[cells]
        wide = above > 4 * (below + 1)
        middle = np.floor(np.where(wide, np.sqrt((below + 1) * above), (below + above) / 2))
        found = reached(cells, middle)
        high[cells[found]], low[cells[~found]] = middle[found], middle[~found]


def convert_adaptive(
    t0: Integers,
    reference: Records,
    other: Records,
    rule: str,
    problems: tuple[Floats, Floats, Floats],
    method: str,
) -> Integers:
    """From SGD to a built-in adaptive rule, given each cell's curvatures, gradient and shares.
    Thin margins, and clocks with no closed form, are left UNDECIDED."""
    decay, summed = other["weight_decay"], method == "startup" and rule in TERMS
    if method == "steady":
        absent = (decay > 0) | (rule == "adagrad")
        closed = ~absent & (other["centered"] == 0)
    else:
        absent = np.zeros(len(t0), bool)
        closed = (decay == 0) | ((other["decoupled_weight_decay"] > 0) & (other["lr"] * decay < 1))
        closed &= (other["momentum"] == 0) & (other["centered"] == 0)
    steps = np.where(absent, -1, UNDECIDED)
    known = np.flatnonzero(closed & (reference["weight_decay"] == 0) & (reference["dampening"] < 1))
    curvature, gradient, shares = (array[known] for array in problems)
    settings, sizes = other[known], np.where(shares > 0, np.abs(gradient), 1.0)
    slope, lag, log = _terms(reference[known], method)
    with np.errstate(all="ignore"):
        log_shares = np.log(shares)

        def left(cells: Integers, times: Floats) -> Floats:
            """The logarithm of the loss that a clock predicts."""
            return np.logaddexp.reduce(log_shares[cells] - 2 * curvature[cells] * times, axis=1)  # type: ignore[no-any-return]

        def left_after(cells: Integers, t: Floats, stretch: float = 1.0) -> Floats:
            own = settings[cells, None], sizes[cells], t[:, None]
            return left(cells, stretch * (_summed(TERMS[rule], *own) if summed else _closed(*own)))

        every, longest = np.arange(len(known)), 1e7 if summed else 1e13
        goal = left(every, (slope * t0[known] + lag * np.expm1(t0[known] * log))[:, None])
        low, high = np.zeros(len(known)), np.full(len(known), longest)
        _bisect(low, high, lambda cells, t: left_after(cells, t) <= goal[cells])
        error, noise = 2e-6 if summed else 1e-9, 1e-13 * (1 + np.abs(goal))
        early = left_after(every, low, 1 + error) > goal + noise
        sure = early & (left_after(every, high, 1 - error) < goal - noise)
        limits = (
            (1 + error) / settings["weight_decay"][:, None] / (sizes + settings["eps"][:, None])
        )
        never = left(every, limits) > goal + noise
    steps[known[sure]], steps[known[never]] = high[sure], FOREVER
    return steps


def _closed(settings: Records, sizes: Floats, t: Floats) -> Floats:
    """Adam's and AdamW's clock, which is also the steady one of RMSprop."""
    lr, decay = settings["lr"] / (1 - settings["momentum"]), settings["weight_decay"]
    time = np.where(decay > 0, -np.expm1(t * np.log1p(-lr * decay)) / decay, lr * t)
    return time / (sizes + settings["eps"])  # type: ignore[no-any-return]


def _summed(term: Callable[..., Floats], settings: Records, sizes: Floats, t: Floats) -> Floats:
    """To about seven digits: 24 terms, then Euler and Maclaurin's integral for the rest."""
    head, (points, weights) = np.arange(1.0, 25), _legendre()
    last = np.maximum(t, head[-1])
    span = np.log((last + 0.5) / (head[-1] + 0.5)) / 2
    inner = (head[-1] + 0.5) * np.exp(span * (points + 1))
    ends = np.c_[np.broadcast_to(head[-1] + [0, 1], (len(t), 2)), last, last + 1]
    nodes = np.c_[np.broadcast_to(head, (len(t), len(head))), inner, ends]
    slopes = np.broadcast_to(np.array([-1, 1, 1, -1]) / 24, ends.shape)
    parts = np.c_[head <= t, span * weights * inner, slopes]
    terms = term(settings[..., None], sizes[..., None], nodes[:, None])
    return np.einsum("cjk,ck->cj", terms, parts)  # type: ignore[no-any-return]


@lru_cache
def _legendre() -> tuple[Floats, Floats]:
    return np.polynomial.legendre.leggauss(32)
