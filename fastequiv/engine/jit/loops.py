"""The loops around an update. `update` is a global here, and `specialised` makes a copy of a loop
in which it is the C rules or one user's rule, so each loop is written once and inlines its rule."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from fastequiv.checks import Floats
from fastequiv.engine.jit.bridge import (
    c_jostle,
    c_normals,
    c_update,
    flush_subnormals,
    restore_mode,
)
from fastequiv.engine.jit.compiler import inlined, kernel

BLOCK = 512  # coordinates that stay in the first-level cache for a whole round
# With rows of a constant length, LLVM knows that they do not overlap, and vectorises a rule that
# has branches. A power of two would crowd a few sets of the cache.
_ROW = BLOCK + 8

# update(settings, clock, e, slots, optimum, gradient, factor) takes one step in place.
update: Any = None
# change(settings, t, factor, x, g, slots, j) steps slots[:, j] and returns the change to x. For a
# rule on whole vectors, j is a slice.
change: Any = None
# The C rules need rows of slots that are exactly as long as e.
pads_slots = True


def specialised(loop: Callable[..., Any], **rule: Any) -> FunctionType:
    return FunctionType(loop.__code__, globals() | rule, loop.__name__)


def _add(total: float, term: float) -> float:
    return total + term


# Only this sum may be reordered, which lets a loop vectorise and leaves the rule as written.
add_in_any_order = inlined(_add, fastmath={"reassoc"})


@inlined
def entry(column: Floats, j: int) -> float:
    return column[min(j, len(column) - 1)]  # type: ignore[no-any-return]


@inlined
def _note_extremes(errors: Floats, extremes: Floats, first: int, t: int) -> None:
    """Every third step is enough, and sees both sides of a swing."""
    if len(extremes) and t % 3 == 0:
        least, greatest = extremes[0, first:], extremes[1, first:]
        for j in range(len(errors)):
            least[j], greatest[j] = min(least[j], errors[j]), max(greatest[j], errors[j])


@inlined
def built_in_update(
    settings: Floats,
    clock: Floats,
    e: Floats,
    slots: Floats,
    optimum: Floats,
    gradient: Floats,
    factor: float,
) -> None:
    c_update(
        settings.ctypes.data,
        clock.ctypes.data,
        e.ctypes.data,
        slots.ctypes.data,
        optimum.ctypes.data,
        gradient.ctypes.data,
        len(e),
        factor,
    )


def rule_update(
    settings: Floats,
    clock: Floats,
    e: Floats,
    slots: Floats,
    optimum: Floats,
    gradient: Floats,
    factor: float,
) -> None:
    clock[0] += 1
    t = clock[0]
    for j in range(len(e)):
        e[j] += change(settings, t, factor, e[j] + optimum[j], gradient[j], slots, j)


def vector_update(
    settings: Floats,
    clock: Floats,
    e: Floats,
    slots: Floats,
    optimum: Floats,
    gradient: Floats,
    factor: float,
) -> None:
    clock[0] += 1
    every = slice(0, len(e))
    step = change(settings, clock[0], factor, e + optimum, gradient.copy(), slots, every)
    if len(step) != len(e):
        raise ValueError("the change to x must be as long as x")
    for j in range(len(e)):
        e[j] += step[j]


def advance(
    problem: Any, run: Any, extras: Any, begin: int, end: int, factors: Floats, losses: Floats
) -> None:
    """Steps coordinates [begin, end) under a user's rule, adding their loss to `losses`."""
    settings, clock, all_e, all_slots = run
    twin, extremes = extras
    mode = flush_subnormals()
    for first in range(begin, end, BLOCK):
        size = min(BLOCK, end - first)
        block, slots = np.empty((4, _ROW)), np.empty((len(all_slots), _ROW))
        for j in range(size):
            block[0, j], block[1, j] = all_e[first + j], problem.curvature[first + j]
            block[2, j] = entry(problem.optimum, first + j)
            block[3, j] = 0.5 * block[1, j] * entry(problem.multiplicity, first + j)
            for row in range(len(slots)):
                slots[row, j] = all_slots[row, first + j]
        for t in range(len(factors)):
            step, factor, loss = clock[0] + t + 1, factors[t], 0.0
            if twin:
                c_jostle(block[0].ctypes.data, block[2].ctypes.data, size, int(step) - 1)
            for j in range(size):
                e = block[0, j]
                e += change(settings, step, factor, e + block[2, j], block[1, j] * e, slots, j)
                block[0, j] = e
                loss = add_in_any_order(loss, block[3, j] * e * e)
            losses[t] += loss
            _note_extremes(block[0, :size], extremes, first, t)
        for j in range(size):
            all_e[first + j] = block[0, j]
            for row in range(len(slots)):
                all_slots[row, first + j] = slots[row, j]
    restore_mode(mode)


def drift(run: Any, gradient: Floats, factors: Floats, trace: Floats) -> None:
    settings, clock, x, slots = run
    mode, origin = flush_subnormals(), np.zeros(len(x))
    for t in range(len(factors)):
        update(settings, clock, x, slots, origin, gradient, factors[t])
        for j in range(len(x)):
            trace[t, j] = x[j]
    restore_mode(mode)


def sample(
    problem: Any, run: Any, extras: Any, begin: int, end: int, factors: Floats, losses: Floats
) -> Floats:
    """Steps entries [begin, end), where entry i is replica i % replicas of coordinate
    i // replicas, with gradient noise and a moving average. The replicas share a problem, or theirs
    follow each other in its arrays. Returns the clock afterwards."""
    settings, clock_before, all_e, all_slots = run
    all_averages, keep, noise_scale, seed, twin, extremes = extras
    replicas, width = losses.shape[1], len(all_e)
    stride = width // replicas if len(problem.curvature) == width else 0
    mode, clock = flush_subnormals(), np.empty(len(clock_before))
    for first in range(begin, end, BLOCK):
        size = min(BLOCK, end - first)
        block, slots = np.zeros((8, _ROW)), np.empty((len(all_slots), _ROW if pads_slots else size))
        e, average, gradient = block[0, :size], block[1, :size], block[2, :size]
        curvature, optimum, terms = block[3, :size], block[4, :size], block[5, :size]
        weight, spread = block[6, :size], block[7, :size]
        for i in range(size):
            j = (first + i) // replicas + (first + i) % replicas * stride
            e[i], average[i] = all_e[first + i], all_averages[first + i] if keep else 0.0
            curvature[i], optimum[i] = problem.curvature[j], entry(problem.optimum, j)
            weight[i] = 0.5 * curvature[i] * entry(problem.multiplicity, j)
            spread[i] = np.sqrt(entry(problem.noise, j) * noise_scale)
            for row in range(len(slots)):
                slots[row, i] = all_slots[row, first + i]
        for i in range(len(clock)):
            clock[i] = clock_before[i]
        for t in range(len(factors)):
            if twin:
                c_jostle(e.ctypes.data, optimum.ctypes.data, size, int(clock[0]))
            if noise_scale:
                c_normals(seed, int(clock[0]) * width + first, gradient.ctypes.data, size)
            for i in range(size):
                gradient[i] = curvature[i] * e[i] + spread[i] * gradient[i]
            update(settings, clock, e, slots, optimum, gradient, factors[t])
            for i in range(size):
                average[i] = e[i] + keep * (average[i] - e[i])
                terms[i] = weight[i] * average[i] * average[i]
            _add_by_replica(terms, first % replicas, losses[t])
            _note_extremes(average, extremes, first, t)
        for i in range(size):
            all_e[first + i] = e[i]
            if keep:
                all_averages[first + i] = average[i]
            for row in range(len(slots)):
                all_slots[row, first + i] = slots[row, i]
    restore_mode(mode)
    return clock


@inlined
def _add_by_replica(terms: Floats, replica: int, losses: Floats) -> None:
    if len(losses) == 1:
        total = 0.0
        for i in range(len(terms)):
            total = add_in_any_order(total, terms[i])
        losses[0] += total
        return
    at = 0
    while at < len(terms):
        source, sink = terms[at:], losses[replica:]
        span = min(len(source), len(sink))
        for i in range(span):
            sink[i] += source[i]
        at, replica = at + span, 0


sample_built_in = kernel("the sampling kernel")(
    specialised(sample, update=built_in_update, pads_slots=False)
)
