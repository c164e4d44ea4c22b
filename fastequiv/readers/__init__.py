"""Loss logs, spectra and optimizer settings, in the forms that other tools leave them."""

from fastequiv.readers.logs import LossLog, read_loss_log
from fastequiv.readers.spectra import read_spectrum
from fastequiv.readers.torch_settings import from_torch

__all__ = ["LossLog", "from_torch", "read_loss_log", "read_spectrum"]
