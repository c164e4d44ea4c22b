"""Many optimizers that differ only in plain numbers."""

from collections.abc import Mapping
from types import SimpleNamespace

from fastequiv.checks import Floats, Integers
from fastequiv.optimizers.base import Optimizer
from fastequiv.optimizers.clock_forms import Numbers


class OptimizerColumns:
    """An optimizer for each question of a batch.

    Attributes:
        like: What they share: the kind of optimizer, its schedule, its `ema`, its preconditioner,
            and every setting that is not in `settings`.
        settings: A value for each question, by the name of a setting.
    """

    def __init__(self, like: Optimizer, settings: Mapping[str, Floats] | None = None) -> None:
        self.like, self.settings = like, settings or {}

    def __getitem__(self, chosen: Integers) -> "OptimizerColumns":
        settings = {name: values[chosen] for name, values in self.settings.items()}
        return OptimizerColumns(self.like, settings)

    @property
    def numbers(self) -> Numbers:
        """Every setting as an attribute: an array where they differ, else one number."""
        if not self.settings:
            return self.like
        return SimpleNamespace(**{**self.like.settings, **self.settings})

    def at(self, index: int) -> Optimizer:
        """One question's optimizer.

        Args:
            index: The question's place in the batch.

        Returns:
            The optimizer, with that question's settings.
        """
        if not self.settings:
            return self.like
        shared = self.like.settings
        own = {name: type(shared[name])(values[index]) for name, values in self.settings.items()}
        return self.like.replace(**own)
