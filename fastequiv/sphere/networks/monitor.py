"""Measures the angle that each scale-invariant layer turns, beside the angle predicted."""

import math
from array import array
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from fastequiv import checks
from fastequiv.checks import Floats, InputError
from fastequiv.display import Table, Tabular
from fastequiv.sphere.networks.forecast import Forecast, Prediction
from fastequiv.sphere.networks.groups import MOMENTUM_KEYS, Group, rescaled_settings, settings_of
from fastequiv.sphere.networks.search import NO_BATCH, NO_LAYERS, Layer, LayerSearch, is_skipping
from fastequiv.sphere.networks.summary import LayerSummary, default_stretch, summarise

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

_MEASURED = ("angle", "norm", "unit_gradient", "weight_cosine", "momentum_cosine")
COLUMNS = ("step", "lr", "effective_lr", *_MEASURED, *Prediction._fields)


class Monitor(Tabular):
    """Attach it before training, and print it afterwards. It only reads.

    Args:
        model: The module that the batches go through, compiled or not, or a Lightning module.
        optimizer: Its optimizer, or Accelerate's or Lightning's wrapper around that.
        every: One step in so many is sampled. The default is a prime, so as not to keep hitting
            one place in the epoch.
        example: An input, or a tuple of them, on which to test for invariance. By default the
            first training batch serves.

    Attributes:
        steps: The steps since it was attached, without those that a `GradScaler` skipped.
    """

    def __init__(self, model: Any, optimizer: Any, every: int = 53, *, example: Any = None) -> None:
        import torch

        self.every = checks.integer("every", every, 1, 10**9)
        self._search = LayerSearch(model, optimizer, example)
        self.optimizer, self.steps = self._search.optimizer, 0
        self._log: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self._forecasts: dict[str, Forecast] = {}
        self._outside: dict[str, str] = {}
        self._before: dict[str, tuple[Any, Any]] | None = None  # None between steps
        self._hooks = [
            self._search,
            self.optimizer.register_step_pre_hook(torch.compiler.disable(self._before_step)),
            self.optimizer.register_step_post_hook(torch.compiler.disable(self._after_step)),
        ]

    @property
    def layers(self) -> list[str]:
        """The names of the scale-invariant weights."""
        return [layer.name for layer in self._search.layers() or ()]

    def remove(self) -> None:
        """Stops sampling, and keeps the samples."""
        for hook in self._hooks:
            hook.remove()

    def samples(self, layer: str) -> dict[str, Floats]:
        """One layer's log.

        Args:
            layer: One of `layers`.

        Returns:
            An array for each column. `lr` is the group's rate, and `effective_lr` the layer's own
            under a `Rescaler`. `angle`, `norm`, `unit_gradient` and the gradient's `weight_cosine`
            and `momentum_cosine` are measured. `predicted` and `predicted_norm` follow the norm's
            relaxation, `equilibrium` is the angle that it leads to, and `decay_rate` is what decay
            takes off `log |w|` in a step; these four are NaN outside the theory.
        """
        log = np.array(self._log[checks.choice("layer", layer, self.layers)])
        return dict(zip(COLUMNS, log.reshape(-1, len(COLUMNS)).T, strict=True))

    def frame(self) -> "DataFrame":
        """Every sample, as a pandas table.

        Returns:
            A row for each layer and sample, with the column "layer" and those of `samples`.
        """
        import pandas as pd

        parts = [pd.DataFrame({"layer": name, **self.samples(name)}) for name in self.layers]
        if not parts:
            return pd.DataFrame(columns=["layer", *COLUMNS])
        return pd.concat(parts, ignore_index=True).astype({"step": int})

    def summary(self, begin: int | None = None, end: int | None = None) -> list[LayerSummary]:
        """Each layer over a stretch of the samples.

        Args:
            begin: The stretch starts after this step. By default it is the later half of the
                samples at the last rate, or of all if the rate keeps moving.
            end: Its last step; by default the latest.

        Returns:
            A summary for each layer that has samples there.
        """
        end = self.steps if end is None else checks.integer("end", end, 1, 10**15)
        summaries = []
        for name in self.layers:
            samples = self.samples(name)
            chosen = np.flatnonzero(samples["step"] <= end)
            if begin is None:
                chosen = chosen[default_stretch(samples["lr"][chosen])]
            else:
                chosen = chosen[samples["step"][chosen] > checks.integer("begin", begin, 0, end)]
            if len(chosen):
                part = {column: values[chosen] for column, values in samples.items()}
                summaries.append(summarise(name, part, self._outside.get(name)))
        return summaries

    def table(self, begin: int | None = None, end: int | None = None) -> Table:
        """What printing shows.

        Args:
            begin: As in `summary`.
            end: As in `summary`.

        Returns:
            A row for each layer, and a note for each doubt.
        """
        summaries = self.summary(begin, end)
        header = ("layer", "angle", "predicted", "ratio", "equilibrium", "norm", "assumptions")
        notes = [f"{one.name}: {doubt}" for one in summaries for doubt in one.doubts]
        title = "Angle a step"
        if summaries:
            title += f", from step {summaries[0].begin:,} to {summaries[0].end:,}"
        elif self._search.layers() is None:
            notes = [NO_BATCH]
        elif not self.layers:
            notes = [NO_LAYERS]
        else:
            notes = [f"No samples here: one is taken every {self.every:,} steps."]
        return Table(title, header, [one.cells() for one in summaries], notes)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draws each layer's measured and predicted angle.

        Args:
            ax: Where to draw; by default a new figure.

        Returns:
            The axes.
        """
        from fastequiv.sphere.drawing import draw_layers  # which loads Matplotlib

        return draw_layers({name: self.samples(name) for name in self.layers}, ax)

    def _before_step(self, *_: Any) -> None:
        if self._before is not None:  # a subclass's step and its parent's both run the hooks
            return
        self._before = {}
        if (self.steps + 1) % self.every == 0:
            layers = self._search.layers() or ()
            self._before = {layer.name: self._snapshot(layer) for layer in layers}

    def _snapshot(self, layer: Layer) -> tuple[Any, Any]:
        state = self.optimizer.state.get(layer.weight, {})
        buffers = [state[key] for key in MOMENTUM_KEYS if state.get(key) is not None]
        return _flat(layer.weight).clone(), _flat(buffers[0]).clone() if buffers else None

    def _after_step(self, *_: Any) -> None:
        before, self._before = self._before, None
        if before is None or is_skipping(self.optimizer):
            return
        self.steps += 1
        rescaled = rescaled_settings.get(self.optimizer, {})
        for layer in self._search.layers_at_step("Monitor") or ():
            if layer.weight.grad is None:
                continue
            if layer.name not in self._forecasts:
                self._forecasts[layer.name] = Forecast(layer.weight.numel())
            group = rescaled.get(layer.weight, self.optimizer.param_groups[layer.group])
            lr = float(group["lr"])
            if layer.name in before and lr:
                self._sample(layer, group, *before[layer.name])
            self._forecasts[layer.name].add_step(lr, float(group.get("weight_decay", 0)))

    def _sample(self, layer: Layer, group: Group, weight: Any, momentum: Any) -> None:
        angle, norm, gradient, *cosines = _measure(layer.weight, weight, momentum)
        try:
            settings = settings_of(self.optimizer, group)
            updates = float(self.optimizer.state.get(layer.weight, {}).get("step", 0))
            prediction = self._forecasts[layer.name].predict(settings, norm, gradient, updates)
        except InputError as reason:  # which must not stop the training
            self._outside[layer.name], prediction = str(reason), Prediction()
        rates = float(self.optimizer.param_groups[layer.group]["lr"]), float(group["lr"])
        row = self.steps, *rates, angle, norm, gradient, *cosines, *prediction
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
