"""The angular clock of weights that feed a normalisation.

Such weights matter by their direction alone. Gradient steps grow their norm, weight decay shrinks
it, and where the two balance the angle turned in a step depends on the hyperparameters only.
Numba loads when a simulation starts, and torch when a model is attached.
"""

from fastequiv.sphere.laws import OutsideTheory
from fastequiv.sphere.models import NormalisedQuadratic, OwnGradient, RandomGradients
from fastequiv.sphere.networks.monitor import Monitor
from fastequiv.sphere.networks.rescaler import Rescaler
from fastequiv.sphere.schedule_check import ScheduleCheck, check_schedule
from fastequiv.sphere.simulation import Trace, simulate
from fastequiv.sphere.stages import per_epoch
from fastequiv.sphere.theory import (
    Equilibrium,
    LinearScaling,
    Rescaling,
    equilibrium,
    linear_scaling,
    match_angle,
    recovery_steps,
    rescaling,
)

__all__ = [
    "Equilibrium",
    "LinearScaling",
    "Monitor",
    "NormalisedQuadratic",
    "OutsideTheory",
    "OwnGradient",
    "RandomGradients",
    "Rescaler",
    "Rescaling",
    "ScheduleCheck",
    "Trace",
    "check_schedule",
    "equilibrium",
    "linear_scaling",
    "match_angle",
    "per_epoch",
    "recovery_steps",
    "rescaling",
    "simulate",
]
