"""Fair comparisons: each optimizer at its best settings."""

from fastequiv.tuning.batch_sizes import BatchSizeStudy, tune_batch_sizes
from fastequiv.tuning.results import Ranking, Tuned
from fastequiv.tuning.tuner import tune

__all__ = ["BatchSizeStudy", "Ranking", "Tuned", "tune", "tune_batch_sizes"]
