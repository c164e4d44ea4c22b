"""How many steps will this optimizer take, and can the usual conversion be trusted?

Attributes:
    NEVER: The predicted count for a goal that is never reached. It is `math.inf`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastequiv import families, schedules
from fastequiv.checks import InputError
from fastequiv.counts import NEVER
from fastequiv.endpoints import Endpoints, Status
from fastequiv.engine import get_instruction_set, set_instruction_set
from fastequiv.measure import loss_curve, loss_floor, steps_to, trajectory
from fastequiv.optimizers import SGD, Adagrad, Adam, AdamW, NAdam, Optimizer, RAdam, RMSprop
from fastequiv.problems import Quadratic
from fastequiv.progress import set_progress
from fastequiv.threads import get_threads, set_threads
from fastequiv.version import __version__ as __version__

if TYPE_CHECKING:
    from fastequiv import kernels, plots, sphere
    from fastequiv.comparison import Comparison, compare
    from fastequiv.loss_log import LossLog
    from fastequiv.optimizers.signs import Lion, SignDescent
    from fastequiv.optimizers.user_rule import rule
    from fastequiv.prediction import equivalent_time, predict_steps
    from fastequiv.predictors.fit.fit import Fit, fit_loss_curve, fit_runs
    from fastequiv.predictors.fit.forecast import Forecast
    from fastequiv.predictors.fit.ranking import RankedSchedule, ScheduleRanking
    from fastequiv.predictors.fit.runs import LoggedRun
    from fastequiv.readers.logs import read_loss_log
    from fastequiv.readers.spectra import read_spectrum
    from fastequiv.readers.torch_settings import from_torch
    from fastequiv.run_comparison import RunComparison, compare_runs
    from fastequiv.sweeps import find_flips, read_sweep, sweep
    from fastequiv.tuning import tune, tune_batch_sizes
    from fastequiv.verdicts import Verdict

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
    "LoggedRun",
    "LossLog",
    "NAdam",
    "Optimizer",
    "Quadratic",
    "RAdam",
    "RMSprop",
    "RankedSchedule",
    "RunComparison",
    "ScheduleRanking",
    "SignDescent",
    "Status",
    "Verdict",
    "compare",
    "compare_runs",
    "equivalent_time",
    "families",
    "find_flips",
    "fit_loss_curve",
    "fit_runs",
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

# Counting steps needs none of these, and some bring in Numba, pandas or Matplotlib.
_LAZY_MODULES = ("kernels", "plots", "predictors", "sphere")
_LAZY_NAMES = {
    "comparison": ("Comparison", "compare"),
    "loss_log": ("LossLog",),
    "optimizers.signs": ("Lion", "SignDescent"),
    "optimizers.user_rule": ("rule",),
    "prediction": ("equivalent_time", "predict_steps"),
    "predictors.fit.fit": ("Fit", "fit_loss_curve", "fit_runs"),
    "predictors.fit.forecast": ("Forecast",),
    "predictors.fit.ranking": ("RankedSchedule", "ScheduleRanking"),
    "predictors.fit.runs": ("LoggedRun",),
    "readers.logs": ("read_loss_log",),
    "readers.spectra": ("read_spectrum",),
    "readers.torch_settings": ("from_torch",),
    "run_comparison": ("RunComparison", "compare_runs"),
    "sweeps": ("find_flips", "read_sweep", "sweep"),
    "tuning": ("tune", "tune_batch_sizes"),
    "verdicts": ("Verdict",),
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return import_module(f"{__name__}.{name}")
    for module, names in _LAZY_NAMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
