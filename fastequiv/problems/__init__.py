"""What optimizers are run on."""

from fastequiv.problems.quadratic import Quadratic

__all__ = ["Quadratic"]
