"""The `fit` predictor: the quadratic that fits the reference's loss curve up to t0."""

import numpy as np

from fastequiv import counts
from fastequiv.checks import Floats, InputError, Integers
from fastequiv.counts import ABSENT, Steps
from fastequiv.engine import Batch, RunOptions, problem_batch_for
from fastequiv.grouping import alike
from fastequiv.measure import loss_curve
from fastequiv.optimizers import Optimizer
from fastequiv.predictors.protocol import SolvingPredictor, solved
from fastequiv.predictors.questions import Questions
from fastequiv.problems import Quadratic


class FitPredictor(SolvingPredictor):
    """The fitting itself is loaded on first use, since a small question does not need it."""

    name = "fit"

    def lack(self, questions: Questions) -> str | None:
        if (questions.losses is None) == (questions.problems is None):
            return "needs either the reference's losses or a problem"
        return super().lack(questions)

    def predict(self, questions: Questions) -> Integers:
        if questions.losses is not None:
            every = range(len(questions))
            return counts.column([_from_losses(questions, at, questions.losses) for at in every])
        assert questions.problems is not None
        steps = np.full(len(questions), ABSENT)
        # One fit for each run of the reference serves all the optimizers compared with it.
        runs = [questions.t0, *questions.reference.settings.values()]
        runs += [] if questions.batch_sizes is None else [questions.batch_sizes]
        for places, problem in questions.problems.each():
            chosen = np.asarray(places)
            for same in alike([column[chosen] for column in runs], len(chosen)):
                steps[chosen[same]] = _from_problem(questions[chosen[same]], problem)
        return steps


def _from_problem(questions: Questions, problem: Quadratic) -> Integers | int:
    """For questions about one run of the reference."""
    batch_size = None if questions.batch_sizes is None else float(questions.batch_sizes[0])
    fitted = fitted_problem(problem, questions.reference.at(0), int(questions.t0[0]), batch_size)
    if fitted is None:
        return ABSENT
    assert questions.q is not None
    like, settings = questions.optimizer.like, questions.optimizer.settings
    options = RunOptions(sustained=questions.endpoint == "sustained")
    batch = Batch(problem_batch_for(fitted, like), like, options, questions.q, None, settings)
    return solved(batch, questions.endpoint)


def fitted_problem(
    problem: Quadratic, reference: Optimizer, t0: int, batch_size: float | None
) -> Quadratic | None:
    """The problem fitted to the reference's loss curve up to t0, or None if no quadratic fits. It
    is only asked about the loss that the reference reached there."""
    from fastequiv.predictors.fit.resolved.bins import landmarks, transient
    from fastequiv.predictors.fit.resolved.directions import resolved
    from fastequiv.predictors.fit.runs import LoggedRun

    try:
        steps = landmarks(t0, transient(reference.settings["momentum"]))
        losses = loss_curve(problem, reference, steps, batch_size=batch_size)
        found = resolved(LoggedRun(losses, reference, steps), 0.0, fits_floor=False)
        return None if found.misfit or reference.preconditioning else found.problem.known_down_to(0)
    except InputError:
        return None


def _from_losses(questions: Questions, index: int, losses: Floats) -> Steps | None:
    from fastequiv.predictors.fit.fit import fit_loss_curve

    t0, q = int(questions.t0[index]), None if questions.q is None else float(questions.q[index])
    if len(losses) <= t0:
        raise InputError(f"losses must cover steps 0 to t0 = {t0:,}, got {len(losses):,} values")
    fit = fit_loss_curve(losses[: t0 + 1], questions.reference.at(index))
    forecast = fit.predict(questions.optimizer.at(index), q, endpoint=questions.endpoint)
    if forecast.refusal:
        raise InputError(forecast.refusal)
    return forecast.steps
