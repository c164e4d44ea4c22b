"""Groups of options that several commands share, each turned into the object that it describes."""

import math
import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from fastequiv import checks
from fastequiv.endpoints import ENDPOINTS
from fastequiv.optimizers import BUILT_IN, Optimizer
from fastequiv.optimizers.notation import parse_optimizer
from fastequiv.optimizers.signs import SHIPPED
from fastequiv.readers.descriptions import described_problem

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


class _Numbers(click.ParamType[Any]):
    name = "x,y,..."

    def __init__(self, *words: str) -> None:
        self.words = words

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if not isinstance(value, str) or value in self.words:
            return value
        checks.ungrouped(param.opts[0], value)
        text = value.strip(" []()")
        try:
            numbers = [float(part) for part in re.split(r"\s*[,;\s]\s*", text)]
        except ValueError:
            self.fail(f"{value!r} is not a list of numbers such as 0.001,0.5", param, ctx)
        if self._may_be_grouped(text, numbers):
            advice = "write numbers like 1500 and 0.5, with spaces between them"
            self.fail(f"a comma in {value!r} may be part of a number; {advice}", param, ctx)
        return numbers

    def _may_be_grouped(self, text: str, numbers: list[float]) -> bool:
        """Where something else separates the numbers, a bare comma is likely inside one."""
        if re.search(r";|\d\s+\d", text):
            return bool(re.search(r"\d,\d", text))
        return ", " in text and bool(checks.THOUSANDS.search(text))


class _Sizes(_Numbers):
    """People list sizes in order, so `256,8,192` is 256 and 8192."""

    def _may_be_grouped(self, text: str, numbers: list[float]) -> bool:
        in_order = sorted(numbers) in (numbers, numbers[::-1])
        powers_of_two = all(math.frexp(number)[0] == 0.5 for number in numbers)
        if not in_order and not powers_of_two and checks.THOUSANDS.search(text):
            return True
        return super()._may_be_grouped(text, numbers)


class _Count(click.ParamType[Any]):
    """An integer, also as 1e6 or 40_000; the library checks that it is whole."""

    name = "count"

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        try:
            return int(value) if str(value).replace("_", "").isdecimal() else float(value)
        except ValueError:
            self.fail(f"{value!r} is not a whole number such as 40000 or 1e6", param, ctx)


NUMBERS, SIZES, COUNT = _Numbers(), _Sizes(), _Count()
FILE = click.Path(dir_okay=False, path_type=Path)


def group(target: str, build: Callable[..., Any], /, **options: dict[str, Any]) -> Decorator:
    """Adds the options, and passes `build(**those_given)` to the command as `target`."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_object(**values: Any) -> Any:
            given = {name: v for name in options if (v := values.pop(name)) is not None}
            return command(**values, **{target: build(**given)})

        for name, settings in reversed(options.items()):
            flag = "--" + name.replace("_", "-")
            with_object = click.option(flag, name, default=None, **settings)(with_object)
        return with_object

    return decorate


def _number(text: str) -> dict[str, Any]:
    return {"type": float, "help": text}


def _numbers(text: str) -> dict[str, Any]:
    return {"type": NUMBERS, "help": text}


def _flag(text: str) -> dict[str, Any]:
    return {"is_flag": True, "help": text}


_PROBLEM = {
    "curvature": _numbers("The curvature of each direction."),
    "power_law": {"type": COUNT, "help": "Instead: this many curvatures 1/j^exponent."},
    "exponent": _number("The power law's exponent.  [default: 1]"),
    "log_spaced": {"type": NUMBERS, "metavar": "N,LOW,HIGH", "help": "Instead: log-spaced ones."},
    "spectrum": {"type": FILE, "help": "Instead: a file of eigenvalues, or nodes and weights."},
    "hessian": {"type": FILE, "help": "Instead: a file with a symmetric matrix."},
    "drop_negative": _flag("Leave out the negative eigenvalues of either."),
    "least_squares": {"type": FILE, "help": "Instead: a file of X and y, for a linear model."},
    "y_column": {"metavar": "NAME", "help": "Its column to fit.  [default: y or target]"},
    "x0": {"type": _Numbers("normal"), "help": "The start, or the word 'normal'.  [default: 1]"},
    "x0_seed": {"type": COUNT, "help": "The seed of a normal start.  [default: 0]"},
    "share": _numbers("Instead: each direction's share of the initial loss."),
    "grad_norm": _number("The norm of the initial gradient, with --share or --parameters."),
    "gradient": _numbers("Instead: the initial gradient."),
    "optimum": _numbers("The optimum.  [default: 0]"),
    "multiplicity": _numbers("How many coordinates each entry stands for."),
    "noise": {
        "type": _Numbers("curvature"),
        "help": "One example's gradient variance, or the word 'curvature'.",
    },
    "rotation": {"type": COUNT, "metavar": "SEED", "help": "Turn the coordinates at random."},
    "block": {"type": COUNT, "help": "Rotate this many coordinates at a time.  [default: all]"},
}
problem = group("problem", described_problem, **_PROBLEM)
written_problem = group("problem", dict, **_PROBLEM)


def built_optimizer(optimizer: str = "SGD", **changes: Any) -> Optimizer:
    return parse_optimizer(optimizer, **changes)


_OPTIMIZER: dict[str, dict[str, Any]] = {
    "optimizer": {
        "metavar": "NAME",
        "help": f"{', '.join([*BUILT_IN, *SHIPPED])} or file.py:YourRule, "
        "alone or as in 'Adam(lr=0.01, amsgrad=True)'. Arguments and defaults are torch's.  "
        "[default: SGD]",
    },
    "lr": _number("The learning rate."),
    "momentum": _number("For SGD and RMSprop."),
    "dampening": _number("For SGD."),
    "nesterov": _flag("For SGD."),
    "weight_decay": _number("For every optimizer; decoupled in AdamW."),
    "betas": _numbers("For Adam, AdamW, NAdam and RAdam."),
    "alpha": _number("For RMSprop."),
    "eps": _number("For the adaptive optimizers."),
    "schedule": {"metavar": "TEXT", "help": "Factors on the rate: 'cosine(1000, warmup=100)'."},
    "preconditioner": _number("For SGD: multiply the gradient by curvature^-P."),
    "ema": _number("Measure the loss at a moving average of the weights."),
    "clip_norm": _number("Scale a gradient with a larger norm down to this one."),
}


optimizer = group("optimizer", built_optimizer, **_OPTIMIZER)
written_optimizer = group("written", dict, **_OPTIMIZER)


def built_reference(
    optimizer: Optimizer, reference: str = "SGD", reference_lr: float | None = None
) -> Optimizer:
    if reference_lr is None and "(" not in reference:
        reference_lr = optimizer.arguments["lr"]
    changes: dict[str, Any] = {} if reference_lr is None else {"lr": reference_lr}
    return parse_optimizer(reference, **changes)


written_reference = group(
    "reference",
    dict,
    reference={
        "metavar": "NAME",
        "help": "The optimizer that took t0 steps, written like --optimizer. Without arguments it "
        "takes that one's rate.  [default: SGD]",
    },
    reference_lr=_number("The reference's learning rate."),
)

PARAMETERS = {"type": COUNT, "help": "The number of trained weights, for a logged --grad-norm."}
parameters = click.option("--parameters", **PARAMETERS)  # type: ignore[arg-type]

run = group(
    "run",
    dict,
    q=_numbers("The fraction of the initial loss to reach."),
    target=_numbers("Instead: the loss to reach."),
    max_steps={"type": COUNT, "help": "The horizon. Without it, SGD is answered for all time."},
    batch_size=_number("Follow the expected loss under --noise."),
    replicas={"type": COUNT, "help": "Runs that sample an adaptive one's noise.  [default: 32]"},
    seed={"type": COUNT, "help": "The seed of that noise.  [default: 0]"},
)

judging = group(
    "judging",
    dict,
    endpoint={
        "type": click.Choice(ENDPOINTS),
        "help": "[default: sustained if both optimizers are SGD at a constant rate, else first]",
    },
    holds=_number("The largest error at which a prediction holds.  [default: 0.05]"),
    fails=_number("The least error at which it fails.  [default: 0.5]"),
)


class _PredictorName(click.ParamType[str]):
    """Reads the registry when it is used, and leaves a wrong name to the library's own error."""

    name = "predictor"

    def get_metavar(self, *args: Any, **named: Any) -> str:
        from fastequiv.predictors import PREDICTORS

        return f"[{'|'.join(PREDICTORS)}]"


methods = click.option(
    "--method",
    "methods",
    type=_PredictorName(),
    multiple=True,
    help="[default: both clocks, and given q, curvature for SGD at a constant rate]",
)
endpoint = click.option(
    "--endpoint", type=click.Choice(ENDPOINTS), default="sustained", show_default=True
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
report = click.option("--report", type=FILE, help="Also write a self-contained HTML page.")
plot = click.option("--plot", type=FILE, help="Also draw a plot into this PNG, SVG or PDF file.")
