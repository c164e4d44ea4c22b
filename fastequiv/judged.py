"""What every comparison has: predictions beside an observed count, and which one to trust."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from fastequiv.counts import Steps, encoded
from fastequiv.display import Table, Tabular, count, percent
from fastequiv.verdicts import VERDICTS, Bounds, Verdict

Errors = dict[str, float | None]
Verdicts = dict[str, Verdict | None]


class Judged(Tabular):
    """The part that `Comparison` and `RunComparison` share."""

    predicted: dict[str, Steps | None]
    error: Errors
    verdict: Verdicts

    @property
    @abstractmethod
    def t0(self) -> int | None:
        """The reference's steps to the endpoint."""

    @property
    @abstractmethod
    def observed(self) -> int | None:
        """The other optimizer's steps to the endpoint."""

    @property
    def nearest(self) -> str | None:
        """The predictor with the least error, or of a tie the first; None if none was judged, or
        all say "never"."""
        errors = {name: e for name, e in self.error.items() if e is not None and e < math.inf}
        return min(errors, key=errors.__getitem__, default=None)

    @property
    def trust(self) -> str | None:
        """The predictor to use on problems like this one: the nearest if it holds, else None."""
        nearest = self.nearest
        return nearest if nearest and self.verdict[nearest] is Verdict.HOLDS else None

    @property
    def advice(self) -> str:
        """Which prediction to trust here, or that none can be, in a sentence."""
        if not any(self.verdict.values()):
            return "No prediction can be judged here."
        if (nearest := self.nearest) is None:
            return 'Trust none here: the prediction is "never", and the run gets there.'
        if not self.trust:
            side = "many" if self._is_over(nearest) else "few"
            miss = f"{percent(self.error[nearest])} too {side} steps"
            return f"Trust none here: the nearest, {nearest}, predicts {miss}."
        others = [n for n, v in self.verdict.items() if v is Verdict.HOLDS and n != nearest]
        also = f"; so {'do' if others[1:] else 'does'} {' and '.join(others)}" if others else ""
        return f"Trust {nearest} here: it is the nearest, and it holds{also}."

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The result as a dict.

        Returns:
            Its counts, errors and verdicts by name.
        """

    def _is_over(self, name: str) -> bool:
        return (self.predicted[name] or 0) > (self.observed or 0)

    def _judgement(self) -> dict[str, Any]:
        names = ("t0", "observed", "predicted", "error", "verdict", "nearest", "trust", "advice")
        return {name: getattr(self, name) for name in names}

    def _table(self, title: str, notes: list[str]) -> Table:
        rows = [
            ("reference (t0)", count(self.t0), "", ""),
            ("observed", count(self.observed), "", ""),
        ]
        for name, steps in self.predicted.items():
            error, verdict = percent(self.error[name]), self.verdict[name] or "-"
            rows.append((f"predicted, {name}", count(steps), error, verdict))
        return Table(title, ("", "steps", "error", "verdict"), rows, notes)


def judged(
    predicted: dict[str, Steps | None], observed: Steps | None, bounds: Bounds, trusted: bool = True
) -> tuple[Errors, Verdicts]:
    """Each prediction's error and verdict; None where a count is missing, or not `trusted`."""
    counts = np.array([encoded(steps) for steps in predicted.values()], np.int64)
    errors, codes = bounds.judge(counts, np.array([encoded(observed)]), trusted)
    rows = list(zip(predicted, errors.tolist(), codes.tolist(), strict=True))
    return (
        {name: None if code < 0 else error for name, error, code in rows},
        {name: None if code < 0 else VERDICTS[code] for name, _, code in rows},
    )
