"""A batch's answers, in columns, read off the crossings that a kernel leaves."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastequiv.checks import Integers
from fastequiv.counts import ABSENT, FOREVER, finite
from fastequiv.endpoints import ENDPOINTS, OBTAINED_BY, Endpoints, ObtainedBy, Status
from fastequiv.engine.batch import Batch
from fastequiv.engine.native import Records

STATUSES = tuple(Status)
_FLAGS = ("first_sensitive", "sustained_sensitive", "still_crossing", "floor_is_lower_bound")
_COLUMNS = np.dtype(
    [
        *((name, np.int64) for name in ("first", "sustained", "through")),
        ("floor", np.float64),
        ("status", np.int8),
        ("method", np.int8),
        *((name, np.bool_) for name in _FLAGS),
    ]
)


@dataclass
class Outcomes:
    """`outcomes[name]` is the column for a field of `Endpoints`. A missing count is ABSENT, and
    "status" and "method" index STATUSES and OBTAINED_BY. "through" is the last step judged."""

    columns: Records
    intervals: Integers | None = None  # with sampled noise: by question, endpoint, and low or high

    @classmethod
    def empty(cls, count: int) -> "Outcomes":
        return cls(np.empty(count, _COLUMNS))

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.columns[name]

    def put(self, places: Integers | list[int], part: "Outcomes") -> None:
        self.columns[places] = part.columns
        if part.intervals is not None:
            if self.intervals is None:
                self.intervals = np.full((len(self.columns), len(ENDPOINTS), 2), ABSENT)
            self.intervals[places] = part.intervals

    def taken(self, places: Integers) -> "Outcomes":
        intervals = None if self.intervals is None else self.intervals[places]
        return Outcomes(self.columns.take(places), intervals)

    def has_status(self, status: Status) -> NDArray[np.bool_]:
        return self["status"] == STATUSES.index(status)  # type: ignore[no-any-return]

    def interval(self, endpoint: str) -> Integers:
        """A row of two ends for each question, ABSENT unless noise was sampled."""
        if self.intervals is None:
            return np.full((len(self.columns), 2), ABSENT)
        return self.intervals[:, ENDPOINTS.index(endpoint)]

    def row(self, index: int, batch: Batch) -> Endpoints:
        first, sustained, through, floor, status, method, *flags = self.columns[index].item()
        status, horizon = STATUSES[status], batch.options.max_steps
        if status is Status.NOT_REACHED and through != FOREVER:
            horizon = through
        extras: dict[str, Any] = dict(zip(_FLAGS, flags, strict=True))
        if self.intervals is not None:
            for endpoint in ENDPOINTS if batch.judges_sustained else ENDPOINTS[:1]:
                extras[f"{endpoint}_interval"] = tuple(map(finite, self.interval(endpoint)[index]))
        return Endpoints(
            q=float(batch.q[index]),
            first=finite(first),
            sustained=finite(sustained),
            status=status,
            horizon=horizon,
            floor=floor if status is Status.NEVER else None,
            method=OBTAINED_BY[method],
            **extras,
        )


def judged(crossings: Records, batch: Batch, method: ObtainedBy) -> Outcomes:
    first, last_above, through = crossings["first"], crossings["last_above"], crossings["through"]
    horizon, floor = batch.horizon, crossings["floor"]
    crossed = first >= 0
    covered = through >= horizon if batch.judges_sustained else np.zeros_like(crossed)
    is_settled = through == FOREVER
    stays = covered & crossed & (last_above < horizon)
    never = (floor > batch.thresholds) & (crossed | is_settled)
    found = np.zeros(len(crossings), _COLUMNS)
    found["first"], found["through"], found["floor"] = first, through, floor
    found["sustained"] = np.where(stays, last_above + 1, ABSENT)
    found["method"] = OBTAINED_BY.index(method)
    status = found["status"]
    status[:] = STATUSES.index(Status.NOT_REACHED)
    status[never] = STATUSES.index(Status.NEVER)
    status[floor == np.inf] = STATUSES.index(Status.DIVERGED)
    status[crossed & ~covered] = STATUSES.index(Status.NOT_JUDGED)
    status[stays] = STATUSES.index(Status.REACHED)
    doubted = crossings["first_doubt"]
    found["first_sensitive"] = (doubted >= 0) & (~crossed | (doubted <= first))
    found["sustained_sensitive"] = covered & (crossings["last_doubt"] >= last_above)
    if np.count_nonzero(may_return := stays & ~is_settled):
        # A last stay below q must be well beyond those from which the run came back.
        is_brief = (horizon - last_above) / 2 <= crossings["longest_dip"]
        found["still_crossing"] = may_return & is_brief
        found["sustained_sensitive"] |= found["still_crossing"]
    return Outcomes(found)
