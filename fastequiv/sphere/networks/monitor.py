"""Measures the angle that each scale-invariant layer turns, beside the angle predicted."""

import math
from array import array
from typing import TYPE_CHECKING, Any

import numpy as np

from fastequiv import checks
from fastequiv.checks import Floats, InputError
from fastequiv.display import Table, Tabular
from fastequiv.optimizers import Optimizer
from fastequiv.sphere.laws import law_of
from fastequiv.sphere.networks.invariance import Layer, when_found
from fastequiv.sphere.networks.settings import MOMENTUM_KEYS, optimizer_of
from fastequiv.sphere.networks.summary import FEWEST_SAMPLES, LayerSummary, summarise

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

COLUMNS = (
    *("step", "lr", "angle", "norm", "unit_gradient", "weight_cosine", "momentum_cosine"),
    *("predicted", "decay_rate"),
)


class Monitor(Tabular):
    """Attach it before training, and print it afterwards. It only reads.

    It samples one step in `every`; the default is a prime, so as not to keep hitting one place in
    the epoch. `example` is an input, or a tuple of them, on which to test for invariance; by
    default the first training batch serves.
    """

    def __init__(self, model: Any, optimizer: Any, every: int = 53, *, example: Any = None) -> None:
        self.optimizer, self.every = optimizer, checks.integer("every", every, 1, 10**9)
        self.steps = 0
        self._layers: list[Layer] | None = None
        self._log: dict[str, array[float]] = {}
        self._outside: dict[str, str] = {}
        self._before: list[tuple[Layer, Any, Any]] = []
        self._hooks = [
            when_found(model, optimizer, example, self._adopt),
            optimizer.register_step_pre_hook(self._before_step),
            optimizer.register_step_post_hook(self._after_step),
        ]

    @property
    def layers(self) -> list[str]:
        """The names of the scale-invariant weights."""
        return list(self._log)

    def remove(self) -> None:
        """Stops sampling, and keeps the samples."""
        for hook in self._hooks:
            hook.remove()

    def samples(self, layer: str) -> dict[str, Floats]:
        """One layer's log, by column. `decay_rate` is what decay takes off `log |w|` in a step."""
        log = np.array(self._log[checks.choice("layer", layer, self._log)])
        return dict(zip(COLUMNS, log.reshape(-1, len(COLUMNS)).T, strict=True))

    def frame(self) -> "DataFrame":
        """A row for each layer and sample."""
        import pandas as pd

        parts = [pd.DataFrame({"layer": name, **self.samples(name)}) for name in self.layers]
        if not parts:
            return pd.DataFrame(columns=["layer", *COLUMNS])
        return pd.concat(parts, ignore_index=True).astype({"step": int})

    def summary(self, begin: int | None = None, end: int | None = None) -> list[LayerSummary]:
        """Each layer over the samples after step `begin` and up to step `end`. By default these
        are the later half of those at the last rate, or of all if that rate has few."""
        end = self.steps if end is None else checks.integer("end", end, 1, 10**15)
        summaries = []
        for name in self.layers:
            samples = self.samples(name)
            chosen = np.flatnonzero(samples["step"] <= end)
            if begin is None:
                changes = np.flatnonzero(np.diff(samples["lr"][chosen]))
                if len(changes) and len(chosen) - changes[-1] > 2 * FEWEST_SAMPLES:
                    chosen = chosen[changes[-1] + 1 :]
                chosen = chosen[len(chosen) // 2 :]
            else:
                chosen = chosen[samples["step"][chosen] > checks.integer("begin", begin, 0, end)]
            if len(chosen):
                part = {column: values[chosen] for column, values in samples.items()}
                summaries.append(summarise(name, part, self._outside.get(name)))
        return summaries

    def table(self, begin: int | None = None, end: int | None = None) -> Table:
        summaries = self.summary(begin, end)
        header = ("layer", "angle", "predicted", "ratio", "norm", "assumptions")
        notes = [f"{one.name}: {doubt}" for one in summaries for doubt in one.doubts]
        title = "Angle a step"
        if summaries:
            title += f", from step {summaries[0].begin:,} to {summaries[0].end:,}"
        elif self._layers is None:
            notes = ["No training batch has come through model(...): train, or give example=."]
        elif not self._layers:
            notes = ["No weight is scale-invariant: doubling any of them changes the output."]
        else:
            notes = [f"No samples here: one is taken every {self.every:,} steps."]
        return Table(title, header, [one.cells() for one in summaries], notes)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        from fastequiv.plots.sphere import layer_angles

        return layer_angles(self, ax)

    def _adopt(self, layers: list[Layer]) -> None:
        self._layers, self._log = layers, {layer.name: array("d") for layer in layers}

    def _before_step(self, *_: Any) -> None:
        if (self.steps + 1) % self.every == 0:
            self._before = [self._snapshot(layer) for layer in self._layers or ()]

    def _snapshot(self, layer: Layer) -> tuple[Layer, Any, Any]:
        state = self.optimizer.state.get(layer.weight, {})
        buffers = [state[key] for key in MOMENTUM_KEYS if state.get(key) is not None]
        return layer, _flat(layer.weight).clone(), _flat(buffers[0]).clone() if buffers else None

    def _after_step(self, *_: Any) -> None:
        self.steps += 1
        if not self._before:
            return
        before, self._before = self._before, []
        optimizers: dict[int, Optimizer] = {}
        for layer, weight, momentum in before:
            group = self.optimizer.param_groups[layer.group]
            if layer.weight.grad is None or not group["lr"]:
                continue
            angle, norm, gradient, *cosines = _measure(layer.weight, weight, momentum)
            try:
                if layer.group not in optimizers:
                    optimizers[layer.group] = optimizer_of(self.optimizer, group)
                law = law_of(optimizers[layer.group], gradient or None, weight.numel())
                theory = law.angle, law.shrink / (1 - law.momentum if law.power == 4 else 1)
            except InputError as reason:  # which must not stop the training
                self._outside[layer.name], theory = str(reason), (math.nan, math.nan)
            row = self.steps, float(group["lr"]), angle, norm, gradient, *cosines, *theory
            self._log[layer.name].extend(row)


def _flat(tensor: Any) -> Any:
    vector = tensor.detach().to_dense().reshape(-1)
    return vector if vector.element_size() >= 4 else vector.float()


def _measure(parameter: Any, before: Any, momentum: Any) -> tuple[float, ...]:
    """The angle of the step, then the norm, unit gradient and the gradient's cosines before it."""
    import torch

    change, g = _flat(parameter) - before, _flat(parameter.grad)
    pairs = [(before, before), (before, change), (change, change), (g, g), (g, before)]
    pairs += [] if momentum is None else [(g, momentum), (momentum, momentum)]
    products: list[float] = torch.stack([a.dot(b) for a, b in pairs]).tolist()
    ww, along, moved, gg, gw, gv, vv = [*products, 0.0, 0.0][:7]
    # From the change, not from a cosine, which in float32 loses every angle below 3e-4.
    angle = math.atan2(math.sqrt(max(moved * ww - along * along, 0.0)), ww + along)
    cosines = (dot / (math.sqrt(gg * size) or 1.0) for dot, size in ((gw, ww), (gv, vv)))
    return angle, math.sqrt(ww), math.sqrt(gg * ww), *cosines
