"""When compression pays. Work is counted in coordinate-steps."""

from dataclasses import dataclass

from fastequiv.counts import FOREVER
from fastequiv.engine.options import RunOptions
from fastequiv.engine.stepping import frozen_from
from fastequiv.engine.tails import can_skip_tail
from fastequiv.optimizers import Optimizer

LEAST_SIZE = 8192
COORDINATES_PER_QUESTION = 2048  # with more questions, one full run serves them all for less
CHEAP_SCHEDULE = 10**9  # the work to its end, from where the search is faster than any stepping
SPARE = 0.12  # the part of a full run's work that may be spent in vain

# Besides stepping: to start some nodes, to look at them once, to sort a coordinate into a box, and
# to prepare a question.
OF_A_RUN, OF_A_LOOK, OF_A_MEMBER, OF_A_QUESTION = 3_000_000, 1_000_000, 200, 200_000_000


def applies(optimizer: Optimizer, options: RunOptions, size: int) -> bool:
    if options.method != "auto" or size < LEAST_SIZE or not optimizer.coordinatewise:
        return False
    schedule = optimizer.rate_schedule
    if can_skip_tail(optimizer, size) and schedule and schedule.end is not None:
        is_frozen = frozen_from(optimizer) != FOREVER
        return is_frozen or schedule.end * size > CHEAP_SCHEDULE
    return not options.samples(optimizer)


def least_steps(size: int) -> int:
    """A shorter run costs little more than cutting its problem into boxes."""
    return (12 * OF_A_MEMBER * size + OF_A_QUESTION) // size


@dataclass
class Budget:
    size: int
    full_steps: int  # how far a run of all coordinates would surely have to go
    spent: float = 0.0
    failures: int = 0

    def fails_too_often(self, step: int) -> bool:
        """Notes a stretch that had to be stepped in full. Merely looking at nodes costs a few
        times OF_A_LOOK, which adds up beside a small problem."""
        self.failures += 1
        steps = max(self.full_steps, step, 4 * least_steps(self.size))
        return 12 * OF_A_LOOK * self.failures > SPARE * self.size * steps

    def spend(self, work: float, step: int) -> bool:
        """Whether this is little beside stepping in full to `step`; if so, notes it."""
        spare = SPARE * self.size * max(self.full_steps, step)
        if work > self.size * step / 2 or self.spent + work + OF_A_RUN > spare:
            return False
        self.spent += work + OF_A_RUN
        return True
