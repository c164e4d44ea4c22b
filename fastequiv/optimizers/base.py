"""The built-in optimizers, with the names, arguments, defaults and update rules of torch.optim."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

from fastequiv import checks
from fastequiv.checks import BELOW_ONE, NON_NEGATIVE, UNIT, InputError, Interval
from fastequiv.schedules import Schedule, ScheduleLike, as_schedule

RATE = Interval(1e-100, 1e50)


def _betas(name: str, value: Any) -> tuple[float, ...]:
    betas = checks.numbers(name, value, BELOW_ONE)
    if len(betas) != 2:
        raise InputError(f"betas must be two numbers in {BELOW_ONE}, got {checks.shown(value)}")
    return tuple(betas.tolist())


_RANGES = {
    "lr": RATE,
    "dampening": UNIT,
    "preconditioner": UNIT,
    **dict.fromkeys(("momentum", "alpha", "beta1", "beta2", "ema"), BELOW_ONE),
    **dict.fromkeys(("weight_decay", "eps", "lr_decay", "initial_accumulator_value"), NON_NEGATIVE),
}
CHECKS: dict[str, Callable[[str, Any], Any]] = {
    **{name: partial(checks.number, allowed=allowed) for name, allowed in _RANGES.items()},
    **dict.fromkeys(("nesterov", "amsgrad", "centered", "decoupled_weight_decay"), checks.flag),
    "betas": _betas,
    "schedule": lambda _, value: None if value is None else as_schedule(value),
}

# These choose among torch's implementations of one rule, so they change nothing here.
_WITHOUT_EFFECT = ("foreach", "fused", "capturable", "differentiable")

_Class = TypeVar("_Class", bound=type)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def _optimizer(cls: _Class) -> _Class:
    """A frozen dataclass that also answers for torch's other arguments."""
    dataclass(frozen=True, repr=False)(cls)
    initialise = cls.__init__  # type: ignore[misc]
    known = [item.name for item in dataclasses.fields(cls)]

    @wraps(initialise)
    def checked(self: object, *args: Any, **named: Any) -> None:
        if named.pop("maximize", False):
            raise InputError("maximize must be False: a quadratic has no maximum to find")
        for name in _WITHOUT_EFFECT:
            named.pop(name, None)
        refuse_unknown(cls.__name__, named, known)
        initialise(self, *args, **named)

    cls.__init__ = checked  # type: ignore[misc]
    return cls


def refuse_unknown(owner: str, given: dict[str, Any], known: list[str]) -> None:
    for name in given:
        if name not in known:
            hint = checks.suggestion(name, known) or f"; it takes {', '.join(known)}"
            raise InputError(f"{owner} has no argument {name}{hint}")


@_optimizer
class Optimizer:
    """What all optimizers share.

    `schedule` gives factors on `lr`: one of `fastequiv.schedules`, an array, or a function of the
    number of updates so far. With `ema`, the loss is measured at a moving average of the weights,
    which keeps that fraction of itself at each step.
    """

    schedule: ScheduleLike | None = field(default=None, kw_only=True)
    ema: float = field(default=0.0, kw_only=True)

    rule: ClassVar[str]  # its function in csrc/rules.h
    forgets: ClassVar[bool] = True  # whether its state can come to a steady level under noise

    def __post_init__(self) -> None:
        for name, value in self.__dict__.items():
            if name in CHECKS:
                self.__dict__[name] = CHECKS[name](name, value)

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def rate_schedule(self) -> Schedule | None:
        return None if self.schedule is None else as_schedule(self.schedule)

    @property
    def linear(self) -> bool:
        """Whether its endpoints can be found for all time, without stepping."""
        return False

    @property
    def memory(self) -> float:
        """The steps that its slowest average spans. Any setting just below 1 counts as one."""
        settings = [value for name, value in self.arguments.items() if name != "lr"]
        settings += self.arguments.get("betas", ())
        return max((1 / (1 - v) for v in settings if isinstance(v, float) and v < 1), default=1.0)

    @property
    def momentum_setting(self) -> str | None:
        """The name of the setting that averages its gradients, if that is above 0."""
        settings = self.arguments | {"beta1": getattr(self, "beta1", self.arguments.get("beta1"))}
        return next((name for name in ("momentum", "beta1") if settings.get(name)), None)

    @property
    def arguments(self) -> dict[str, Any]:
        """Every argument by name, those shared by all optimizers last."""
        fields = sorted(dataclasses.fields(self), key=lambda item: item.kw_only is True)
        return {item.name: getattr(self, item.name) for item in fields}

    @property
    def defaults(self) -> dict[str, Any]:
        return {item.name: item.default for item in dataclasses.fields(self)}

    def replace(self, **changes: Any) -> Self:
        """A copy with other arguments."""
        return dataclasses.replace(self, **changes)

    def described(self, without: Collection[str] = ()) -> str:
        """The name, the rate, and the arguments that are not at their defaults."""
        defaults = self.defaults
        shown = (
            f"{name}={value!r}"
            for name, value in self.arguments.items()
            if name not in without and (name == "lr" or value != defaults.get(name))
        )
        return f"{self.name}({', '.join(shown)})".removesuffix("()")

    def __repr__(self) -> str:
        return self.described()


@_optimizer
class SGD(Optimizer):
    """`v ← momentum·v + (1 − dampening)·g`, then `x ← x − lr·v`. The first `v` is `g` itself.

    `preconditioner=p` multiplies the loss's gradient by `curvature^−p` first.

    >>> SGD(lr=0.1, momentum=0.9)
    SGD(lr=0.1, momentum=0.9)
    """

    lr: float = 1e-3
    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False
    preconditioner: float = field(default=0.0, kw_only=True)

    rule = "sgd"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nesterov and (self.momentum == 0 or self.dampening != 0):
            raise InputError(
                "nesterov needs momentum > 0 and dampening = 0, "
                f"got momentum={self.momentum} and dampening={self.dampening}"
            )

    @property
    def linear(self) -> bool:
        return self.schedule is None and self.ema == 0

    @property
    def gain(self) -> float:
        """The part of a gradient that enters the momentum buffer, after the first step."""
        return 1 - self.dampening if self.momentum else 1.0

    @property
    def edge(self) -> float:
        """The rate times the curvature, decay included, above which a direction diverges."""
        pull = 1 + 2 * self.momentum if self.nesterov else self.gain
        return 2 * (1 + self.momentum) / max(pull, 1e-100)


@_optimizer
class _AdamFamily(Optimizer):
    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    amsgrad: bool = False

    rule = "adam"

    @property
    def beta1(self) -> float:
        return self.betas[0]

    @property
    def beta2(self) -> float:
        return self.betas[1]

    def replace(self, **changes: Any) -> Self:
        """A copy with other arguments; `beta1` and `beta2` set one of the betas."""
        betas = changes.pop("betas", self.betas)
        if "beta1" in changes or "beta2" in changes:
            betas = changes.pop("beta1", betas[0]), changes.pop("beta2", betas[1])
        return super().replace(betas=betas, **changes)


@_optimizer
class Adam(_AdamFamily):
    """`x ← x − lr·m̂/(sqrt(v̂) + eps)`, for bias-corrected averages `m̂` of `g` and `v̂` of `g²`."""

    decoupled_weight_decay: bool = field(default=False, kw_only=True)


@_optimizer
class AdamW(_AdamFamily):
    """Adam after `x ← (1 − lr·weight_decay)·x`: the decay stays out of the gradient."""

    weight_decay: float = 1e-2

    decoupled_weight_decay: ClassVar[bool] = True


@_optimizer
class RMSprop(Optimizer):
    """`v ← alpha·v + (1 − alpha)·g²`, then `x ← x − lr·g/(sqrt(v) + eps)`."""

    lr: float = 1e-2
    alpha: float = 0.99
    eps: float = 1e-8
    weight_decay: float = 0.0
    momentum: float = 0.0
    centered: bool = False

    rule = "rmsprop"


@_optimizer
class Adagrad(Optimizer):
    """`s ← s + g²`, then `x ← x − lr/(1 + (t − 1)·lr_decay) · g/(sqrt(s) + eps)`."""

    lr: float = 1e-2
    lr_decay: float = 0.0
    weight_decay: float = 0.0
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10

    rule = "adagrad"
    forgets = False


BUILT_IN: dict[str, type[Optimizer]] = {
    cls.__name__: cls for cls in (SGD, Adam, AdamW, RMSprop, Adagrad)
}


def check_optimizer(name: str, value: object) -> None:
    checks.instance(name, value, Optimizer, "fastequiv.SGD(lr=0.1)")
