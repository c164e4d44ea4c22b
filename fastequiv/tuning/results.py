"""What `tune` returns."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import ROUND_DOWN, Context
from typing import Any

import pandas as pd

from fastequiv.display import DIGITS, Table, Tabular, count, number, rounded, rounded_apart
from fastequiv.endpoints import Endpoint, Status
from fastequiv.optimizers import Optimizer


@dataclass(frozen=True, repr=False)
class Tuned(Tabular):
    """The best settings found for one optimizer. Its table rounds them, and its fields do not.

    Attributes:
        optimizer: The optimizer at those settings; None if no setting reaches the target.
        steps: Its steps to the endpoint, or None.
        settings: The best value of each setting that was tuned.
        endpoint: "sustained" or "first".
        trials: The sweep's row for each setting tried, with the horizon that it was run to.
        horizon: The `max_steps` that gives `steps`; None if it holds for all time.
        interval: With sampled noise, a 95% interval for `steps`. Both are from a seed that took no
            part in the search.
    """

    optimizer: Optimizer | None
    steps: int | None
    settings: dict[str, float]
    endpoint: Endpoint
    trials: pd.DataFrame
    horizon: int | None = None
    interval: tuple[int | None, int | None] | None = None

    @property
    def reason(self) -> str | None:
        """Why no setting reaches the target, or None if one does."""
        if self.steps is not None:
            return None
        trials, statuses = self.trials, self.trials["status"]
        if trials[self.endpoint].notna().any():
            return "The settings that get there are sensitive to rounding, noise or the horizon."
        if (statuses == Status.DIVERGED).all():
            return "Every setting tried diverges."
        horizon = trials.loc[statuses == Status.NOT_REACHED, "horizon"].max()
        if pd.isna(horizon):
            return "At every setting tried, the loss ends up above the target or diverges."
        goal = "stays at" if self.endpoint == "sustained" else "reaches"
        return f"No setting tried {goal} the target by step {int(horizon):,}."

    def to_dict(self) -> dict[str, Any]:
        """The result as a dict.

        Returns:
            Every field but `trials`, by name, and `reason`.
        """
        fields = {name: value for name, value in vars(self).items() if name != "trials"}
        return fields | {"reason": self.reason}

    def table(self) -> Table:
        shown = "none reaches the target"
        if self.optimizer:
            shown = rounded(self.optimizer.replace(lr=_rounded_down(self.settings["lr"])))
        notes = [self.reason] if self.reason else []
        if self.interval:
            notes.append(f"95% interval {_span(self.interval)}, confirmed on a fresh seed.")
        if self.horizon is not None and self.endpoint == "sustained":
            notes.append(f"The loss stays down through step {self.horizon:,}.")
        title = f"The best of {len(self.trials):,} settings"
        header = "optimizer", f"steps ({self.endpoint})"
        return Table(title, header, [(shown, count(self.steps))], notes)


@dataclass(frozen=True, repr=False)
class Ranking(Tabular):
    """Several optimizers, each at its best. `ranking[label]` is `ranking.tuned[label]`.

    Attributes:
        tuned: Each optimizer's result by its label, in the order given.
        endpoint: "sustained" or "first", for all of them.
    """

    tuned: dict[str, Tuned]
    endpoint: Endpoint

    def __getitem__(self, label: str) -> Tuned:
        return self.tuned[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self.tuned)

    def __len__(self) -> int:
        return len(self.tuned)

    @property
    def order(self) -> list[str]:
        """The labels, from the fewest steps to the most; last, those that do not get there."""
        return sorted(self, key=lambda label: self[label].steps or math.inf)

    @property
    def winner(self) -> str | None:
        """The label with the fewest steps, or of a tie the first; None if none gets there."""
        leader = self.order[0]
        return None if self[leader].steps is None else leader

    def _ratio(self, one: Tuned) -> float | None:
        fewest = self[self.order[0]].steps
        return one.steps / fewest if one.steps and fewest else None

    def frame(self) -> pd.DataFrame:
        """The result for pandas.

        Returns:
            A row for each label, in `order`, with `steps`, their `ratio` to the fewest, and a
            column for each setting that was tuned.
        """
        ranked = [self[label] for label in self.order]
        rows = [{"steps": one.steps, "ratio": self._ratio(one), **one.settings} for one in ranked]
        index = pd.Index(self.order, name="optimizer")
        return pd.DataFrame(rows, index).astype({"steps": "Int64", "ratio": float})

    def to_dict(self) -> dict[str, Any]:
        """The result as a dict.

        Returns:
            `winner`, and under `tuned` a list in the order given. Each entry is an optimizer's own
            dict, with its `label` and the `ratio` of its steps to the fewest.
        """
        rows = [
            {"label": label, **one.to_dict(), "ratio": self._ratio(one)}
            for label, one in self.tuned.items()
        ]
        return {"winner": self.winner, "tuned": rows}

    def table(self) -> Table:
        rows, notes = [], []
        for label, shown in zip(self.order, rounded_apart(self.order), strict=True):
            one = self[label]
            rows.append({"optimizer": shown, **self._cells(one)})
            if one.reason:
                notes.append(f"{shown}: {one.reason}")
        settings = sorted({name for one in self.tuned.values() for name in one.settings})
        names = ["optimizer", "steps", "95% interval", "ratio", "lr", "momentum", *settings]
        names.append("stays down")
        header = [name for name in dict.fromkeys(names) if any(name in row for row in rows)]
        cells = [[row.get(name, "-") for name in header] for row in rows]
        return Table(f"Each optimizer at its best ({self.endpoint})", header, cells, notes)

    def _cells(self, one: Tuned) -> dict[str, str]:
        cells = {"steps": count(one.steps)}
        if one.steps is None:
            return cells
        settings = one.settings | {"lr": _rounded_down(one.settings["lr"])}
        cells |= {name: number(value) for name, value in settings.items()}
        cells["ratio"] = f"{self._ratio(one):,.2f}"
        if one.interval:
            cells["95% interval"] = _span(one.interval)
        if self.endpoint == "sustained":
            cells["stays down"] = "for ever" if one.horizon is None else f"to {one.horizon:,}"
        return cells


def _span(interval: tuple[int | None, int | None]) -> str:
    return " to ".join(map(count, interval))


def _rounded_down(rate: float) -> float:
    """The best rate can lie just under the edge of stability, which rounding up would pass."""
    return float(Context(DIGITS, ROUND_DOWN).create_decimal(f"{rate:.12g}"))
