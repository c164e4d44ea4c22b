"""A training log: losses, the updates that each one covers, and the learning rate."""

from dataclasses import dataclass

import numpy as np

from fastequiv.checks import Floats, Integers

_SINGLE_PRECISION = 1e-6


@dataclass(frozen=True, eq=False)
class LoggedRates:
    """Every learning rate in a log, including those logged between its losses.

    Attributes:
        column: The name that they were logged under.
        steps: The updates done when each was logged, rising.
        values: The rates. The first is NaN if the log only tells of reductions.
    """

    column: str
    steps: Integers
    values: Floats

    @property
    def changes(self) -> bool:
        """Whether the rate is anything but constant."""
        return not np.ptp(self.values) <= _SINGLE_PRECISION * self.values.max()


@dataclass(frozen=True, eq=False, repr=False)
class LossLog:
    """What `read_loss_log` found. The arrays have one entry for each loss.

    Attributes:
        steps: The updates done before each loss, rising. For a mean, the middle of its window.
        losses: The losses, all finite.
        first_steps: Where each window begins. A loss is the mean of the losses after
            `first_steps`, ..., `last_steps` updates. Windows do not overlap.
        last_steps: Where each window ends. For a loss that is no mean, both equal `steps`.
        rates: The learning rate when each loss was logged, interpolated if it was logged at other
            steps. NaN before a reduction from a rate that is unknown. None if the log has no rate.
        logged_rates: The rates at their own steps, or None.
        column: The name that the losses were logged under.
        diverged_at: The step from which every loss is NaN or infinite, or None.
        notes: How the steps were read and what was left out, a sentence each.
    """

    steps: Integers
    losses: Floats
    first_steps: Integers
    last_steps: Integers
    rates: Floats | None
    logged_rates: LoggedRates | None
    column: str
    diverged_at: int | None
    notes: tuple[str, ...]

    @property
    def extent(self) -> str:
        """How many losses there are, and the steps that they cover."""
        return (
            f"{len(self.steps):,} losses in column {self.column!r}, "
            f"from step {self.first_steps[0]:,} to {self.last_steps[-1]:,}"
        )

    def __repr__(self) -> str:
        return " ".join((f"Read {self.extent}.", *self.notes))
