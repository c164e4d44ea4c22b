"""Reads endpoints and a status off the marks that a kernel leaves."""

import numpy as np

from fastequiv.endpoints import Status
from fastequiv.engine.native import FOREVER, Records

STATUSES = tuple(Status)

# A step count that is missing is -1, and `status` indexes STATUSES.
OUTCOME = np.dtype(
    [
        *((name, np.int64) for name in ("first", "sustained", "through")),
        ("floor", np.float64),
        ("status", np.int8),
        *((name, np.bool_) for name in ("first_sensitive", "sustained_sensitive")),
    ]
)


def judged(marks: Records, questions: Records, horizon: int, sustained: bool) -> Records:
    first, last_above, through = marks["first"], marks["last_above"], marks["through"]
    crossed = first >= 0
    covered = (through >= horizon) & sustained
    stays = covered & crossed & (last_above < horizon)
    never = (marks["floor"] > questions["threshold"]) & (crossed | (through == FOREVER))
    outcomes = np.empty(len(marks), OUTCOME)
    outcomes["first"], outcomes["through"], outcomes["floor"] = first, through, marks["floor"]
    outcomes["sustained"] = np.where(stays, last_above, -2) + 1
    status = outcomes["status"]
    status[:] = STATUSES.index(Status.NOT_REACHED)
    status[never] = STATUSES.index(Status.NEVER)
    status[marks["floor"] == np.inf] = STATUSES.index(Status.DIVERGED)
    status[crossed & ~covered] = STATUSES.index(Status.NOT_JUDGED)
    status[stays] = STATUSES.index(Status.REACHED)
    doubted = marks["first_doubt"]
    outcomes["first_sensitive"] = (doubted >= 0) & (~crossed | (doubted <= first))
    outcomes["sustained_sensitive"] = covered & (marks["last_doubt"] >= last_above)
    return outcomes
