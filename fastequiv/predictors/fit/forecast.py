"""The answer to how many steps another run needs."""

from dataclasses import dataclass
from typing import Any

from fastequiv.counts import NEVER, Steps
from fastequiv.display import Table, Tabular, count
from fastequiv.endpoints import Endpoint
from fastequiv.optimizers import Optimizer


@dataclass(frozen=True, repr=False)
class Forecast(Tabular):
    """A step count with its range, or the `refusal` that says why there is none.

    Attributes:
        reference: The optimizer that wrote the first log.
        optimizer: The optimizer that was predicted for.
        endpoint: What the counts count to: "sustained" or "first".
        q: The goal, as a fraction of the first logged loss. Both are measured above the floor.
        target: The same goal as a logged loss.
        residual: The root mean square of the fit's relative errors.
        t0: The reference's steps to the goal, on the fitted curve.
        steps: The other optimizer's steps, or `NEVER`. All four counts are None after a refusal.
        low: The fewest steps to expect. The range covers the logs' noise, what they leave open,
            and the model's own error.
        high: The most; `NEVER` if the logs set no upper limit.
        refusal: Why there is no prediction, and the run that would settle it; or None.
        notes: What else bears on the prediction, a sentence each.
        batch_size: The batch size that was predicted for, or None if the logs have none.
        quadratic_range: The narrower range that holds if the loss is an exact quadratic. It is
            None unless SGD's count comes from the directions in a log of SGD.
    """

    reference: Optimizer
    optimizer: Optimizer
    endpoint: Endpoint
    q: float
    target: float
    residual: float
    t0: Steps | None = None
    steps: Steps | None = None
    low: Steps | None = None
    high: Steps | None = None
    refusal: str | None = None
    notes: tuple[str, ...] = ()
    batch_size: float | None = None
    quadratic_range: tuple[Steps, Steps] | None = None

    @property
    def span(self) -> str:
        """The range in words; empty after a refusal."""
        return "" if self.steps is None else _in_words(self.low, self.high)

    def to_dict(self) -> dict[str, Any]:
        """The result as a dict.

        Returns:
            Every field by name, with the optimizers as text.
        """
        return {**vars(self), "reference": repr(self.reference), "optimizer": repr(self.optimizer)}

    def table(self) -> Table:
        rows = [("reference (t0)", count(self.t0), ""), ("predicted", count(self.steps), self.span)]
        batch = "" if self.batch_size is None else f" at batch size {self.batch_size:,g}"
        title = (
            f"{self.optimizer}{batch} against {self.reference}, "
            f"to a loss of {self.target:.4g}, q = {self.q:.4g} ({self.endpoint})"
        )
        judgement = f"Residual {self.residual:.2%}."
        if self.refusal:
            judgement = f"No prediction: {self.refusal}."
        elif self.quadratic_range and self.quadratic_range != (self.low, self.high):
            judgement += f" On an exact quadratic the range is {_in_words(*self.quadratic_range)}."
        return Table(title, ("", "steps", "range"), rows, [judgement, *self.notes])


def _in_words(low: Steps | None, high: Steps | None) -> str:
    if low == NEVER:
        return "never"
    return count(low) + (" or more" if high == NEVER else f" to {count(high)}")
