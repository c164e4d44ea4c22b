"""One run's iterates at chosen steps."""

import numpy as np

from fastequiv import threads
from fastequiv.checks import Floats, Integers
from fastequiv.engine.batch import Batch
from fastequiv.engine.joint.walkers import Walkers
from fastequiv.engine.native import doubles, records
from fastequiv.engine.stepping import rounds
from fastequiv.optimizers import SGD

_STEPS_OF_A_JUMP = 2000  # what it costs, in steps of one coordinate
_PART = 1 << 12  # directions whose matrices are held at once


def jumps(run: Batch, count: int) -> bool:
    """Whether a run goes to this many steps without visiting the rest."""
    is_exact = run.optimizer.linear and run.options.batch_size is None
    return is_exact and run.horizon > _STEPS_OF_A_JUMP * (count + 1)


def errors_at(run: Batch, steps: Integers, measured: bool) -> Floats:
    """x less the optimum after each of the rising, positive `steps`, in the coordinates that the
    optimizer sees. If `measured`, that is the point at which the loss is measured."""
    if jumps(run, len(steps)):
        return _jumped(run, steps)
    walkers = Walkers(run, np.zeros(1, np.int64))
    errors, schedule = np.empty((len(steps), walkers.layout.size)), run.optimizer.rate_schedule
    for step, factors, length in rounds(schedule, 1, run.horizon, may_stop=False):
        while (done := walkers.step - step) < length:
            reached = int(steps.searchsorted(walkers.step, side="right"))
            walkers.advance(
                None if factors is None else factors[done:],
                length - done,
                trace_steps=records("int64_t", steps[reached:]),
                trace=doubles(errors[reached:]),
                trace_count=len(steps) - reached,
                traces_point=measured,
            )
    return errors


def _jumped(run: Batch, steps: Integers) -> Floats:
    """A step adds a matrix times each direction's error, buffer and optimum to those three. Keeping
    that matrix apart from the identity keeps the digits of a small step through the squarings."""
    sgd, problems = run.optimizer, run.problems
    assert isinstance(sgd, SGD)
    errors = np.empty((len(steps), problems.size))
    optimum = np.zeros(problems.size) if problems.optimum is None else problems.optimum[0]
    for at in range(0, problems.size, _PART):
        own = slice(at, at + _PART)
        curvature, start = problems.curvature[0, own], problems.start[0, own]
        state = np.stack([start, np.zeros_like(start), optimum[own]], axis=1)[..., None]
        state = state + _change(sgd, curvature, gain=1.0) @ state
        states, change = np.repeat(state[None], len(steps), 0), _change(sgd, curvature, sgd.gain)
        with np.errstate(over="ignore", invalid="ignore"):
            for bit in range(int(steps[-1]).bit_length()):
                for row in np.flatnonzero((steps - 1) >> bit & 1).tolist():
                    states[row] += change @ states[row]
                    threads.poll()
                change = 2 * change + change @ change
            errors[:, own] = states[..., 0, 0]
    return errors


def _change(sgd: SGD, curvature: Floats, gain: float) -> Floats:
    gradient = np.zeros((len(curvature), 3), np.longdouble)
    gradient[:, 0], gradient[:, 2] = curvature, sgd.weight_decay
    gradient[:, 0] += sgd.weight_decay
    buffer = gain * gradient + [0, sgd.momentum, 0]
    direction = gradient + sgd.momentum * buffer if sgd.nesterov else buffer
    return np.stack([-sgd.lr * direction, buffer - [0, 1, 0], 0 * buffer], axis=1)
