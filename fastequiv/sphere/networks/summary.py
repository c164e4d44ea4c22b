"""A layer's samples summed up, and the assumptions of the theory that they contradict."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from fastequiv.checks import Floats

FEWEST_SAMPLES = 10
_MOST_WEIGHT_COSINE = 0.05
_MOST_MOMENTUM_COSINE = 0.2
_MOST_IMBALANCE = 0.1  # of what moves the norm; the angle is off by half of it
_MOST_DRIFT = 2.0
_MOST_DROPS = 3  # in a run's later half; more make a slope, as a cosine set once an epoch does
_MOST_BURSTS = 1.5  # the root mean square of the angle over its median


@dataclass(frozen=True)
class LayerSummary:
    """One layer over a stretch of samples. Angles are root-mean-square, in radians a step.

    Attributes:
        name: The weight's name in the model.
        begin: The first step sampled.
        end: The last.
        angle: As measured.
        predicted: At one rate, its equilibrium. While the rate moves, the angle at the norm that
            the theory expects, which lags. None outside the theory.
        ratio: Measured over predicted, on the samples that have a prediction.
        ratio_error: Its standard error; None with too few samples.
        equilibrium: The angle if the norm had settled at each rate; None outside the theory.
        norm: At the last sample.
        unit_gradient: The root mean square of `|g|·|w|`.
        doubts: The assumptions that fail.
    """

    name: str
    begin: int
    end: int
    angle: float
    predicted: float | None
    ratio: float | None
    ratio_error: float | None
    equilibrium: float | None
    norm: float
    unit_gradient: float
    doubts: tuple[str, ...]

    def cells(self) -> tuple[str, ...]:
        """The layer as a row of its monitor's table.

        Returns:
            The text of each cell.
        """
        predicted = ratio = equilibrium = "-"
        if self.ratio is not None:
            predicted, ratio = f"{self.predicted:.3g}", f"{self.ratio:.2f}"
            equilibrium = f"{self.equilibrium:.3g}"
        if self.ratio_error is not None:
            ratio += f" ± {self.ratio_error:.2f}"
        angle, norm = f"{self.angle:.3g}", f"{self.norm:.3g}"
        verdict = "in doubt" if self.doubts else "hold"
        return self.name, angle, predicted, ratio, equilibrium, norm, verdict


def _rms(values: Floats) -> float:
    return math.sqrt(np.mean(values**2))


def default_stretch(rates: Floats) -> slice:
    """The later half of the samples at the last rate, or of all if the rate keeps moving."""
    count = len(rates)
    changes = np.flatnonzero(np.diff(rates)) + 1
    last = int(changes.max(initial=0))
    is_held = count - last >= 2 * FEWEST_SAMPLES and (changes > count / 2).sum() <= _MOST_DROPS
    return slice((last + count) // 2 if is_held else count // 2, None)


def summarise(name: str, samples: Mapping[str, Floats], outside: str | None) -> LayerSummary:
    """`outside` says why the theory did not apply, if at some sample it did not."""
    step, known = samples["step"], np.isfinite(samples["predicted"])
    doubts = [outside] if outside and not known.all() else []
    if np.ptp(samples["lr"]) == 0:  # a held rate is judged by how near its equilibrium it has come
        samples = {**samples, "predicted": samples["equilibrium"]}
        samples["predicted_norm"] = np.ones(len(step))
    predicted = ratio = error = equilibrium = None
    if known.any():
        angles, predictions = samples["angle"][known], samples["predicted"][known]
        predicted, equilibrium = _rms(predictions), _rms(samples["equilibrium"][known])
        ratio = _rms(angles) / predicted
        if ratio and len(angles) >= FEWEST_SAMPLES:
            residuals = angles**2 - (ratio * predictions) ** 2
            error = _error_of_mean(residuals) / (2 * ratio * predicted**2)
    if not 0 < samples["norm"].min() <= samples["norm"].max() < math.inf:
        doubts.append("the weights are zero or not finite")
    elif known.sum() >= FEWEST_SAMPLES:
        doubts.extend(_doubts({column: values[known] for column, values in samples.items()}))
    elif known.any():
        doubts.append(f"checking the assumptions takes {FEWEST_SAMPLES} samples: lower every")
    return LayerSummary(
        name=name,
        begin=int(step[0]),
        end=int(step[-1]),
        angle=_rms(samples["angle"]),
        predicted=predicted,
        ratio=ratio,
        ratio_error=error,
        equilibrium=equilibrium,
        norm=float(samples["norm"][-1]),
        unit_gradient=_rms(samples["unit_gradient"]),
        doubts=tuple(doubts),
    )


def _doubts(samples: Mapping[str, Floats]) -> Iterator[str]:
    if (cosine := _rms(samples["weight_cosine"])) > _MOST_WEIGHT_COSINE:
        yield f"the gradient is not orthogonal to the weights (cosine {cosine:.2f})"
    cosines = samples["momentum_cosine"]
    if abs(cosine := float(cosines.mean())) > _MOST_MOMENTUM_COSINE + 2 * _error_of_mean(cosines):
        yield f"the gradient is not orthogonal to the momentum (cosine {cosine:.2f})"
    decayed = np.trapezoid(samples["decay_rate"], samples["step"])  # what decay alone would do
    moved = samples["norm"][-1] / samples["norm"][0]
    expected = samples["predicted_norm"][-1] / samples["predicted_norm"][0]
    if abs(math.log(moved / expected)) > _MOST_IMBALANCE * (decayed + max(math.log(expected), 0)):
        course = f", where {expected - 1:+.1%} was predicted" if expected != 1 else ""
        yield f"the norm has not settled: it moved by {moved - 1:+.1%}{course}"
    early, late = map(_rms, np.array_split(samples["unit_gradient"], 2))
    if max(early, late) > _MOST_DRIFT * min(early, late):
        yield f"the unit gradient drifts, from {early:.3g} to {late:.3g}"
    by_rate = samples["angle"] / samples["effective_lr"]
    if _rms(by_rate) > _MOST_BURSTS * np.median(by_rate):
        yield "the angle comes in bursts"


def _error_of_mean(values: Floats) -> float:
    """From the means of a few stretches, because neighbouring samples are alike."""
    means = [part.mean() for part in np.array_split(values, FEWEST_SAMPLES)]
    return float(np.std(means, ddof=1)) / math.sqrt(len(means))
