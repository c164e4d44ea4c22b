"""How far off the model may be, from how far an optimizer's settings lie from the logged ones."""

import math
from dataclasses import dataclass, replace

from fastequiv.counts import NEVER, Steps
from fastequiv.optimizers import SGD, Optimizer
from fastequiv.optimizers.adam import AdamLike
from fastequiv.predictors.response import stability_edge

# In the logarithm of a step count: what a run may gain and lose on the model. The first pair is
# for the same settings; the others are for each doubling, and add up in squares.
_SAME = (0.04, 0.04)
_HIGHER_RATE = (0.04, 0.14)
_LOWER_RATE = (0.11, 0.03)
_LARGER_BATCH = (0.11, 0.03)
_LARGER_ADAPTIVE_BATCH = (0.11, math.log(2) / 4)  # past the critical size, its clock gains nothing
_SMALLER_BATCH = (0.03, 0.14)
_MEMORY = (0.04, 0.04)  # of momentum, or of an adaptive optimizer's averages
_DECAY = (0.5, 0.5)  # for each e-fold by which it shrinks the weights, more or less, in a log
_OTHER_CLIPPING = (0.3, 0.7)  # a guess, since a log does not show when it binds
_OTHER_RULE = (1.2, 1.2)
_DRAG = 0.02  # a network gains a little less than its clock from each doubling of the rate
_START_UP = 2.5  # a first overshoot may win or lose this many times momentum's memory
_WIDEST = 20.0  # keeps a count finite

SAFE_RISE = 2.05  # a run that was stable shows as much for this factor on its rate


@dataclass(frozen=True)
class Settings:
    optimizer: Optimizer
    peak: float  # the highest rate under its schedule
    batch: float

    @property
    def memory(self) -> float:
        """The steps over which a built-in optimizer's `momentum` adds up gradients."""
        momentum = self.optimizer.settings.get("momentum", 0.0) if self.optimizer.rule else 0.0
        return 1 / (1 - momentum)

    @property
    def rate(self) -> float:
        """With momentum's gain, so that it compares among optimizers of one `rule`."""
        gain = self.optimizer.gain if isinstance(self.optimizer, SGD) else 1.0
        return max(self.peak * gain * self.memory, 1e-300)

    @property
    def rule(self) -> str:
        return "Adam" if isinstance(self.optimizer, AdamLike) else self.optimizer.name


@dataclass(frozen=True)
class Margins:
    """The logarithms of the factors by which a run may need fewer steps, and more."""

    fewer: float
    more: float
    start_up: float  # steps that it may gain or lose besides
    drag: float  # the logarithm of the factor by which it is expected to fall behind its clock

    def widened(self, lost: float) -> "Margins":
        """For a run that may not lose this much on its clock, or gain it if it is negative."""
        fewer, more = math.hypot(self.fewer, max(lost, 0)), math.hypot(self.more, min(lost, 0))
        return replace(self, fewer=min(fewer, _WIDEST), more=min(more, _WIDEST))

    def around(self, low: Steps, high: Steps) -> tuple[Steps, Steps]:
        """A range with all of them added."""
        if low < NEVER:
            gain = math.hypot(low * -math.expm1(-self.fewer), self.start_up)
            low = max(math.floor(low - gain), min(low, 1))
        if 0 < high < NEVER:
            high = math.ceil(high + math.hypot(high * math.expm1(self.more), self.start_up))
        return low, high


def margins(logged: Settings, asked: Settings, steps: float, noisy: bool) -> Margins:
    """From one log, which has that many steps. Without noise, momentum matters only at first."""
    same_rule = logged.rule == asked.rule
    rate = math.log2(asked.rate / logged.rate if noisy else asked.peak / logged.peak)
    batch = math.log2(asked.batch / logged.batch)
    decays = [one.optimizer.settings.get("weight_decay", 0.0) for one in (logged, asked)]
    larger_batch = _LARGER_BATCH if isinstance(asked.optimizer, SGD) else _LARGER_ADAPTIVE_BATCH
    terms = [(float(noisy), _SAME), (abs(batch), larger_batch if batch > 0 else _SMALLER_BATCH)]
    if same_rule:
        terms.append((abs(rate), _HIGHER_RATE if rate > 0 else _LOWER_RATE))
        terms.append((min(abs(decays[0] - decays[1]) * logged.rate * steps, 5), _DECAY))
    else:
        terms.append((1.0, _OTHER_RULE))
    if logged.optimizer.clip_norm != asked.optimizer.clip_norm:
        terms.append((1.0, _OTHER_CLIPPING))
    if same_rule and (noisy or not isinstance(logged.optimizer, SGD)):
        terms.append((_memories_apart(logged.optimizer, asked.optimizer), _MEMORY))
    fewer, more = (math.hypot(*(size * pair[side] for size, pair in terms)) for side in (0, 1))
    start_up = _START_UP * abs(asked.memory - logged.memory)
    drag = _DRAG * max(rate, 0) if noisy and same_rule else 0.0
    return Margins(min(fewer, _WIDEST), min(more, _WIDEST), start_up, drag)


def _memories_apart(one: Optimizer, other: Optimizer) -> float:
    ours, theirs = one.settings, other.settings
    names = {"momentum", "beta1", "beta2", "alpha", "ema"} & ours.keys() & theirs.keys()
    kept = [(ours[name], theirs[name]) for name in names]
    return sum(abs(math.log2((1 - a) / (1 - b))) for a, b in kept if max(a, b) < 1)


def boldness(logged: Settings, asked: Settings, noisy: bool) -> float:
    """By what factor the asked run is nearer to diverging. Without noise, momentum does not bring
    SGD nearer; with it, momentum does, and so does a smaller batch."""
    if logged.rule != asked.rule:
        return math.inf
    if not noisy and isinstance(logged.optimizer, SGD) and isinstance(asked.optimizer, SGD):
        edge = stability_edge(asked.optimizer.replace(lr=asked.peak))
        return stability_edge(logged.optimizer.replace(lr=logged.peak)) / max(edge, 1e-300)
    return asked.rate / logged.rate * math.sqrt(max(logged.batch / asked.batch, 1))
