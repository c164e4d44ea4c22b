"""Fair comparisons: each optimizer at its best settings."""

from fastequiv.tuning.batch_sizes import BatchSizeStudy, tune_batch_sizes
from fastequiv.tuning.tuner import Tuned, tune

__all__ = ["BatchSizeStudy", "Tuned", "tune", "tune_batch_sizes"]
