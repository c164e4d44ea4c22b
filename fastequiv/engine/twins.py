"""How far rounding could move a stepped curve. In csrc/stepping, rounding.h says what a twin is,
and resting.h says when it can tell nothing."""

from functools import cached_property

import numpy as np

from fastequiv.checks import Floats
from fastequiv.engine.batch import Batch
from fastequiv.engine.native import Records, doubles, ffi, lib, records
from fastequiv.engine.runs import BuiltInRun, Run
from fastequiv.engine.stepping import ratios_of, skim_to, start_run
from fastequiv.optimizers import SGD


class Twin:
    """Rests while it can tell nothing, and catches up if that ends. Given the `original` run before
    its first step, it also rests while that is calm."""

    def __init__(self, batch: Batch, original: Run | None = None) -> None:
        self.batch, self.optimizer = batch, batch.optimizer
        self.problems = problems = batch.problems
        # Around an optimum other than 0, torch's rounding can set off a burst at any time.
        at_zero = problems.optimum is None or not problems.optimum.any()
        self.quiet = 1 / lib.fe_doubt_factor if at_zero else 0.0
        self.last_ratio = 1.0
        self.run: Run | None = None
        self.step = 0
        # SGD magnifies no error as long as its rate is stable.
        self.is_needed = not self.optimizer.linear_rule
        self.original = original if isinstance(original, BuiltInRun) else None
        if self.original:
            self.original.is_calm = self.is_needed

    def gaps(self, step: int, factors: Floats | None, ratios: Floats, crossings: Records) -> Floats:
        """The twin's distance from the `ratios` that follow `step`."""
        if self.optimizer.linear:
            return _linear_gaps(step, ratios)
        self.is_needed = self.is_needed or self._is_unstable(factors)
        rests = not self.is_needed or self._can_rest(step, ratios, crossings)
        self.last_ratio = ratios[-1]
        if rests:
            return np.zeros(len(ratios))
        if self.original:
            self.original.is_calm = False
        self.run = self.run or start_run(self.batch, twin=True)
        skim_to(self.run, self.batch, self.step, step)
        self.step = step + len(ratios)
        return np.abs(ratios - ratios_of(self.run, self.problems, factors, len(ratios)))

    def _can_rest(self, step: int, ratios: Floats, crossings: Records) -> bool:
        is_calm = self.original is not None and self.original.is_calm
        fields = {
            "ratios": doubles(ratios),
            "steps": len(ratios),
            "last_step": step + len(ratios),
            "ratio_before": self.last_ratio,
            "is_calm": is_calm,
            "rounding_scale": self._rounding_scale if is_calm else 0.0,
        }
        stretch, thresholds = ffi.new("fe_stretch *", fields), doubles(self.batch.thresholds)
        seen = records("fe_crossings", crossings)
        return bool(lib.fe_twin_rests(stretch, self.quiet, thresholds, seen, len(crossings)))

    @cached_property
    def _rounding_scale(self) -> float:
        return float(lib.fe_rounding_scale(self.problems.pointer, 0))

    def _is_unstable(self, factors: Floats | None) -> bool:
        sgd = self.optimizer
        assert isinstance(sgd, SGD)
        rate = sgd.lr * (1.0 if factors is None else factors.max())
        return bool(rate * (self.problems.sharpest + sgd.weight_decay) >= sgd.edge)


def _linear_gaps(step: int, ratios: Floats) -> Floats:
    """Rounding grows with the step count, and is relative to the swing, not to the loss."""
    error = 1e-14 * (step + len(ratios) + 1000) * np.maximum(ratios, np.sqrt(ratios))
    return error / lib.fe_doubt_factor  # type: ignore[no-any-return]
