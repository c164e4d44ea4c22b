"""What every predictor can do."""

from abc import ABC, abstractmethod

import numpy as np

from fastequiv.checks import Integers
from fastequiv.counts import FOREVER, LAST_STEP
from fastequiv.endpoints import Endpoint
from fastequiv.engine import Batch, answer
from fastequiv.optimizers import Optimizer
from fastequiv.predictors.questions import Questions


class Predictor(ABC):
    """A way to predict one optimizer's steps from another's. A subclass needs a `name` and
    `predict`; `register` then offers it to every entry point.

    Attributes:
        name: What `method=`, `methods=` and `--method` call it, and its column in a sweep.
        in_arrays: Whether a batch costs it little Python for each question, so that a sweep may
            begin with large ones.
    """

    name: str
    in_arrays = False

    def refusal(self, reference: Optimizer, optimizer: Optimizer) -> str | None:
        """Whether it applies. A sweep asks once for cells that differ only in plain numbers.

        Args:
            reference: The optimizer to predict from.
            optimizer: The optimizer to predict for.

        Returns:
            None if it does, else why not, in words that follow its name: "needs ...".
        """
        return None

    def is_default(self, reference: Optimizer, optimizer: Optimizer) -> bool:
        """Whether it is used where it applies, if no predictor is named.

        Args:
            reference: The optimizer to predict from.
            optimizer: The optimizer to predict for.

        Returns:
            False, unless a subclass says otherwise.
        """
        return False

    def lack(self, questions: Questions) -> str | None:
        """Whether a caller of `predict_steps` has given all that it needs.

        Args:
            questions: What was given.

        Returns:
            None if so, else what is missing, in words that follow its name: "needs ...".
        """
        return None

    @abstractmethod
    def predict(self, questions: Questions) -> Integers:
        """Predicts for a batch. A single call is a batch of one.

        Args:
            questions: At least one, to which it applies.

        Returns:
            A count for each, as `fastequiv.counts.column` writes them: `ABSENT` for no prediction,
            and `FOREVER` for "never".
        """


class SolvingPredictor(Predictor):
    """Infers a problem from the reference's run, and solves that for the other optimizer."""

    def refusal(self, reference: Optimizer, optimizer: Optimizer) -> str | None:
        if reference.linear and optimizer.linear:
            return None
        culprit = optimizer if reference.linear else reference
        return f"needs SGD at a constant rate, with or without momentum, got {culprit}"

    def lack(self, questions: Questions) -> str | None:
        if questions.t0[0] == 0:
            return f"needs t0 to be an integer in [1, {LAST_STEP:,}], got 0"
        if questions.q is None and questions.losses is None:
            return "needs q, the fraction of the loss reached at t0"
        return None


def solved(batch: Batch, endpoint: Endpoint) -> Integers:
    """The endpoints as predictions: "never" where a floor or divergence rules one out."""
    outcomes = answer(batch)
    is_never = (outcomes[endpoint] < 0) & (outcomes["floor"] > batch.q)
    return np.where(is_never, FOREVER, outcomes[endpoint])
