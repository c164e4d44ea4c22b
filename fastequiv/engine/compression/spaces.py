"""The numbers that a coordinate's path depends on, and the nodes that stand for a point there."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fastequiv.checks import Floats, Integers
from fastequiv.engine.problem_batch import ProblemBatch


@dataclass(frozen=True)
class Axis:
    values: Floats  # one for each coordinate
    order: int  # nodes across a box
    # A curvature is split at equal ratios, and interpolated in itself or in its inverse.
    kind: Literal["plain", "curvature", "inverse"] = "plain"

    def positions(self, values: Floats, low: float, high: float) -> Floats:
        """From [low, high] to [−1, 1]."""
        if self.kind == "inverse":
            values, low, high = low / values, 1.0, low / high
        return np.zeros_like(values) if low == high else (values - low) / (high - low) * 2 - 1

    def at(self, positions: Floats, low: float, high: float) -> Floats:
        near, far = (1 - positions) / 2, (1 + positions) / 2
        if self.kind == "inverse":
            return low / (near + far * (low / high))  # type: ignore[no-any-return]
        return near * low + far * high  # type: ignore[no-any-return]

    def cuts(self, low: float, high: float, parts: int) -> Floats:
        spaced = np.linspace if self.kind == "plain" else np.geomspace
        return spaced(low, high, parts + 1)[1:-1]


class Space(ABC):
    """The loss ratio is a sum, over *layers* and coordinates, of a weight times a squared error
    that depends on the coordinate only through the axes."""

    axes: list[Axis]

    def __init__(self, problem: ProblemBatch) -> None:
        self.curvature, self.start = problem.curvature[0], problem.start[0]
        self.optimum = None if problem.optimum is None else problem.optimum[0]
        self.unit_weights = problem.weights

    @abstractmethod
    def weights(self, members: Integers | slice) -> Floats:
        """A row for each layer."""

    @abstractmethod
    def nodes(self, points: Floats) -> dict[str, Floats]:
        """A problem's arrays, by box, layer and point, for `points` by axis, box and point."""


class LinearSpace(Space):
    """A linear rule's error is `start·P + optimum·Q`, plus noise, where only the curvature decides
    P and Q. Each term of its square is a layer."""

    def __init__(self, problem: ProblemBatch, decays: bool, is_noisy: bool) -> None:
        super().__init__(problem)
        self.axes = [Axis(self.curvature, 13, "curvature")]
        self.optimum = self.optimum if decays else None
        self.noise = problem.noise[0] if is_noisy and problem.noise is not None else None
        probes = [(1.0, 0.0, 0.0)]
        if self.optimum is not None:
            probes += [(0.0, 1.0, 0.0), (1.0, 1.0, 0.0)]
        if self.noise is not None:
            probes += [(0.0, 0.0, 1.0)]
        self.probes = dict(zip(("start", "optimum", "noise"), np.array(probes).T, strict=True))

    def weights(self, members: Integers | slice) -> Floats:
        start = self.start[members]
        layers = [start * start]
        if self.optimum is not None:
            optimum = self.optimum[members]
            layers = [start * (start - optimum), optimum * (optimum - start), start * optimum]
        if self.noise is not None:
            layers.append(self.noise[members])
        return np.array(layers) * self.unit_weights[members]  # type: ignore[no-any-return]

    def nodes(self, points: Floats) -> dict[str, Floats]:
        probes = {name: values[:, None] for name, values in self.probes.items() if values.any()}
        return {"curvature": points[0][:, None], **probes}


class GeneralSpace(Space):
    """For any rule that treats coordinates one by one. An adaptive one sees the curvature only
    beside `eps`, hence the inverse."""

    def __init__(self, problem: ProblemBatch, is_odd: bool, sees_optimum: bool) -> None:
        super().__init__(problem)
        start, optimum = self.start, self.optimum
        self.farthest_optimum = problem.farthest_optimum
        if is_odd:  # a coordinate and its mirror image have the same loss
            if optimum is not None and sees_optimum:
                optimum = np.where(start < 0, -optimum, optimum)
            start = np.abs(start)
        self.axes = [Axis(start, 7), Axis(self.curvature, 5, "inverse")]
        self.by_x0 = False
        if optimum is not None and sees_optimum:
            # Weights that all start at one value have optima that follow from their errors.
            self.by_x0 = bool(np.ptp(optimum + start) < np.ptp(optimum))
            self.axes.append(Axis(optimum + start if self.by_x0 else optimum, 4))
        varies = [np.ptp(axis.values) > 0 for axis in self.axes]
        self.axes = [
            Axis(axis.values, 1 if not wide else 9 if sum(varies) == 1 else axis.order, axis.kind)
            for axis, wide in zip(self.axes, varies, strict=True)
        ]

    def weights(self, members: Integers | slice) -> Floats:
        return self.unit_weights[None, members]

    def nodes(self, points: Floats) -> dict[str, Floats]:
        start, curvature, *third = points[:, :, None]
        arrays = {"curvature": curvature, "start": start}
        if third:
            arrays["optimum"] = third[0] - start if self.by_x0 else third[0]
        elif self.farthest_optimum:  # it still decides how much torch rounds
            arrays["optimum"] = np.array(self.farthest_optimum)
        return arrays
