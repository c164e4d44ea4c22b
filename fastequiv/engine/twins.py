"""How far rounding could move a stepped curve; csrc/stepping/rounding.h says what a twin is."""

import numpy as np

from fastequiv.checks import Floats
from fastequiv.engine.batch import Batch
from fastequiv.engine.native import Records, lib
from fastequiv.engine.runs import Run
from fastequiv.engine.stepping import ratios_of, rounds, start_run
from fastequiv.optimizers import SGD


class Twin:
    """Rests while it can tell nothing, and catches up if that ends."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.optimizer = batch, batch.optimizer
        self.problems = problems = batch.problems
        # Around an optimum other than 0, torch's rounding can set off a burst at any time.
        at_zero = problems.optimum is None or not problems.optimum.any()
        self.quiet = 1 / lib.fe_doubt_factor if at_zero else 0.0
        self.quiet_ratio, self.was_quiet = self.quiet * batch.thresholds.min(), False
        self.run: Run | None = None
        self.step = 0
        # SGD magnifies no error as long as its rate is stable.
        self.is_needed = not self.optimizer.linear_rule

    def gaps(self, step: int, factors: Floats | None, ratios: Floats, crossings: Records) -> Floats:
        """The twin's distance from the `ratios` that follow `step`."""
        if self.optimizer.linear:
            return _linear_gaps(step, ratios)
        self.is_needed = self.is_needed or self._is_unstable(factors)
        stays_quiet = self.was_quiet and ratios.max() < self.quiet_ratio
        self.was_quiet = ratios[-1] < self.quiet_ratio
        doubts_everything = crossings["spread"].min() * lib.fe_doubt_factor > 1
        if not self.is_needed or stays_quiet or doubts_everything:
            return np.zeros(len(ratios))
        self.run = self.run or start_run(self.batch, twin=True)
        schedule = self.optimizer.rate_schedule
        for _, missed, count in rounds(schedule, self.problems.size, step, False, self.step):
            self.run.advance(missed, count)
        self.step = step + len(ratios)
        return np.abs(ratios - ratios_of(self.run, self.problems, factors, len(ratios)))

    def _is_unstable(self, factors: Floats | None) -> bool:
        sgd = self.optimizer
        assert isinstance(sgd, SGD)
        rate = sgd.lr * (1.0 if factors is None else factors.max())
        return bool(rate * (self.problems.sharpest + sgd.weight_decay) >= sgd.edge)


def _linear_gaps(step: int, ratios: Floats) -> Floats:
    """Rounding grows with the step count, and is relative to the swing, not to the loss."""
    error = 1e-14 * (step + len(ratios) + 1000) * np.maximum(ratios, np.sqrt(ratios))
    return error / lib.fe_doubt_factor  # type: ignore[no-any-return]
