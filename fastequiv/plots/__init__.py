"""Plots. Each function draws on the Matplotlib axes `ax`, or on new ones, and returns them."""

from fastequiv.plots.batch_sizes import steps_against_batch_size
from fastequiv.plots.curves import loss_against_steps, loss_against_time
from fastequiv.plots.fit import fitted_curve
from fastequiv.plots.maps import steps_map, validity_map
from fastequiv.plots.paths import paths
from fastequiv.plots.profiles import error_against, steps_against
from fastequiv.plots.runs import logged_losses, speed_up
from fastequiv.plots.sphere import layer_angles, recovery, schedule_angles, simulated_series

__all__ = [
    "error_against",
    "fitted_curve",
    "layer_angles",
    "logged_losses",
    "loss_against_steps",
    "loss_against_time",
    "paths",
    "recovery",
    "schedule_angles",
    "simulated_series",
    "speed_up",
    "steps_against",
    "steps_against_batch_size",
    "steps_map",
    "validity_map",
]
