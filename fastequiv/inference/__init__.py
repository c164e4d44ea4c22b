"""Predictions that first infer a problem from the reference's run, and then solve it."""

from fastequiv.inference.curvature import by_curvature, curvature_applies
from fastequiv.inference.fit import Fit, fit_loss_curve, fitted_problem
from fastequiv.inference.forecast import Forecast

__all__ = [
    "Fit",
    "Forecast",
    "by_curvature",
    "curvature_applies",
    "fit_loss_curve",
    "fitted_problem",
]
