"""The predictors by name, and the one way in which every entry point chooses and asks them."""

from collections.abc import Sequence

import numpy as np

from fastequiv import checks
from fastequiv.checks import InputError, Integers
from fastequiv.counts import ABSENT
from fastequiv.optimizers import Optimizer
from fastequiv.predictors.clocks.predictor import ClockPredictor
from fastequiv.predictors.curvature import CurvaturePredictor
from fastequiv.predictors.fit.predictor import FitPredictor
from fastequiv.predictors.protocol import Predictor
from fastequiv.predictors.questions import Questions

PREDICTORS: dict[str, Predictor] = {}


def register(predictor: Predictor) -> None:
    """Offers a predictor to `predict_steps`, `compare`, `sweep` and the command line.

    Args:
        predictor: An instance of a subclass of `Predictor`.

    Raises:
        ValueError: If its name is taken, or is not one word.
    """
    checks.instance("predictor", predictor, Predictor, "an instance of a subclass of Predictor")
    name = getattr(predictor, "name", None)
    if not isinstance(name, str) or not name.isidentifier() or name in PREDICTORS:
        raise InputError(
            f"a predictor's name must be one word other than {', '.join(PREDICTORS)}, "
            f"got {checks.shown(name)}"
        )
    PREDICTORS[name] = predictor


register(ClockPredictor("steady", steady=True))
register(ClockPredictor("startup", steady=False))
register(CurvaturePredictor())
register(FitPredictor())


def choose(
    names: str | Sequence[str] | None, pairs: Sequence[Sequence[Optimizer]]
) -> list[Predictor]:
    """The predictors to use for some pairs of optimizers.

    Args:
        names: One name or several, or None for the defaults.
        pairs: Each is a reference and an optimizer.

    Returns:
        The predictors, each of which applies to at least one pair.

    Raises:
        ValueError: If a name is unknown, or its predictor applies to no pair.
    """
    if names is None:
        return [
            one
            for one in PREDICTORS.values()
            if any(one.refusal(*pair) is None and one.is_default(*pair) for pair in pairs)
        ]
    chosen = {}
    for name in names if isinstance(names, list | tuple) else [names]:
        predictor = chosen[name] = PREDICTORS[checks.choice("methods", name, PREDICTORS)]
        refusals = [predictor.refusal(*pair) for pair in pairs]
        if None not in refusals:
            raise InputError(f"method={name!r} {refusals[0]}")
    return list(chosen.values())


def predict(predictor: Predictor, questions: Questions) -> Integers:
    """Asks a predictor the questions that it can answer.

    Args:
        predictor: The predictor.
        questions: The batch.

    Returns:
        A count for each question: `fastequiv.counts.ABSENT` where the predictor does not apply or
        the reference has no `t0`, and `FOREVER` for "never".
    """
    applies = predictor.refusal(questions.reference.like, questions.optimizer.like) is None
    [known] = (questions.t0 != ABSENT).nonzero()
    if applies and len(known) == len(questions):
        return predictor.predict(questions)
    steps = np.full(len(questions), ABSENT)
    if applies and len(known):
        found = predictor.predict(questions[known])
        steps = steps.astype(found.dtype)
        steps[known] = found
    return steps
