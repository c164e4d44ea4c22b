"""The stored logs, in one FOLDER/<set>/<model>.npz for each model. Reading needs no JAX."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import fastequiv as fe
from fastequiv import schedules

Floats = NDArray[np.float64]

VERSION = 1
WARMUP = 50
SCHEDULES = ("constant", "cosine_to_0.1", "cosine_to_0", "linear_cooldown", "sqrt_cooldown", "drop")


@dataclass(frozen=True)
class Settings:
    """What one run is asked to do.

    Attributes:
        family: "sgd" or "adamw".
        lr: The peak rate.
        momentum: SGD's momentum, or AdamW's first beta.
        weight_decay: As in torch.optim, and on all the weights.
        batch_size: The examples in a minibatch.
        steps: The number of updates.
        schedule: "none", or one of `SCHEDULES`, which all begin with a warm-up.
    """

    family: str
    lr: float
    momentum: float
    weight_decay: float
    batch_size: int
    steps: int
    schedule: str = "none"

    def optimizer(self) -> fe.SGD | fe.AdamW:
        schedule = _schedule(self.schedule, self.steps)
        decay = self.weight_decay
        if self.family == "adamw":
            betas = (self.momentum, 0.999)
            return fe.AdamW(lr=self.lr, betas=betas, weight_decay=decay, schedule=schedule)
        return fe.SGD(lr=self.lr, momentum=self.momentum, weight_decay=decay, schedule=schedule)


class Record(NamedTuple):
    """What one run measured. The fields are those of `Log`."""

    grad_norm: float
    batch_losses: Floats
    eval_steps: NDArray[np.int64]
    eval_losses: Floats


@dataclass(frozen=True, eq=False)
class Log:
    """One run. Its losses are NaN from the step at which they overflowed.

    Attributes:
        model: The name of the model, which is unique across the sets.
        set: "calibration" or "held_out".
        optimizer: The optimizer, with its schedule.
        schedule: "none", or one of `SCHEDULES`, which all begin with a warm-up.
        batch_size: The examples in a minibatch; for a transformer, the sequences.
        steps: The number of updates.
        parameters: The number of weights.
        grad_norm: The norm of the first minibatch's gradient, without weight decay.
        batch_losses: Row `t` is a fresh minibatch's loss after `t` updates, from 0 to `steps`.
        eval_steps: The updates made before each evaluation.
        eval_losses: The losses on a fixed part of the training data.
    """

    model: str
    set: str
    optimizer: fe.SGD | fe.AdamW
    schedule: str
    batch_size: int
    steps: int
    parameters: int
    grad_norm: float
    batch_losses: Floats
    eval_steps: NDArray[np.int64]
    eval_losses: Floats


def load(folder: str | Path, set: str = "*", model: str = "*") -> Iterator[Log]:
    """The runs in a folder, or those of the sets and models whose names match two patterns."""
    pattern = f"{set}/{model}.npz"
    paths = sorted(Path(folder).glob(pattern))
    if not paths:
        raise ValueError(f"{folder} has no {pattern}: run python -m bench.networks.train {folder}")
    for path in paths:
        yield from _read(path)


def save(path: Path, parameters: int, runs: Sequence[Settings], records: Sequence[Record]) -> None:
    """Writes the runs of one model. The file appears only once it is whole."""
    header = {"version": VERSION, "parameters": parameters, "runs": [asdict(run) for run in runs]}
    arrays = {
        f"{number}/{name}": values
        for number, record in enumerate(records)
        for name, values in record._asdict().items()
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".part")
    with unfinished.open("wb") as file:
        np.savez_compressed(file, header=json.dumps(header), **arrays)
    unfinished.replace(path)


def _read(path: Path) -> Iterator[Log]:
    with np.load(path) as stored:
        header = json.loads(stored["header"].item())
        if header["version"] != VERSION:
            raise ValueError(f"{path} has version {header['version']}, not {VERSION}: train again")
        for number, fields in enumerate(header["runs"]):
            run = Settings(**fields)
            yield Log(
                model=path.stem,
                set=path.parent.name,
                optimizer=run.optimizer(),
                schedule=run.schedule,
                batch_size=run.batch_size,
                steps=run.steps,
                parameters=header["parameters"],
                grad_norm=float(stored[f"{number}/grad_norm"]),
                batch_losses=stored[f"{number}/batch_losses"],
                eval_steps=stored[f"{number}/eval_steps"],
                eval_losses=stored[f"{number}/eval_losses"],
            )


def _schedule(name: str, steps: int) -> schedules.ScheduleLike | None:
    cooldown = steps // 5
    match name:
        case "none":
            return None
        case "constant":
            return schedules.warmup(WARMUP)
        case "cosine_to_0.1":
            return schedules.cosine(steps, final=0.1, warmup=WARMUP)
        case "cosine_to_0":
            return schedules.cosine(steps, warmup=WARMUP)
        case "linear_cooldown":
            return schedules.warmup_stable_decay(steps, WARMUP, cooldown)
        case "sqrt_cooldown":
            linear = schedules.warmup_stable_decay(steps, 0, cooldown).factors(0, steps + 1)
            rise = schedules.warmup(WARMUP).factors(0, steps + 1)
            return np.asarray(rise * (1 - np.sqrt(1 - linear)))
        case "drop":
            return schedules.step([steps // 2], gamma=0.3, warmup=WARMUP)
    raise ValueError(f"schedule must be 'none' or one of {SCHEDULES}, got {name!r}")
