"""A layer's samples summed up, and the assumptions of the theory that they contradict."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from fastequiv.checks import Floats

FEWEST_SAMPLES = 10
_MOST_WEIGHT_COSINE = 0.05
_MOST_MOMENTUM_COSINE = 0.2
_MOST_IMBALANCE = 0.1  # between growth and decay of the norm; the angle is off by half of it
_MOST_DRIFT = 2.0
_MOST_BURSTS = 1.5  # the root mean square of the angle over its median


@dataclass(frozen=True)
class LayerSummary:
    name: str
    begin: int
    end: int
    angle: float
    predicted: float | None  # None outside the theory
    ratio: float | None
    ratio_error: float | None  # its standard error; None with too few samples
    norm: float  # at the last sample
    unit_gradient: float
    doubts: tuple[str, ...]  # the assumptions that fail

    def cells(self) -> tuple[str, ...]:
        predicted = ratio = "-"
        if self.ratio is not None:
            predicted, ratio = f"{self.predicted:.3g}", f"{self.ratio:.2f}"
        if self.ratio_error is not None:
            ratio += f" ± {self.ratio_error:.2f}"
        verdict = "in doubt" if self.doubts else "hold"
        return self.name, f"{self.angle:.3g}", predicted, ratio, f"{self.norm:.3g}", verdict


def _rms(values: Floats) -> float:
    return math.sqrt(np.mean(values**2))


def summarise(name: str, samples: Mapping[str, Floats], outside: str | None) -> LayerSummary:
    """`outside` says why the theory did not apply, if at some sample it did not."""
    step, known = samples["step"], np.isfinite(samples["predicted"])
    doubts = [outside] if outside and not known.all() else []
    predicted = ratio = error = None
    if known.any():
        predicted = _rms(samples["predicted"][known])
        ratios = samples["angle"][known] / samples["predicted"][known]
        ratio = _rms(ratios)
        if ratio and len(ratios) >= FEWEST_SAMPLES:
            error = _error_of_mean(ratios**2) / (2 * ratio)
    if not 0 < samples["norm"].min() <= samples["norm"].max() < math.inf:
        doubts.append("the weights are zero or not finite")
    elif known.sum() >= FEWEST_SAMPLES:
        doubts.extend(_doubts({column: values[known] for column, values in samples.items()}))
    elif known.any():
        doubts.append(f"checking the assumptions takes {FEWEST_SAMPLES} samples: lower every")
    angle, gradient = _rms(samples["angle"]), _rms(samples["unit_gradient"])
    norm, span = float(samples["norm"][-1]), (int(step[0]), int(step[-1]))
    return LayerSummary(name, *span, angle, predicted, ratio, error, norm, gradient, tuple(doubts))


def _doubts(samples: Mapping[str, Floats]) -> Iterator[str]:
    if (cosine := _rms(samples["weight_cosine"])) > _MOST_WEIGHT_COSINE:
        yield f"the gradient is not orthogonal to the weights (cosine {cosine:.2f})"
    cosines = samples["momentum_cosine"]
    if abs(cosine := float(cosines.mean())) > _MOST_MOMENTUM_COSINE + 2 * _error_of_mean(cosines):
        yield f"the gradient is not orthogonal to the momentum (cosine {cosine:.2f})"
    decayed = np.trapezoid(samples["decay_rate"], samples["step"])  # what decay alone would do
    growth = math.log(samples["norm"][-1] / samples["norm"][0])
    if abs(growth) > _MOST_IMBALANCE * decayed:
        yield f"the norm has not settled: it moved by {math.expm1(growth):+.1%}"
    early, late = map(_rms, np.array_split(samples["unit_gradient"], 2))
    if max(early, late) > _MOST_DRIFT * min(early, late):
        yield f"the unit gradient drifts, from {early:.3g} to {late:.3g}"
    ratios = samples["angle"] / samples["predicted"]
    if _rms(ratios) > _MOST_BURSTS * np.median(ratios):
        yield "the angle comes in bursts"


def _error_of_mean(values: Floats) -> float:
    """From the means of a few stretches, because neighbouring samples are alike."""
    means = [part.mean() for part in np.array_split(values, FEWEST_SAMPLES)]
    return float(np.std(means, ddof=1)) / math.sqrt(len(means))
