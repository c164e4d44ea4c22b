"""Loss against steps, and against equivalent time."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastequiv import checks
from fastequiv import plot_style as style
from fastequiv.checks import Floats, Integers
from fastequiv.counts import LAST_STEP
from fastequiv.display import number, rounded_apart
from fastequiv.measure import loss_curve
from fastequiv.optimizers import Optimizer
from fastequiv.predictors.clocks.convert import Converter
from fastequiv.problems import Quadratic

_POINTS = 700


def _curves(
    problem: Quadratic,
    optimizers: Optimizer | Sequence[Optimizer],
    steps: int | Sequence[int],
    options: dict[str, Any],
) -> Iterator[tuple[Optimizer, Integers, Floats, dict[str, Any]]]:
    members = [optimizers] if isinstance(optimizers, Optimizer) else optimizers
    lengths = checks.integers("steps", steps, 1, LAST_STEP)
    checks.same_length(steps=lengths.astype(float), optimizers=np.empty(len(members)))
    labels = rounded_apart(members)
    for index, (one, last) in enumerate(
        zip(members, np.resize(lengths, len(members)), strict=True)
    ):
        chosen = np.unique(np.geomspace(1, last, _POINTS).round().astype(np.int64))
        look = style.line(index) | {"label": style.plain(labels[index])}
        yield one, chosen, loss_curve(problem, one, chosen, **options).clip(1e-300, 1e30), look


def _finish(ax: Axes, label: str, q: float | None) -> Axes:
    ax.set(xscale="log", yscale="log", xlabel=label, ylabel="loss / initial loss")
    low, high = ax.dataLim.intervaly
    ax.set_ylim(max(min(low, q or 1) / 2, (q or 1e-10) / 100), min(max(high, 1) * 2, 1e4))
    if q is not None:
        style.guide(ax, q, f"q = {number(q, 3)}")
    style.legend(ax)
    return ax


def loss_against_steps(
    problem: Quadratic,
    optimizers: Optimizer | Sequence[Optimizer],
    steps: int | Sequence[int],
    q: float | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Each optimizer's loss ratio against its steps, on logarithmic axes.

    Args:
        problem: The quadratic to run on.
        optimizers: One optimizer or several.
        steps: The last step to draw, for all optimizers or for each.
        q: A fraction of the initial loss to mark with a line.
        ax: Where to draw; by default a new figure.
        **options: Go to `loss_curve`, such as `batch_size`.

    Returns:
        The axes.
    """
    ax = style.prepared(ax)
    for _, chosen, ratios, look in _curves(problem, optimizers, steps, options):
        ax.plot(chosen, ratios, **look)
    return _finish(ax, "steps", q)


def loss_against_time(
    problem: Quadratic,
    optimizers: Optimizer | Sequence[Optimizer],
    steps: int | Sequence[int],
    q: float | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Each optimizer's loss ratio against its equivalent time `U`.

    Where the curves coincide, the clock works. A clock that differs by coordinate is drawn as the
    uniform `U` that predicts the same loss.

    Args:
        problem: The quadratic to run on.
        optimizers: One optimizer or several.
        steps: The last step to draw, for all optimizers or for each.
        q: A fraction of the initial loss to mark with a line.
        ax: Where to draw; by default a new figure.
        **options: Go to `loss_curve`, such as `batch_size`.

    Returns:
        The axes.
    """
    ax = style.prepared(ax)
    converter = Converter(problem)
    for optimizer, chosen, ratios, look in _curves(problem, optimizers, steps, options):
        ax.plot(converter.uniform_times(optimizer, chosen), ratios, **look)
    return _finish(ax, "equivalent time U", q)
