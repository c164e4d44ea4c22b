"""What a rotation of the coordinates does to each optimizer's step count."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastequiv.display import Plot, Section, Table, count
from fastequiv.measure import steps_to
from fastequiv.optimizers import SGD, Adam, Optimizer
from fastequiv.problems import Quadratic

SIZE, Q, HORIZON = 64, 1e-4, 20_000
BLOCKS = (1, 4, 16, SIZE)
SEEDS = range(5)
OPTIMIZERS: dict[str, Optimizer] = {"momentum": SGD(lr=1, momentum=0.9), "Adam": Adam(lr=0.1)}


@dataclass(frozen=True)
class Trial:
    optimizer: str
    block: int
    seed: int
    steps: int | None  # None if it is missing or sensitive


def problem() -> Quadratic:
    return Quadratic.log_spaced(SIZE, 1e-4, 1, x0="normal")


def run_trials() -> list[Trial]:
    """Each is given its matrix and nothing else, so no count rests on how it was rotated."""
    trials = []
    for block in BLOCKS:
        for seed in SEEDS:
            turned = problem().rotated(seed, block)
            if dense := turned.dense:
                turned = Quadratic.from_hessian(dense.hessian, dense.x0)
            for name, optimizer in OPTIMIZERS.items():
                result = steps_to(turned, optimizer, Q, max_steps=HORIZON, sustained=False)
                steps = None if result.first_sensitive else result.first
                trials.append(Trial(name, block, seed, steps))
    return trials


def counts(trials: list[Trial], name: str, *blocks: int) -> list[int]:
    return sorted(t.steps for t in trials if t.optimizer == name and t.block in blocks and t.steps)


def _span(steps: list[int]) -> str:
    if not steps:
        return count(None)
    return count(steps[0]) if steps[0] == steps[-1] else f"{count(steps[0])} to {count(steps[-1])}"


def run() -> Section:
    trials = run_trials()
    rows = [
        (str(block), *(_span(counts(trials, name, block)) for name in OPTIMIZERS))
        for block in BLOCKS
    ]
    findings = [
        f"Momentum takes {_span(counts(trials, 'momentum', *BLOCKS))} steps over all "
        f"{len(BLOCKS) * len(SEEDS)} bases.",
        f"Adam takes {_span(counts(trials, 'Adam', 1))} steps where the coordinates are the "
        f"eigenvectors, and {_span(counts(trials, 'Adam', SIZE))} once all of them mix.",
    ]
    title = f"Steps under {len(SEEDS)} random rotations of each block of neighbouring curvatures"
    caption = "Steps against the number of coordinates that mix, with a point for each rotation."
    return Section(
        f"The basis: {SIZE} curvatures from 0.0001 to 1, first crossing of q = {Q:g}",
        findings,
        [Table(title, ("block", *map(str, OPTIMIZERS.values())), rows)],
        [Plot("basis", caption, lambda ax: _draw(ax, trials))],
        {"trials": [vars(trial) for trial in trials]},
    )


def _draw(ax: Any, trials: list[Trial]) -> None:
    from fastequiv import plot_style as style

    ax = style.prepared(ax)
    for index, (name, optimizer) in enumerate(OPTIMIZERS.items()):
        each = [counts(trials, name, block) for block in BLOCKS]
        look = {"color": style.colour(index), "ls": style.dashes(index), "label": str(optimizer)}
        ax.plot(BLOCKS, [np.median(steps) if steps else np.nan for steps in each], **look)
        for block, steps in zip(BLOCKS, each, strict=True):
            ax.plot([block] * len(steps), steps, ".", color=style.colour(index))
    ax.set(xscale="log", xlabel="coordinates that mix", ylabel="steps", ylim=(0, None))
    ax.set_xticks(BLOCKS, map(str, BLOCKS))
    ax.minorticks_off()
    style.legend(ax)
