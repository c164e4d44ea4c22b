"""Plots. Each function draws on the Matplotlib axes `ax`, or on new ones, and returns them."""

from fastequiv.plots.curves import loss_against_steps, loss_against_time
from fastequiv.plots.fit import fitted_curve
from fastequiv.plots.sphere import layer_angles, recovery, schedule_angles, simulated_series

__all__ = [
    "fitted_curve",
    "layer_angles",
    "loss_against_steps",
    "loss_against_time",
    "recovery",
    "schedule_angles",
    "simulated_series",
]
