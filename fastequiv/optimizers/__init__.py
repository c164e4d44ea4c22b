"""The optimizers. Built-in ones have the names, arguments, defaults and rules of torch.optim."""

from fastequiv.optimizers.adagrad import Adagrad
from fastequiv.optimizers.adam import Adam, AdamW
from fastequiv.optimizers.base import RATE, Optimizer, check_optimizer
from fastequiv.optimizers.columns import OptimizerColumns
from fastequiv.optimizers.nadam import NAdam
from fastequiv.optimizers.radam import RAdam
from fastequiv.optimizers.rmsprop import RMSprop
from fastequiv.optimizers.sgd import SGD

BUILT_IN: dict[str, type[Optimizer]] = {
    kind.__name__: kind for kind in (SGD, Adam, AdamW, RMSprop, Adagrad, NAdam, RAdam)
}

__all__ = [
    "BUILT_IN",
    "RATE",
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "NAdam",
    "Optimizer",
    "OptimizerColumns",
    "RAdam",
    "RMSprop",
    "check_optimizer",
]
