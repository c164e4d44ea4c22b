"""What `steps_to` returns."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal

from fastequiv.display import Table, Tabular, count

Endpoint = Literal["first", "sustained"]
ENDPOINTS: tuple[Endpoint, ...] = ("first", "sustained")


class Status(StrEnum):
    """Why an endpoint is missing, if one is."""

    REACHED = "reached"
    NOT_JUDGED = "not_judged"
    NOT_REACHED = "not_reached"
    NEVER = "never"
    DIVERGED = "diverged"


@dataclass(frozen=True, repr=False)
class Endpoints(Tabular):
    """When the loss ratio comes down to `q`."""

    q: float
    first: int | None  # the least step at or below q
    sustained: int | None  # the least step from which it stays there, through the horizon
    status: Status
    horizon: int | None  # None if the answer holds for all time
    first_sensitive: bool  # the last bits of x0 could move this endpoint
    sustained_sensitive: bool
    floor: float | None  # where the ratio ends up, when that rules out `sustained`
    # With sampled noise, a 95% interval for each endpoint; None at an end that was not reached.
    first_interval: tuple[int | None, int | None] | None = None
    sustained_interval: tuple[int | None, int | None] | None = None
    still_crossing: bool = False  # why `sustained` is sensitive: another horizon would move it
    floor_is_lower_bound: bool = False  # some sampled coordinates were still on their way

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
        """Why no verdict can rest on this endpoint, if it is sensitive."""
        if endpoint == "sustained" and self.still_crossing:
            return "still crossing q at the horizon"
        return "sensitive to rounding" if getattr(self, f"{endpoint}_sensitive") else None

    def to_dict(self) -> dict[str, Any]:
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
