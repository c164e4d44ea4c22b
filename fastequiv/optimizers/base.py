"""What all optimizers share, and what each declares about itself."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cache, partial, wraps
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

from fastequiv import checks
from fastequiv.checks import BELOW_ONE, NON_NEGATIVE, POSITIVE, UNIT, Floats, InputError, Interval
from fastequiv.optimizers.clock_forms import AsSGD, Numbers, StartupForm
from fastequiv.schedules import Schedule, ScheduleLike, as_schedule

RATE = Interval(1e-100, 1e50)

# Any other number must not be negative.
_RANGES = {
    "lr": RATE,
    "dampening": UNIT,
    "preconditioner": UNIT,
    **dict.fromkeys(("momentum", "alpha", "ema"), BELOW_ONE),
}
# These choose among torch's implementations of one rule, so they change nothing here.
_WITHOUT_EFFECT = ("foreach", "fused", "capturable", "differentiable")

_LONGEST_SCAN, _FACTORS_AT_ONCE = 3 * 10**7, 1 << 17  # steps of a schedule

_Class = TypeVar("_Class", bound=type)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def optimizer_class(cls: _Class) -> _Class:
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


def _betas(name: str, value: Any) -> tuple[float, ...]:
    betas = checks.numbers(name, value, BELOW_ONE)
    if len(betas) != 2:
        raise InputError(f"betas must be two numbers in {BELOW_ONE}, got {checks.shown(value)}")
    return tuple(betas.tolist())


@cache
def _checks_of(kind: type) -> dict[str, Callable[[str, Any], Any]]:
    """An argument is checked as the kind of value that its default is."""
    found: dict[str, Callable[[str, Any], Any]] = {}
    for item in dataclasses.fields(kind):
        if isinstance(item.default, bool):
            found[item.name] = checks.flag
        elif isinstance(item.default, float):
            found[item.name] = partial(checks.number, allowed=_RANGES.get(item.name, NON_NEGATIVE))
        elif item.name == "betas":
            found[item.name] = _betas
    return found


@optimizer_class
class Optimizer:
    """What all optimizers share. They are frozen; `replace` gives a changed copy.

    Args:
        schedule: Factors on `lr`: one of `fastequiv.schedules`, an array, or a function of the
            number of updates so far.
        ema: If above 0, the loss is measured at a moving average of the weights, which keeps this
            fraction of itself at each step.
        clip_norm: If given, a gradient with a larger norm is scaled down to it before each step, as
            by `torch.nn.utils.clip_grad_norm_`. Weight decay is added after that.
    """

    schedule: ScheduleLike | None = field(default=None, kw_only=True)
    ema: float = field(default=0.0, kw_only=True)
    clip_norm: float | None = field(default=None, kw_only=True)

    # What a subclass declares. Each default takes the slow path that is right for any optimizer.
    rule: ClassVar[str | None] = None  # its file in csrc/rules/
    linear_rule: ClassVar[bool] = False  # its steps are linear in the gradients
    coordinatewise: ClassVar[bool] = False  # no coordinate sees another
    ignores_basis: ClassVar[bool] = False  # a rotation of the problem rotates its run
    forgets: ClassVar[bool] = False  # under noise, its state can come to a steady level

    def __post_init__(self) -> None:
        values = self.__dict__
        for name, check in _checks_of(type(self)).items():  # type: ignore[arg-type]
            values[name] = check(name, values[name])
        values["schedule"] = self.rate_schedule
        if self.clip_norm is not None:
            values["clip_norm"] = checks.number("clip_norm", self.clip_norm, POSITIVE)
            values["linear_rule"] = values["coordinatewise"] = False

    def startup_form(self, s: Numbers) -> StartupForm | None:
        """Declares the full clock at a constant rate.

        Args:
            s: The settings to write it in: the optimizer's own, or a sweep's columns. The choice
                of form may depend on `self` only through which of its settings are 0.

        Returns:
            The closed form, or None to have the clock stepped from its definition.
        """
        return None

    def steady_form(self, s: Numbers) -> AsSGD | None:
        """Declares `lim U/T`.

        Args:
            s: As in `startup_form`.

        Returns:
            A form with the same limit, or None to have it found from the definition.
        """
        return None

    def clock_ceiling(self, sizes: Floats) -> Floats | None:
        """Declares a bound on a clock that is stepped, so that a prediction can be "never".

        Args:
            sizes: The gradients' sizes.

        Returns:
            What `U` cannot pass for each, or None if that is not known.
        """
        return None

    @property
    def counts_steps(self) -> bool:
        """Whether a step may depend on its number, and not only on x and the slots."""
        return True

    @property
    def takes_vectors(self) -> bool:
        """Whether its rule is a function of all the coordinates at once."""
        return False

    @property
    def decays_in_gradient(self) -> bool:
        """Whether a built-in rule adds `weight_decay·x` to its gradient."""
        is_decoupled = getattr(self, "decoupled_weight_decay", False)
        return bool(getattr(self, "weight_decay", 0)) and not is_decoupled

    @property
    def largest_rate(self) -> float:
        """`lr` times the schedule's largest factor; infinite if that cannot be found."""
        lr, schedule = self.settings["lr"], self.rate_schedule
        if schedule is None:
            return lr
        if schedule.end is None or schedule.end > _LONGEST_SCAN:
            return math.inf
        begins = range(0, schedule.end + 1, _FACTORS_AT_ONCE)
        return lr * max(float(schedule.factors(at, at + _FACTORS_AT_ONCE).max()) for at in begins)

    @property
    def name(self) -> str:
        """What it is called, such as "SGD"."""
        return type(self).__name__

    @property
    def rate_schedule(self) -> Schedule | None:
        """The `schedule`, whatever form it was given in."""
        return None if self.schedule is None else as_schedule(self.schedule)

    @property
    def linear(self) -> bool:
        """Whether its endpoints can be found for all time, without stepping."""
        return self.linear_rule and self.schedule is None and self.ema == 0

    @property
    def preconditioning(self) -> float:
        """The power of the curvature by which it divides the gradient."""
        return 0.0

    @property
    def memory(self) -> float:
        """The steps that its slowest average spans. Any setting just below 1 counts as one."""
        others = (value for name, value in self.settings.items() if name not in ("lr", "clip_norm"))
        keeps = [value for value in others if value < 1]
        return 1 / (1 - max([0.0, *keeps]))

    @property
    def momentum_setting(self) -> str | None:
        """The name of the setting that averages its gradients, if that is above 0."""
        return next((name for name in ("momentum", "beta1") if self.settings.get(name)), None)

    @property
    def arguments(self) -> dict[str, Any]:
        """Every argument by name, those shared by all optimizers last."""
        fields = sorted(dataclasses.fields(self), key=lambda item: item.kw_only is True)
        return {item.name: getattr(self, item.name) for item in fields}

    @property
    def settings(self) -> dict[str, float]:
        """The arguments that are single numbers or flags, with `betas` as `beta1` and `beta2`."""
        found = self.arguments
        del found["schedule"]
        if self.clip_norm is None:
            del found["clip_norm"]
        if isinstance(found.get("betas"), tuple):
            found["beta1"], found["beta2"] = found.pop("betas")
        return found

    @property
    def defaults(self) -> dict[str, Any]:
        """The default of every argument that has one."""
        return {item.name: item.default for item in dataclasses.fields(self)}

    def replace(self, **changes: Any) -> Self:
        """A copy with other arguments.

        Args:
            **changes: New values by name. `beta1` and `beta2` set one of the `betas`.

        Returns:
            The copy.
        """
        if hasattr(self, "betas") and changes.keys() & {"beta1", "beta2"}:
            betas = changes.get("betas", self.betas)
            changes["betas"] = changes.pop("beta1", betas[0]), changes.pop("beta2", betas[1])
        return dataclasses.replace(self, **changes)

    def described(self, without: Collection[str] = ()) -> str:
        """The optimizer as it prints.

        Args:
            without: Arguments to leave out.

        Returns:
            The name, the rate, and the arguments that are not at their defaults.
        """
        defaults = self.defaults
        shown = (
            f"{name}={value!r}"
            for name, value in self.arguments.items()
            if name not in without and (name == "lr" or value != defaults.get(name))
        )
        return f"{self.name}({', '.join(shown)})".removesuffix("()")

    def __repr__(self) -> str:
        return self.described()


def check_optimizer(name: str, value: object) -> None:
    checks.instance(name, value, Optimizer, "fastequiv.SGD(lr=0.1)")
    if type(value) is Optimizer:
        raise InputError(f"{name} must be an optimizer with a rule, such as fastequiv.SGD(lr=0.1)")
