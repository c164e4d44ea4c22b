"""How many steps will this optimizer take, and can the usual conversion be trusted?

Attributes:
    NEVER: The predicted count for a goal that is never reached. It is `math.inf`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastequiv import families, schedules
from fastequiv.checks import InputError
from fastequiv.comparison import Comparison, compare
from fastequiv.counts import NEVER
from fastequiv.endpoints import Endpoints, Status
from fastequiv.engine import get_instruction_set, set_instruction_set
from fastequiv.measure import loss_curve, loss_floor, steps_to, trajectory
from fastequiv.optimizers import SGD, Adagrad, Adam, AdamW, NAdam, Optimizer, RAdam, RMSprop
from fastequiv.optimizers.signs import Lion, SignDescent
from fastequiv.optimizers.user_rule import rule
from fastequiv.prediction import equivalent_time, predict_steps
from fastequiv.problems import Quadratic
from fastequiv.progress import set_progress
from fastequiv.threads import get_threads, set_threads
from fastequiv.verdicts import Verdict
from fastequiv.version import __version__ as __version__

if TYPE_CHECKING:
    from fastequiv import kernels, plots, sphere
    from fastequiv.loss_log import LossLog
    from fastequiv.predictors.fit.fit import Fit, fit_loss_curve
    from fastequiv.predictors.fit.forecast import Forecast
    from fastequiv.readers.logs import read_loss_log
    from fastequiv.readers.spectra import read_spectrum
    from fastequiv.readers.torch_settings import from_torch
    from fastequiv.sweeps import find_flips, read_sweep, sweep
    from fastequiv.tuning import tune, tune_batch_sizes

__all__ = [
    "NEVER",
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "Comparison",
    "Endpoints",
    "Fit",
    "Forecast",
    "InputError",
    "Lion",
    "LossLog",
    "NAdam",
    "Optimizer",
    "Quadratic",
    "RAdam",
    "RMSprop",
    "SignDescent",
    "Status",
    "Verdict",
    "compare",
    "equivalent_time",
    "families",
    "find_flips",
    "fit_loss_curve",
    "from_torch",
    "get_instruction_set",
    "get_threads",
    "kernels",
    "loss_curve",
    "loss_floor",
    "plots",
    "predict_steps",
    "read_loss_log",
    "read_spectrum",
    "read_sweep",
    "rule",
    "schedules",
    "set_instruction_set",
    "set_progress",
    "set_threads",
    "sphere",
    "steps_to",
    "sweep",
    "trajectory",
    "tune",
    "tune_batch_sizes",
]

# A small question needs none of these, and some bring in Numba, pandas or Matplotlib.
_LAZY_MODULES = ("kernels", "plots", "sphere")
_LAZY_NAMES = {
    "Forecast": "predictors.fit.forecast",
    **dict.fromkeys(("Fit", "fit_loss_curve"), "predictors.fit.fit"),
    "LossLog": "loss_log",
    "from_torch": "readers.torch_settings",
    "read_loss_log": "readers.logs",
    "read_spectrum": "readers.spectra",
    **dict.fromkeys(("find_flips", "read_sweep", "sweep"), "sweeps"),
    **dict.fromkeys(("tune", "tune_batch_sizes"), "tuning"),
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _LAZY_NAMES:
        return getattr(import_module(f"{__name__}.{_LAZY_NAMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
