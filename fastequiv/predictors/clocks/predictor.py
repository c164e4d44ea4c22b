"""The `steady` and `startup` predictors."""

import numpy as np

from fastequiv import counts, threads
from fastequiv.checks import Integers
from fastequiv.counts import Steps
from fastequiv.optimizers import Optimizer
from fastequiv.predictors.clocks.convert import Converter
from fastequiv.predictors.protocol import Predictor
from fastequiv.predictors.questions import Questions


class ClockPredictor(Predictor):
    """Matches the two optimizers' full clocks, or if `steady`, their long-run slopes."""

    in_arrays = True

    def __init__(self, name: str, steady: bool) -> None:
        self.name, self.steady = name, steady

    def is_default(self, reference: Optimizer, optimizer: Optimizer) -> bool:
        return True

    def predict(self, questions: Questions) -> Integers:
        if len(questions) == 1:
            return self._one_by_one(questions)
        from fastequiv.predictors.clocks.arrays import UNDECIDED, convert_in_arrays

        steps = convert_in_arrays(questions, self.steady)
        if (rest := np.flatnonzero(steps == UNDECIDED)).size:
            steps[rest] = counts.storable(self._one_by_one(questions[rest]))
        return steps

    def _one_by_one(self, questions: Questions) -> Integers:
        found: list[Steps | None] = [None] * len(questions)
        t0, columns = questions.t0.tolist(), questions.setting_columns
        for places, problem in questions.by_problem():
            converter = questions.memo.get(Converter)
            if converter is None or converter.problem is not problem:
                converter = Converter(problem, questions.grad, questions.grad_norm)
                questions.memo[Converter] = converter
            known: dict[tuple[float, ...], Steps | None] = {}
            for place in places:
                key = (t0[place], *[column[place] for column in columns])
                if key not in known:
                    threads.poll()
                    pair = questions.reference.at(place), questions.optimizer.at(place)
                    known[key] = converter.convert(t0[place], *pair, self.steady)
                found[place] = known[key]
        return counts.column(found)
