"""What `steps_to` returns."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, get_args

from fastequiv.display import Table, Tabular, count

Endpoint = Literal["first", "sustained"]
ENDPOINTS: tuple[Endpoint, ...] = ("first", "sustained")
ObtainedBy = Literal["skip", "step", "compress", "sample"]
OBTAINED_BY: tuple[ObtainedBy, ...] = get_args(ObtainedBy)


class Status(StrEnum):
    """Why an endpoint is missing, if one is.

    Attributes:
        REACHED: Both endpoints were found.
        NOT_JUDGED: The run stopped at its first crossing, so `sustained` is missing.
        NOT_REACHED: An endpoint was not reached within the horizon.
        NEVER: The loss ends up above `q`, so there is no `sustained`. It may dip below on the way.
        DIVERGED: The loss grows without bound, or turns NaN. It may dip below `q` first.
    """

    REACHED = "reached"
    NOT_JUDGED = "not_judged"
    NOT_REACHED = "not_reached"
    NEVER = "never"
    DIVERGED = "diverged"


@dataclass(frozen=True, repr=False)
class Endpoints(Tabular):
    """When the loss ratio comes down to `q`.

    Attributes:
        q: The fraction of the initial loss that was asked for.
        first: The least step at or below `q`, or None.
        sustained: The least step from which it stays there through the horizon, or None.
        status: Why an endpoint is missing, if one is.
        horizon: The last step judged; None if the answer holds for all time.
        first_sensitive: Whether rounding could move `first`.
        sustained_sensitive: Whether rounding or the horizon could move `sustained`.
        floor: Where the ratio ends up, when that rules out `sustained`.
        first_interval: With sampled noise, a 95% interval; None at an end that was not reached.
        sustained_interval: The same for `sustained`.
        still_crossing: Whether `sustained` is sensitive because another horizon would move it.
        floor_is_lower_bound: Whether some sampled coordinates were still on their way.
        method: How it was obtained: by skipping ahead ("skip"), by stepping every coordinate
            ("step") or a few that stand for all ("compress"), or from sampled noise ("sample").
    """

    q: float
    first: int | None
    sustained: int | None
    status: Status
    horizon: int | None
    first_sensitive: bool
    sustained_sensitive: bool
    floor: float | None
    first_interval: tuple[int | None, int | None] | None = None
    sustained_interval: tuple[int | None, int | None] | None = None
    still_crossing: bool = False
    floor_is_lower_bound: bool = False
    method: ObtainedBy = field(default="step", compare=False)

    @property
    def sensitive(self) -> bool:
        """Whether either endpoint is sensitive, to rounding or to the horizon."""
        return self.first_sensitive or self.sustained_sensitive

    @property
    def message(self) -> str:
        """The status in words, with the setting to change."""
        match self.status:
            case Status.REACHED if self.horizon is None:
                return "The loss stays at or below q for all time."
            case Status.REACHED if self.still_crossing:
                return f"Still crossing q at step {self.horizon:,}: raise max_steps, or lower lr."
            case Status.REACHED:
                return f"Judged through step {self.horizon:,}."
            case Status.NOT_JUDGED:
                return "Sustained was not judged: give max_steps, and leave sustained on."
            case Status.NOT_REACHED:
                return f"Not reached by step {count(self.horizon)}: raise max_steps, or change lr."
            case Status.NEVER if self.floor_is_lower_bound:
                return f"Never sustained: noise keeps the loss ratio at {self.floor:.3g} or more."
            case Status.NEVER if self.first_interval:
                return f"Never sustained: the loss ratio levels off at {self.floor:.3g}, above q."
            case Status.NEVER:
                return f"Never sustained: the loss ratio ends up at {self.floor:.6g}, above q."
            case Status.DIVERGED:
                return "The loss grows without bound, or turns NaN: try a lower lr."

    def doubt(self, endpoint: Endpoint) -> str | None:
        """Why no verdict can rest on this endpoint, if it is sensitive.

        Args:
            endpoint: "first" or "sustained".

        Returns:
            The reason in words, or None if it is not sensitive.
        """
        if endpoint == "sustained" and self.still_crossing:
            return "still crossing q at the horizon"
        return "sensitive to rounding" if getattr(self, f"{endpoint}_sensitive") else None

    def to_dict(self) -> dict[str, Any]:
        """The result as a dict.

        Returns:
            Every field by name, and `sensitive`.
        """
        return {**vars(self), "sensitive": self.sensitive}

    def table(self) -> Table:
        rows = []
        for name in ENDPOINTS:
            notes = [self.doubt(name)]
            low, high = getattr(self, f"{name}_interval") or (None, None)
            if low is not None:
                notes.append(f"95% interval {count(low)} to {count(high)}")
            rows.append((name, count(getattr(self, name)), "; ".join(filter(None, notes))))
        return Table(f"Steps to q = {self.q:g}", ("endpoint", "step", ""), rows, [self.message])
