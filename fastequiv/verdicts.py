"""Whether a prediction held."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from fastequiv import checks
from fastequiv.checks import NON_NEGATIVE, Floats, InputError, Integers
from fastequiv.counts import FOREVER


class Verdict(StrEnum):
    HOLDS = "holds"
    BETWEEN = "between"
    FAILS = "fails"

    @property
    def words(self) -> str:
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

    def verdicts(self, errors: Floats) -> NDArray[np.int8]:
        """Indices into VERDICTS, and -1 where the error is NaN."""
        codes = (errors > self.holds).astype(np.int8) + (errors >= self.fails)
        return np.where(np.isnan(errors), np.int8(-1), codes)


def relative_errors(predicted: Integers, observed: Integers) -> Floats:
    """NaN where either count is missing (-1), and infinite for "never" (FOREVER)."""
    errors = np.abs(predicted - np.maximum(observed, 1)) / np.maximum(observed, 1)
    errors[predicted == FOREVER] = np.inf
    errors[(predicted < 0) | (observed < 0)] = np.nan
    return errors
