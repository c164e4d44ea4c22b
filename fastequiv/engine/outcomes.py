"""Reads endpoints and a status off the crossings that a kernel leaves."""

import numpy as np

from fastequiv.endpoints import Status
from fastequiv.counts import FOREVER
from fastequiv.engine.native import Records

STATUSES = tuple(Status)

# A step count that is missing is -1, and `status` indexes STATUSES.
OUTCOME = np.dtype(
    [
        *((name, np.int64) for name in ("first", "sustained", "through")),
        ("floor", np.float64),
        ("status", np.int8),
        ("first_sensitive", np.bool_),
        ("sustained_sensitive", np.bool_),
        ("still_crossing", np.bool_),
        ("floor_is_lower_bound", np.bool_),
    ]
)


def judged(crossings: Records, questions: Records, horizon: int, sustained: bool) -> Records:
    first, last_above, through = crossings["first"], crossings["last_above"], crossings["through"]
    crossed = first >= 0
    covered = (through >= horizon) & sustained
    stays = covered & crossed & (last_above < horizon)
    never = (crossings["floor"] > questions["threshold"]) & (crossed | (through == FOREVER))
    outcomes = np.zeros(len(crossings), OUTCOME)
    outcomes["first"], outcomes["through"], outcomes["floor"] = first, through, crossings["floor"]
    outcomes["sustained"] = np.where(stays, last_above, -2) + 1
    status = outcomes["status"]
    status[:] = STATUSES.index(Status.NOT_REACHED)
    status[never] = STATUSES.index(Status.NEVER)
    status[crossings["floor"] == np.inf] = STATUSES.index(Status.DIVERGED)
    status[crossed & ~covered] = STATUSES.index(Status.NOT_JUDGED)
    status[stays] = STATUSES.index(Status.REACHED)
    doubted = crossings["first_doubt"]
    outcomes["first_sensitive"] = (doubted >= 0) & (~crossed | (doubted <= first))
    # A last stay below q must be well beyond those from which the run came back.
    is_brief = (horizon - last_above) / 2 <= crossings["longest_dip"]
    outcomes["still_crossing"] = stays & (through != FOREVER) & is_brief
    in_doubt = covered & (crossings["last_doubt"] >= last_above)
    outcomes["sustained_sensitive"] = in_doubt | outcomes["still_crossing"]
    return outcomes
