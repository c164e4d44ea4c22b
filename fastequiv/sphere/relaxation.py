"""How the norm, and the angle with it, moves towards equilibrium.

At `f` times the rate, the *level* `(|w|/norm)^power` settles at `f`. For SGD and AdamW it does so
exponentially. But Adam's second moment trails the gradient, which grows as the norm shrinks, and
where that delay is not short beside the relaxation the two are integrated together.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastequiv.checks import Floats
from fastequiv.sphere.laws import Law

_SHORT_DELAY = 0.021  # of the relaxation, which it lengthens by about as much
_TIMES = 20_000


class Position(NamedTuple):
    level: Any
    excess: Any = 1.0  # the squared gradient over Adam's second moment


def angle_at(law: Law, factor: Any, position: Position) -> Any:
    return law.angle * factor * position.excess**0.5 / position.level**law.steepness


def target_at(law: Law, factor: Any) -> Any:
    return law.angle * factor ** (1 - law.steepness)


def relaxed(law: Law, start: Position, mean: float, square: float, steps: Any) -> Position:
    """The position after `steps` steps, or after each of an increasing array of them. Decay acts
    by the `mean` factor on the rate, and the gradients by its mean `square`."""
    if not _is_exponential(law):
        level, excess = _integrated(law, start, mean, square, np.r_[0, steps])[1:].T
        return Position(level.reshape(np.shape(steps)), excess.reshape(np.shape(steps)))
    time = steps * mean / law.relaxation
    return Position(start.level * np.exp(-time) - square / (mean or 1) * np.expm1(-time))


def steps_to_settle(law: Law, start: Position, factor: float, within: float) -> int:
    """The steps at `factor` times the rate after which the angle stays `within` of its target."""
    level, relaxation = start.level / factor, law.relaxation_at(factor)
    if _is_exponential(law):
        if abs(level**-0.5 - 1) <= within:
            return 0
        goal = (1 - math.copysign(within, level - 1)) ** -2
        return max(1, round(relaxation * math.log((level - 1) / (goal - 1))))
    horizon = (relaxation + 2 * law.delay) * (2 * abs(math.log(level)) - math.log(within) + 10)
    steps = np.r_[0, np.geomspace(1, horizon, _TIMES)]
    angles = angle_at(law, factor, relaxed(law, start, factor, factor**2, steps))
    gaps = abs(angles / target_at(law, factor) - 1)
    if gaps.max() <= within:
        return 0
    last = np.flatnonzero(gaps[:-1] > within)[-1]
    return max(1, round(np.interp(within, gaps[[last + 1, last]], steps[[last + 1, last]])))


def _is_exponential(law: Law) -> bool:
    return law.power != 3 and law.delay <= _SHORT_DELAY * law.relaxation


def _integrated(law: Law, start: Position, mean: float, square: float, steps: Floats) -> Floats:
    from scipy.integrate import odeint

    divided = 0.5 * (law.power == 3)  # L2 is divided by the second moment's root, like the gradient

    def slopes(logarithms: Floats, _: float) -> tuple[float, float]:
        squared_norm, excess = logarithms.tolist()
        growth = square * math.exp(excess - squared_norm)
        change = 2 * law.shrink * (growth - mean * math.exp(divided * (squared_norm + excess)))
        return change, -math.expm1(excess) / law.delay - change

    powers = np.array([law.power / 2, 1])
    path = odeint(slopes, np.log(start) / powers, steps, rtol=1e-9, atol=1e-10, mxstep=10**5)
    return np.exp(path * powers)  # type: ignore[no-any-return]
