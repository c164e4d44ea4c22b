"""The loss that clocks predict on a dense problem: that at `exp(−diag(U)·H)·(x0 − optimum)`.

Where H is diagonal or U uniform, this is `Σ share·exp(−2·curvature·U)`. Otherwise it has that form
in the eigenvalues of `H^½·diag(U)·H^½`, for which Lanczos' method gives a Gauss quadrature.
"""

import numpy as np

from fastequiv import threads
from fastequiv.checks import Floats
from fastequiv.predictors.clocks.loss import PredictedLoss
from fastequiv.predictors.clocks.reaching import Undecided
from fastequiv.problems import Dense, Quadratic

_FEWEST_NODES = 16
_MOST_VALUES = 1 << 26  # of all the Lanczos vectors
_TOLERANCE = 1e-10
_ROUGHLY = 0.01  # of the distance from a target
_LONGEST = 1e100  # a time


class DenseLoss:
    def __init__(self, problem: Quadratic, dense: Dense) -> None:
        self.dense, self.roots = dense, np.sqrt(problem.curvature)
        self.start = np.copysign(np.sqrt(problem.shares), problem.start)
        self._recent: list[_Quadratures] = []

    def progress(self, time: Floats, target: float | None) -> float:
        """Minus the logarithm of the loss ratio, for a U in each coordinate. In a search for a
        `target`, it is accurate only near that."""
        time = np.nan_to_num(time).clip(-_LONGEST, _LONGEST)
        if not (scale := float(np.abs(time).max())):
            return 0.0
        return self._quadratures(time / scale).progress(scale, target)

    def _quadratures(self, shape: Floats) -> "_Quadratures":
        """Many clocks keep their shape, and a conversion has two."""
        for known in self._recent:
            if (np.abs(shape - known.shape) <= 2e-15 * np.abs(shape)).all():
                return known
        self._recent = [_Quadratures(self, shape), *self._recent[:1]]
        return self._recent[0]


class _Quadratures:
    """For the multiples of one U, with twice as many nodes each."""

    def __init__(self, loss: DenseLoss, shape: Floats) -> None:
        self.dense, self.roots, self.shape = loss.dense, loss.roots, shape
        self.basis = loss.start[None] / np.linalg.norm(loss.start)
        self.diagonal: list[float] = []
        self.beside: list[float] = []
        self.rules: list[PredictedLoss] = []
        self.is_exact = False

    def progress(self, scale: float, target: float | None) -> float:
        level, before = 0, np.nan
        while True:
            if level == len(self.rules):
                self._add_rule(_FEWEST_NODES << level)
            now = float(self.rules[level].progress(np.array([scale])))
            level += 1
            is_last = self.is_exact and level == len(self.rules)
            slack = 0.0 if target is None else _ROUGHLY * abs(now - target)
            if is_last or abs(now - before) <= max(slack, _TOLERANCE * abs(now)):
                return now
            before = now

    def _add_rule(self, nodes: int) -> None:
        size = len(self.roots)
        nodes = min(nodes, size)
        if nodes * size > _MOST_VALUES:
            raise Undecided("the clock's predicted loss is too rough on so large a problem")
        self.basis = np.pad(self.basis, ((0, nodes + 1 - len(self.basis)), (0, 0)))
        while len(self.diagonal) < nodes and not self.is_exact:
            self._take_step()
        matrix = np.diag(self.diagonal) + np.diag(self.beside[:-1], -1)
        values, vectors = np.linalg.eigh(matrix)
        self.rules.append(PredictedLoss.of(values, vectors[0] ** 2))

    def _take_step(self) -> None:
        threads.poll()
        earlier = self.basis[: len(self.diagonal) + 1]
        moved = self.shape * self.dense.from_eigenbasis(self.roots * earlier[-1])
        vector = self.roots * self.dense.to_eigenbasis(moved)
        self.diagonal.append(float(vector @ earlier[-1]))
        before = np.linalg.norm(vector)
        for _ in range(2):
            vector -= earlier @ vector @ earlier
        self.beside.append(float(np.linalg.norm(vector)))
        self.is_exact = len(earlier) == len(vector) or bool(self.beside[-1] <= 1e-15 * before)
        if not self.is_exact:
            self.basis[len(earlier)] = vector / self.beside[-1]
