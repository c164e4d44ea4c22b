"""Whether a prediction held."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from fastequiv import checks
from fastequiv.checks import NON_NEGATIVE, Floats, InputError, Integers
from fastequiv.counts import ABSENT, FOREVER
from fastequiv.endpoints import Endpoint
from fastequiv.engine import Outcomes

Flags = NDArray[np.bool_]


class Verdict(StrEnum):
    """Whether a prediction's error is small, large, or in between.

    Attributes:
        HOLDS: The relative error is at most `holds`, by default 5%.
        BETWEEN: It lies between the two bounds.
        FAILS: It is at least `fails`, by default 50%, or a finite count was predicted as "never".
    """

    HOLDS = "holds"
    BETWEEN = "between"
    FAILS = "fails"

    @property
    def words(self) -> str:
        """The verdict as it follows "the prediction" in a sentence."""
        return "is in between" if self is Verdict.BETWEEN else self.value


VERDICTS = tuple(Verdict)


@dataclass(frozen=True)
class Bounds:
    """A prediction holds at an error of at most `holds`, and fails at one of at least `fails`."""

    holds: float = 0.05
    fails: float = 0.5

    def __post_init__(self) -> None:
        for name in ("holds", "fails"):
            self.__dict__[name] = checks.number(name, getattr(self, name), NON_NEGATIVE)
        if self.holds >= self.fails:
            raise InputError(f"holds must be below fails, got {self.holds} and {self.fails}")

    def judge(
        self, predicted: Integers, observed: Integers, trusted: Flags | bool = True
    ) -> tuple[Floats, NDArray[np.int8]]:
        """Each prediction's relative error, and its verdict as an index into VERDICTS. They are NaN
        and -1 where a count is absent or not `trusted`. The error of "never" is infinite."""
        errors = np.abs(predicted - np.maximum(observed, 1)) / np.maximum(observed, 1)
        errors[predicted == FOREVER] = np.inf
        judged = (predicted != ABSENT) & (observed != ABSENT) & trusted
        errors[~judged] = np.nan
        codes = (errors > self.holds).astype(np.int8) + (errors >= self.fails)
        return errors, np.where(judged, codes, np.int8(-1))


def trusted(reference: Outcomes, optimizer: Outcomes, endpoint: Endpoint) -> Flags:
    """Where a verdict can rest on both runs' endpoints."""
    sensitive = f"{endpoint}_sensitive"
    return ~(reference[sensitive] | optimizer[sensitive])  # type: ignore[no-any-return]
