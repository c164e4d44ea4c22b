"""What a predictor is asked."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from fastequiv.checks import Floats, Integers
from fastequiv.endpoints import Endpoint
from fastequiv.engine import ProblemBatch
from fastequiv.optimizers import OptimizerColumns
from fastequiv.problems import Quadratic


class Problems(Protocol):
    """Each question's problem, which is built only when a predictor asks for it."""

    def __getitem__(self, chosen: Integers) -> "Problems": ...

    def each(self) -> Iterable[tuple[Sequence[int], Quadratic]]:
        """The problems one by one.

        Returns:
            Every problem once, as a pair: the places of its questions, and the `Quadratic`.
        """

    def batches(self) -> Iterable[tuple[Integers, ProblemBatch, Integers]]:
        """The problems in arrays.

        Returns:
            Triples: the places of some questions, their problems, and each question's row in those.
            The problems' `curvature` and `start` have a row each, and `initial_loss` an entry.
        """


@dataclass
class OneProblem:
    """The `Problems` of questions that all have the same one.

    Args:
        problem: The quadratic.
        count: The number of questions.
    """

    problem: Quadratic
    count: int = 1

    def __getitem__(self, chosen: Integers) -> "OneProblem":
        return OneProblem(self.problem, len(chosen))

    def each(self) -> Iterable[tuple[Sequence[int], Quadratic]]:
        """As `Problems.each`.

        Returns:
            One pair, for all the questions.
        """
        return [(range(self.count), self.problem)]

    def batches(self) -> Iterable[tuple[Integers, ProblemBatch, Integers]]:
        """As `Problems.batches`.

        Returns:
            One triple, for all the questions.
        """
        places = np.arange(self.count)
        return [(places, ProblemBatch.of([self.problem]), np.zeros_like(places))]


@dataclass
class Questions:
    """Each asks how many steps `optimizer` needs for what `reference` did in `t0`.

    `compare` and `sweep` always give `q` and `problems`; `predict_steps` gives what its caller did.

    Attributes:
        t0: The reference's steps. Only `predict_steps` can ask about 0, in a batch of one.
        reference: The optimizers that took them.
        optimizer: The optimizers to predict for.
        endpoint: What `t0` and the answers count to.
        q: The fraction of the loss that the reference reached.
        problems: What it ran on.
        batch_sizes: The examples in its gradients, if they were noisy.
        grad: Instead of problems, one gradient size.
        grad_norm: With `grad`, the whole gradient's norm, if it is known.
        losses: Instead of problems, the reference's losses from step 0.
        memo: What one predictor leaves for the next.
    """

    t0: Integers
    reference: OptimizerColumns
    optimizer: OptimizerColumns
    endpoint: Endpoint
    q: Floats | None = None
    problems: Problems | None = None
    batch_sizes: Floats | None = None
    grad: float | None = None
    losses: Floats | None = None
    memo: dict[object, Any] = field(default_factory=dict)
    grad_norm: float | None = None

    def __len__(self) -> int:
        return len(self.t0)

    def __getitem__(self, chosen: Integers) -> "Questions":
        return replace(
            self,
            t0=self.t0[chosen],
            reference=self.reference[chosen],
            optimizer=self.optimizer[chosen],
            q=None if self.q is None else self.q[chosen],
            problems=None if self.problems is None else self.problems[chosen],
            batch_sizes=None if self.batch_sizes is None else self.batch_sizes[chosen],
        )

    @property
    def setting_columns(self) -> list[Floats]:
        """The settings in which either optimizer differs from question to question."""
        return [*self.reference.settings.values(), *self.optimizer.settings.values()]

    def by_problem(self) -> Iterable[tuple[Sequence[int], Quadratic | None]]:
        """The questions, grouped by their problem.

        Returns:
            Pairs: the places of some questions, and their `Quadratic`, or None if none was given.
        """
        return [(range(len(self)), None)] if self.problems is None else self.problems.each()
