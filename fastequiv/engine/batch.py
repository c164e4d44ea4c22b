"""Questions that differ only in their problem and in plain numbers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fastequiv.checks import Floats, Integers
from fastequiv.engine.native import QUESTION, SETTING_NAMES, Records, settings_of
from fastequiv.engine.options import RunOptions
from fastequiv.engine.problem_batch import ProblemBatch, problem_batch_for
from fastequiv.grouping import alike
from fastequiv.optimizers import Optimizer, OptimizerColumns
from fastequiv.problems import Quadratic


@dataclass(frozen=True)
class Batch:
    """Each question asks when one optimizer brings one problem down to one q.

    Attributes:
        problems: The problems as the optimizer sees them, after any preconditioner.
        optimizer: What the questions share: the kind of optimizer, its schedule, its `ema`, and
            every setting that is not in `settings`.
        options: How to answer.
        q: Each question's fraction of the initial loss.
        rows: Each question's problem; None if there is only one.
        settings: A value for each question, by the name of a setting.
        batch_sizes: One for each question, in place of the options' own.
    """

    problems: ProblemBatch
    optimizer: Optimizer
    options: RunOptions
    q: Floats
    rows: Integers | None = None
    settings: Mapping[str, Floats] = field(default_factory=dict)
    batch_sizes: Floats | None = None

    @classmethod
    def of(
        cls, problem: Quadratic, optimizer: Optimizer, options: RunOptions, q: Floats
    ) -> "Batch":
        """One run, watched at each q."""
        return cls(problem_batch_for(problem, optimizer), optimizer, options, q)

    def __len__(self) -> int:
        return len(self.q)

    def __getitem__(self, chosen: Integers | list[int]) -> "Batch":
        return replace(
            self,
            q=self.q[chosen],
            rows=None if self.rows is None else self.rows[chosen],
            settings={name: values[chosen] for name, values in self.settings.items()},
            batch_sizes=None if self.batch_sizes is None else self.batch_sizes[chosen],
        )

    @property
    def is_one_run(self) -> bool:
        return self.rows is None and not self.settings and self.batch_sizes is None

    @property
    def is_joint(self) -> bool:
        """Whether the coordinates must be stepped together."""
        return self.problems.dense is not None or not self.optimizer.coordinatewise

    @property
    def horizon(self) -> int:
        return self.options.horizon(self.optimizer, self.problems.step_cost)

    @property
    def judges_sustained(self) -> bool:
        return self.options.judges_sustained(self.optimizer)

    @cached_property
    def thresholds(self) -> Floats:
        """A hair above q, so that an exact tie counts as reached however it was rounded."""
        return np.minimum(np.minimum(self.q * (1 + 1e-13), (self.q + 1) / 2), 1 - 2.0**-53)

    @cached_property
    def questions(self) -> Records:
        """As the C kernels take them, for an optimizer that has a rule there."""
        questions = np.empty(len(self), QUESTION)
        questions["settings"] = settings_of(self.optimizer)
        for name, values in self.settings.items():
            if name in SETTING_NAMES:
                questions["settings"][name] = values
        questions["problem"] = 0 if self.rows is None else self.rows
        questions["threshold"] = self.thresholds
        sizes = self.batch_sizes
        questions["noise_scale"] = self.options.noise_scale if sizes is None else 1 / sizes
        return questions

    def runs(self) -> Iterator[tuple[Integers, "Batch"]]:
        """The questions that differ only in q: their places, and the one run that they watch."""
        if self.is_one_run:
            yield np.arange(len(self)), self
            return
        columns = [self.rows, self.batch_sizes, *self.settings.values()]
        for chosen in alike([column for column in columns if column is not None], len(self)):
            yield chosen, self._run_of(chosen)

    def optimizer_at(self, index: int) -> Optimizer:
        """One question's optimizer."""
        return OptimizerColumns(self.optimizer, self.settings).at(index)

    def _run_of(self, chosen: Integers) -> "Batch":
        first, options = chosen[0], self.options
        if self.batch_sizes is not None:
            options = replace(options, batch_size=self.batch_sizes[first])
        problems = self.problems if self.rows is None else self.problems.row(self.rows[first])
        return Batch(problems, self.optimizer_at(first), options, self.q[chosen])
