"""Ways to predict one optimizer's steps from another's. The layers above use the names here.

Attributes:
    PREDICTORS: Every registered predictor, by name.
"""

from fastequiv.predictors.protocol import Predictor
from fastequiv.predictors.questions import OneProblem, Problems, Questions
from fastequiv.predictors.registry import PREDICTORS, choose, predict, register

__all__ = [
    "PREDICTORS",
    "OneProblem",
    "Predictor",
    "Problems",
    "Questions",
    "choose",
    "predict",
    "register",
]
