"""Runs that need Numba: users' rules, noise, and moving averages of the weights."""

from typing import Any, NamedTuple

import numpy as np

from fastequiv.checks import Floats
from fastequiv.engine.jit import loops, moments
from fastequiv.engine.jit.rule_kernels import kernels_for
from fastequiv.engine.native import lib
from fastequiv.engine.options import RunOptions
from fastequiv.engine.problem_batch import ProblemBatch
from fastequiv.engine.runs import LossRun, Parts
from fastequiv.engine.state import start_state
from fastequiv.optimizers import SGD, Optimizer
from fastequiv.optimizers.user_rule import RuleOptimizer


class Columns(NamedTuple):
    """A problem's arrays, with a single value for one that is absent. They are all of one Numba
    type, so that a kernel compiles once; `loops.entry` reads them."""

    curvature: Floats
    optimum: Floats
    multiplicity: Floats
    noise: Floats


def _columns(problems: ProblemBatch) -> Columns:
    given = problems.curvature, problems.optimum, problems.multiplicity, problems.noise
    arrays = [
        np.array([absent]) if array is None else array.ravel()
        for array, absent in zip(given, (0.0, 0.0, 1.0, 0.0), strict=True)
    ]
    for array in arrays:
        array.flags.writeable = False
    return Columns(*arrays)


def _state(optimizer: Optimizer, x: Floats) -> tuple[Any, ...]:
    """Settings, clock, x and slots. A rule's settings are a tuple, which stays in registers."""
    if not isinstance(optimizer, RuleOptimizer):
        return tuple(start_state(optimizer, x))
    return optimizer.values, np.zeros(1), x, np.zeros((optimizer.definition.slots, len(x)))


def _or_ones(factors: Floats | None, steps: int, twin: bool = False) -> Floats:
    rates = np.ones(steps) if factors is None else factors
    return rates * lib.fe_twin_factor if twin else rates


class RuleRun:
    def __init__(
        self, problems: ProblemBatch, optimizer: RuleOptimizer, twin: bool, extremes: Floats
    ) -> None:
        self.extremes = extremes
        self.kernel, self.twin = kernels_for(optimizer.definition).advance, twin
        self.problem, self.state = _columns(problems), _state(optimizer, problems.start[0].copy())
        self.parts = Parts(problems.size)

    def advance(self, factors: Floats | None, steps: int) -> Floats:
        run = self.problem, self.state, (self.twin, self.extremes)
        rates = _or_ones(factors, steps, self.twin)
        losses = self.parts.total_loss(
            lambda begin, end, out: self.kernel(*run, begin, end, rates, out), steps
        )
        self.state[1][0] += steps
        return losses

    def errors(self) -> Floats:
        return self.state[2]  # type: ignore[no-any-return]


class RuleDrift:
    def __init__(self, optimizer: Optimizer, gradient: Floats) -> None:
        assert isinstance(optimizer, RuleOptimizer)
        self.kernel = kernels_for(optimizer.definition).drift
        self.gradient, self.state = gradient.copy(), _state(optimizer, np.zeros(len(gradient)))

    def advance(self, factors: Floats | None, steps: int) -> Floats:
        trace = np.empty((steps, len(self.gradient)))
        self.kernel(self.state, self.gradient, _or_ones(factors, steps), trace)
        return trace


class SampledRun:
    def __init__(
        self,
        problems: ProblemBatch,
        optimizer: Optimizer,
        options: RunOptions,
        twin: bool,
        extremes: Floats,
    ) -> None:
        self.optimizer, self.twin = optimizer, twin
        self.kernel = loops.sample_built_in
        if isinstance(optimizer, RuleOptimizer):
            self.kernel = kernels_for(optimizer.definition).sample
        self.replicas = options.replicas if options.samples(optimizer) else 1
        # The replicas share one problem, or each has its own.
        start = problems.start.T.repeat(self.replicas // len(problems))
        averages = start.copy() if optimizer.ema else np.empty(0)
        self.problem, self.state = _columns(problems), _state(optimizer, start)
        self.extras = averages, optimizer.ema, options.noise_scale, options.seed, twin, extremes
        self.slots_seen: Floats | float = 0.0
        self.parts = Parts(len(start))

    def advance(self, factors: Floats | None, steps: int) -> Floats:
        rates, clocks = _or_ones(factors, steps, self.twin), []

        def advance_part(begin: int, end: int, losses: Floats) -> None:
            run = self.problem, self.state, self.extras
            clocks.append(self.kernel(*run, begin, end, rates, losses))

        losses = self.parts.total_loss(advance_part, steps, self.replicas)
        self.state[1][:] = clocks[0]
        return losses if self.replicas > 1 else losses[:, 0]

    def errors(self) -> Floats:
        measured: Floats = self.extras[0] if self.optimizer.ema else self.state[2]
        return measured.reshape(-1, self.replicas) if self.replicas > 1 else measured

    def is_ageless(self) -> bool:
        """Whether the update will be the same at any later step."""
        if not isinstance(self.optimizer, RuleOptimizer):
            return True
        before, self.slots_seen = self.slots_seen, self.state[3].copy()
        return is_ageless(self.optimizer, self.slots_seen - before, self.state[1][0])


def is_ageless(optimizer: RuleOptimizer, slot_changes: Floats, now: float) -> bool:
    """A user's rule may use the step number, or keep a sum that only grows from look to look."""
    if any(change.min() >= 0 < change.max() for change in slot_changes):
        return False
    if optimizer.takes_vectors:
        return not optimizer.counts_steps
    traces = []
    for step in (now, 1e15):
        drift = RuleDrift(optimizer, np.geomspace(1e-3, 1e3, 7))
        drift.state[1][0] = step
        traces.append(drift.advance(None, 64))
    return np.allclose(traces[0], traces[1], rtol=0.01, atol=0)


class MomentRun:
    def __init__(self, problems: ProblemBatch, sgd: SGD, options: RunOptions, twin: bool) -> None:
        self.problems, self.problem, self.sgd = problems, _columns(problems), sgd
        self.twin, self.started = twin, False
        self.settings = (
            sgd.momentum,
            sgd.nesterov,
            sgd.weight_decay,
            sgd.ema,
            options.noise_scale,
            twin,
        )
        self.state = np.zeros((len(moments.ROWS), problems.size))
        self.state[[moments.E, moments.A]] = problems.start[0]
        self.parts = Parts(problems.size)

    def advance(self, factors: Floats | None, steps: int) -> Floats:
        gains = np.full(steps, self.sgd.gain)
        if not self.started:
            gains[0], self.started = 1.0, True
        run = self.problem, self.settings, self.state
        table = self.sgd.lr * _or_ones(factors, steps, self.twin), gains
        return self.parts.total_loss(
            lambda begin, end, out: moments.advance_moments(*run, begin, end, table, out), steps
        )

    def errors(self) -> Floats:
        _, _, mean, d_e, d_v, d_a, _, a_on_e, a_on_v = self.state
        return np.sqrt(mean**2 + a_on_e**2 * d_e + a_on_v**2 * d_v + d_a)

    def remainder(self) -> ProblemBatch:
        """The problem as it now stands. The covariance so far becomes two more directions for each
        coordinate, which decay like the mean."""
        problems, state = self.problems, self.state
        spread, nothing = np.sqrt(state[moments.D_E]), np.zeros(problems.size)

        def on_the_mean(values: Floats | None) -> Floats | None:
            return None if values is None else np.r_[values[0], nothing, nothing][None]

        buffers = state[moments.V], spread * state[moments.V_ON_E], np.sqrt(state[moments.D_V])
        return ProblemBatch(
            np.tile(problems.curvature, 3),
            np.r_[state[moments.E], spread, nothing][None],
            problems.initial_loss,
            on_the_mean(problems.optimum),
            None if problems.multiplicity is None else np.tile(problems.multiplicity, 3),
            on_the_mean(problems.noise),
            np.concatenate(buffers)[None],
        )


def start_compiled_run(
    problems: ProblemBatch,
    optimizer: Optimizer,
    options: RunOptions,
    twin: bool,
    extremes: Floats | None,
) -> LossRun:
    if optimizer.linear_rule:
        assert isinstance(optimizer, SGD)
        return MomentRun(problems, optimizer, options, twin)
    extremes = np.empty((0, 0)) if extremes is None else extremes
    if isinstance(optimizer, RuleOptimizer) and options.batch_size is None and not optimizer.ema:
        return RuleRun(problems, optimizer, twin, extremes)
    return SampledRun(problems, optimizer, options, twin, extremes)
