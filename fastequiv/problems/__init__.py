"""What optimizers are run on."""

from fastequiv.problems.dense import Dense
from fastequiv.problems.quadratic import Quadratic

__all__ = ["Dense", "Quadratic"]
