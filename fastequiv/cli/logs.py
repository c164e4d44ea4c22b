"""Options that turn loss logs into runs, for `fit` and `compare`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from fastequiv.checks import InputError
from fastequiv.cli import options
from fastequiv.loss_log import LossLog
from fastequiv.optimizers import Optimizer
from fastequiv.optimizers.notation import parse_optimizer

paths = click.argument("paths", metavar="[LOG]...", nargs=-1, type=click.Path(path_type=Path))

reading = options.group(
    "reading",
    dict,
    column={"help": "A log's column of losses.  [default: the training loss]"},
    step_column={"help": "Its column of steps, if that has an unusual name."},
    rate_column={"help": "Its column of learning rates, likewise."},
    every={"type": options.COUNT, "help": "Updates in an epoch, a logged step, or between rows."},
)
averaged = click.option(
    "--averaged/--not-averaged",
    default=None,
    help="Whether each loss is a mean since the row before.  [default: as its writer does]",
)
gradient = options.group(
    "gradient",
    dict,
    grad_norm={"type": float, "help": "The logged norm of the gradient, with --parameters."},
    parameters=options.PARAMETERS,
)


def read(paths: Sequence[Path], quiet: bool, **how: Any) -> list[LossLog]:
    """Also says what was read, unless `quiet`."""
    from fastequiv.readers.logs import read_loss_log

    logs = [read_loss_log(path, **how) for path in paths]
    for path, log in zip(paths, logs, strict=True):
        if not quiet:
            click.echo(f"{path}: {log}" if len(paths) > 1 else str(log))
    return logs


def states_a_rate(written: str | None) -> bool:
    """As in `SGD(0.1)` or `SGD(momentum=0.9, lr=0.1)`."""
    return bool(re.search(r"\(\s*[-+.\d]|\blr\s*=", written or ""))


def writer_of(path: Path, log: LossLog, written: str, option: str, **changes: Any) -> Optimizer:
    """The optimizer that wrote a log, with the log's rates. Its rate must be stated or logged."""
    from fastequiv.predictors.fit.rates import with_logged_rates

    rates = log.logged_rates
    is_logged = rates is not None and not np.isnan(rates.values[0])
    if not (is_logged or "lr" in changes or states_a_rate(written)):
        raise InputError(f"{path} does not hold its learning rate: give it as {option}")
    try:
        return with_logged_rates(parse_optimizer(written, **changes), log)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def for_each(option: str, values: Sequence[Any], count: int) -> list[Any]:
    """From an option that is given once for all the logs, or once for each; None if not at all."""
    if len(values) not in (0, 1, count):
        raise InputError(
            f"give {option} once, or once for each of the {count} logs; got {len(values)}"
        )
    return list(values) if len(values) == count else [values[0] if values else None] * count
