"""One joint run, or its replicas under noise, for the callers that read every step's loss."""

import numpy as np

from fastequiv.checks import Floats
from fastequiv.engine.batch import Batch
from fastequiv.engine.joint.walkers import Walkers
from fastequiv.engine.native import doubles
from fastequiv.optimizers.user_rule import RuleOptimizer


class JointRun:
    def __init__(self, run: Batch) -> None:
        self.optimizer, self.dense = run.optimizer, run.problems.dense
        self.replicas = run.options.replicas if run.options.samples(run.optimizer) else 1
        self.walkers = Walkers(run, np.zeros(self.replicas, np.int64))
        self.walkers.records["initial_loss"] = 1.0  # so that its ratios are losses
        self.slots_seen: Floats | float = 0.0

    def advance(self, factors: Floats | None, steps: int) -> Floats:
        losses, done = np.empty((steps, self.replicas)), 0
        while done < steps:
            rest = None if factors is None else factors[done:]
            done += self.walkers.advance(rest, steps - done, ratios=doubles(losses[done:]))
        np.maximum(losses, 0.0, out=losses)  # rounding in a dense product can leave less
        return losses if self.replicas > 1 else losses[:, 0]

    def errors(self) -> Floats:
        """Along the eigenvectors, where the problem's weights apply."""
        errors = self.walkers.errors()
        if self.dense is not None:
            errors = self.dense.to_eigenbasis(errors)
        return errors.T if self.replicas > 1 else errors[0]

    def is_ageless(self) -> bool:
        """Whether the update will be the same at any later step."""
        if not isinstance(self.optimizer, RuleOptimizer):
            return True
        from fastequiv.engine.jit.runs import is_ageless

        slots = self.walkers.arrays["slots"].swapaxes(0, 1).copy()
        before, self.slots_seen = self.slots_seen, slots
        return is_ageless(self.optimizer, slots - before, self.walkers.step)
