"""The eight models, and the runs that each is given."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import jax

from bench.networks import data
from bench.networks.logs import SCHEDULES, Settings
from bench.networks.models import Network, Perceptron, Transformer

STEPS = 2000
RUNGS = 12


@dataclass(frozen=True)
class Ladder:
    """Rates a factor of 2 apart, from slow learning to failure.

    Attributes:
        lowest: The first rate.
        good: A rung, counted from 0, that trains well at the middle batch size.
    """

    lowest: float
    good: int

    def rate(self, rung: int) -> float:
        return self.lowest * 2.0**rung


@dataclass(frozen=True)
class Experiment:
    """One model and its data.

    Attributes:
        name: The name of its file.
        set: "calibration", on which a forecast may be tuned, or "held_out".
        network: What is trained.
        make_data: Gives the training data.
        evaluated: The number of examples in the evaluation set.
        batch_sizes: Three sizes, in rising order.
        sgd: The rates of plain SGD.
        momentum: The rates at momentum 0.9. Those at 0.97 are a quarter of them.
        adamw: The rates of AdamW.
        sgd_decay: The weight decay of SGD, with or without momentum.
        adamw_decays: The usual weight decay of AdamW, and two others.
    """

    name: str
    set: str
    network: Network
    make_data: Callable[[], data.Data]
    evaluated: int
    batch_sizes: tuple[int, int, int]
    sgd: Ladder
    momentum: Ladder
    adamw: Ladder
    sgd_decay: float = 0.0
    adamw_decays: tuple[float, float, float] = (0.01, 0.1, 0.5)

    def runs(self) -> list[Settings]:
        middle = self.batch_sizes[1]
        sgd = Settings("sgd", 0.0, 0.0, self.sgd_decay, middle, STEPS)
        momentum = replace(sgd, momentum=0.9)
        adamw = Settings("adamw", 0.0, 0.9, self.adamw_decays[0], middle, STEPS)
        runs = []
        for run, ladder in ((sgd, self.sgd), (momentum, self.momentum), (adamw, self.adamw)):
            for size, rung in product(self.batch_sizes, range(RUNGS)):
                runs.append(replace(run, lr=ladder.rate(rung), batch_size=size))
        for rung in range(RUNGS):
            runs.append(replace(sgd, lr=self.momentum.rate(rung) / 4, momentum=0.97))
        for decay, offset in product(self.adamw_decays[1:], (-2, -1, 0)):
            rate = self.adamw.rate(self.adamw.good + offset)
            runs.append(replace(adamw, lr=rate, weight_decay=decay))
        for run, ladder in ((momentum, self.momentum), (adamw, self.adamw)):
            for offset, steps, schedule in product((-1, 0), (STEPS, 2 * STEPS), SCHEDULES):
                rate = ladder.rate(ladder.good + offset)
                runs.append(replace(run, lr=rate, steps=steps, schedule=schedule))
        return runs

    def quick_runs(self) -> list[Settings]:
        """One short run of momentum and one of AdamW, to try the script."""
        runs = [run for run in self.runs() if run.schedule == "sqrt_cooldown"]
        return [replace(run, steps=100) for run in (runs[0], runs[-1])]


# The cheapest come first.
EXPERIMENTS = (
    Experiment(
        name="logistic_digits",
        set="calibration",
        network=Perceptron((64, 10)),
        make_data=partial(data.digits, standardised=False),
        evaluated=1797,
        batch_sizes=(8, 32, 128),
        sgd=Ladder(0.064, good=7),
        momentum=Ladder(0.0064, good=7),
        adamw=Ladder(0.0004, good=6),
    ),
    Experiment(
        name="logistic_teacher",
        set="held_out",
        network=Perceptron((100, 5), scale=3.0),
        make_data=partial(data.linear_teacher, features=100, classes=5, seed=1),
        evaluated=4096,
        batch_sizes=(16, 32, 64),
        sgd=Ladder(0.032, good=6),
        momentum=Ladder(0.0032, good=6),
        adamw=Ladder(0.0004, good=6),
    ),
    Experiment(
        name="tanh_teacher",
        set="calibration",
        network=Perceptron((20, 32, 32, 6), jax.nn.tanh, scale=0.1),
        make_data=partial(data.tanh_teacher, features=20, hidden=16, classes=6, seed=2),
        evaluated=4096,
        batch_sizes=(16, 64, 256),
        sgd=Ladder(0.032, good=4),
        momentum=Ladder(0.0032, good=4),
        adamw=Ladder(0.0002, good=5),
    ),
    Experiment(
        name="relu_digits",
        set="held_out",
        network=Perceptron((64, 48, 10)),
        make_data=partial(data.digits, standardised=True),
        evaluated=1797,
        batch_sizes=(8, 24, 72),
        sgd=Ladder(0.004, good=7),
        momentum=Ladder(0.0004, good=7),
        adamw=Ladder(0.0001, good=6),
    ),
    Experiment(
        name="batchnorm_digits",
        set="calibration",
        network=Perceptron((64, 32, 32, 10), batch_norm=True),
        make_data=partial(data.digits, standardised=False),
        evaluated=1797,
        batch_sizes=(16, 32, 64),
        sgd=Ladder(0.004, good=5),
        momentum=Ladder(0.0004, good=5),
        adamw=Ladder(0.0001, good=5),
        sgd_decay=2e-3,
        adamw_decays=(0.1, 0.02, 0.5),
    ),
    Experiment(
        name="batchnorm_teacher",
        set="held_out",
        network=Perceptron((24, 48, 24, 8), jax.nn.silu, batch_norm=True),
        make_data=partial(data.tanh_teacher, features=24, hidden=24, classes=8, seed=3),
        evaluated=4096,
        batch_sizes=(16, 48, 144),
        sgd=Ladder(0.008, good=5),
        momentum=Ladder(0.0008, good=5),
        adamw=Ladder(0.0002, good=4),
        sgd_decay=1e-3,
        adamw_decays=(0.2, 0.05, 0.8),
    ),
    Experiment(
        name="transformer_markov",
        set="calibration",
        network=Transformer(
            vocabulary=24,
            context=16,
            width=16,
            heads=2,
            blocks=1,
            activation=jax.nn.gelu,
            scale=0.5,
            embedding_scale=0.1,
        ),
        make_data=partial(data.hidden_markov_text, vocabulary=24, context=16, states=32, seed=4),
        evaluated=384,
        batch_sizes=(4, 8, 16),
        sgd=Ladder(0.004, good=8),
        momentum=Ladder(0.0016, good=6),
        adamw=Ladder(0.0001, good=6),
        adamw_decays=(0.1, 0.01, 0.5),
    ),
    Experiment(
        name="transformer_lagged",
        set="held_out",
        network=Transformer(
            vocabulary=16,
            context=8,
            width=16,
            heads=2,
            blocks=2,
            activation=jax.nn.relu,
            scale=1.0,
            embedding_scale=1.0,
        ),
        make_data=partial(data.lagged_text, vocabulary=16, context=8, lags=3, seed=5),
        evaluated=512,
        batch_sizes=(4, 12, 36),
        sgd=Ladder(0.004, good=7),
        momentum=Ladder(0.0016, good=5),
        adamw=Ladder(0.0001, good=6),
        adamw_decays=(0.05, 0.0, 0.3),
    ),
)
