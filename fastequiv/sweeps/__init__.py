"""Sweeps: many questions at once, as a table."""

from fastequiv.sweeps.flips import find_flips
from fastequiv.sweeps.folder import read_sweep
from fastequiv.sweeps.run import sweep

__all__ = ["find_flips", "read_sweep", "sweep"]
