"""Runs that need Numba: users' rules, noise, and moving averages of the weights."""

from typing import Any, NamedTuple

import numpy as np

from fastequiv.checks import Floats
from fastequiv.engine.jit import loops, moments
from fastequiv.engine.jit.rule_kernels import kernels_for
from fastequiv.engine.plan import Plan
from fastequiv.engine.runs import Parts, Run, start_state
from fastequiv.engine.stack import Stack
from fastequiv.optimizers import SGD, Optimizer
from fastequiv.rules import RuleOptimizer


class Columns(NamedTuple):
    """A problem's arrays, with a single value for one that is absent. They are all of one Numba
    type, so that a kernel compiles once; `loops.entry` reads them."""

    curvature: Floats
    optimum: Floats
    multiplicity: Floats
    noise: Floats


def _columns(stack: Stack) -> Columns:
    given = stack.curvature, stack.optimum, stack.multiplicity, stack.noise
    arrays = [
        np.array([absent]) if array is None else array[0]
        for array, absent in zip(given, (0.0, 0.0, 1.0, 0.0), strict=True)
    ]
    for array in arrays:
        array.flags.writeable = False
    return Columns(*arrays)


def _state(optimizer: Optimizer, x: Floats) -> tuple[Any, ...]:
    """Settings, clock, x and slots. A rule's settings are a tuple, which stays in registers."""
    if not isinstance(optimizer, RuleOptimizer):
        return tuple(start_state(optimizer, x))
    return optimizer.values, np.zeros(3), x, np.zeros((optimizer.definition.slots, len(x)))


def _or_ones(factors: Floats | None, steps: int) -> Floats:
    return np.ones(steps) if factors is None else factors


class RuleRun:
    def __init__(self, stack: Stack, optimizer: RuleOptimizer, start: Floats) -> None:
        self.kernel = kernels_for(optimizer.definition).advance
        self.problem, self.state = _columns(stack), _state(optimizer, start)
        self.parts = Parts(stack.size)

    def advance(self, factors: Floats | None, steps: int) -> Floats:
        rates = _or_ones(factors, steps)
        losses = self.parts.total_loss(
            lambda begin, end, out: self.kernel(self.problem, self.state, begin, end, rates, out),
            steps,
        )
        self.state[1][0] += steps
        return losses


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
    def __init__(self, stack: Stack, optimizer: Optimizer, plan: Plan, start: Floats) -> None:
        self.kernel = loops.sample_built_in
        if isinstance(optimizer, RuleOptimizer):
            self.kernel = kernels_for(optimizer.definition).sample
        self.replicas = plan.replicas if plan.samples(optimizer) else 1
        start = start.repeat(self.replicas)
        averages = start.copy() if optimizer.ema else np.empty(0)
        self.problem, self.state = _columns(stack), _state(optimizer, start)
        self.extras = averages, optimizer.ema, plan.noise_scale, plan.seed
        self.parts = Parts(len(start))

    def advance(self, factors: Floats | None, steps: int) -> Floats:
        rates, clocks = _or_ones(factors, steps), []

        def advance_part(begin: int, end: int, losses: Floats) -> None:
            run = self.problem, self.state, self.extras
            clocks.append(self.kernel(*run, begin, end, rates, losses))

        losses = self.parts.total_loss(advance_part, steps, self.replicas)
        self.state[1][:] = clocks[0]
        return losses if self.replicas > 1 else losses[:, 0]


class MomentRun:
    def __init__(self, stack: Stack, sgd: SGD, plan: Plan, start_factor: float) -> None:
        self.problem, self.sgd, self.started = _columns(stack), sgd, False
        noise_scale = plan.noise_scale * start_factor
        self.settings = sgd.momentum, sgd.nesterov, sgd.weight_decay, sgd.ema, noise_scale
        self.state = np.zeros((len(moments.ROWS), stack.size))
        self.state[[moments.E, moments.A]] = stack.start[0] * start_factor
        self.parts = Parts(stack.size)

    def advance(self, factors: Floats | None, steps: int) -> Floats:
        gains = np.full(steps, 1 - self.sgd.dampening if self.sgd.momentum else 1.0)
        if not self.started:
            gains[0], self.started = 1.0, True
        run = self.problem, self.settings, self.state
        table = self.sgd.lr * _or_ones(factors, steps), gains
        return self.parts.total_loss(
            lambda begin, end, out: moments.advance_moments(*run, begin, end, table, out), steps
        )


def start_compiled_run(stack: Stack, optimizer: Optimizer, plan: Plan, start_factor: float) -> Run:
    if isinstance(optimizer, SGD):
        return MomentRun(stack, optimizer, plan, start_factor)
    start = stack.start[0] * start_factor
    if isinstance(optimizer, RuleOptimizer) and plan.batch_size is None and not optimizer.ema:
        return RuleRun(stack, optimizer, start)
    return SampledRun(stack, optimizer, plan, start)
