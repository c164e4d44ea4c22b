"""Optimizers that users write as a few lines of plain Python."""

from __future__ import annotations

import inspect
import pkgutil
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from types import FunctionType
from typing import Any, Self, overload

from fastequiv import checks
from fastequiv.checks import FINITE, Floats, InputError
from fastequiv.optimizers.base import RATE, Optimizer, refuse_unknown

_SHARED = {"schedule": None, "ema": 0.0, "clip_norm": None}  # with their defaults
_FORM = "def MyRule(x, g, <state...>, *, lr=..., <hyperparameters...>)"
_RETURNS = re.compile(r"^Returns:(\n .*)+\n*", re.MULTILINE)
_RESULT = (
    "Returns:\n    An `Optimizer` with these hyperparameters, `schedule`, `ema` and `clip_norm`."
)


@dataclass(frozen=True)
class Rule:
    """What `@rule` makes of a function: call it with hyperparameters to get an optimizer.

    Attributes:
        function: The update rule.
        slots: How many state values it keeps for each coordinate.
        keywords: Its keyword-only parameters in order, `t` included.
        clock_ceiling: Gives the optimizer's `clock_ceiling`, if the rule has one.
        vector: Whether it takes whole arrays.
        loss_at: The state value at which the loss is measured, or None for `x`.
    """

    function: FunctionType
    slots: int
    keywords: tuple[str, ...]
    clock_ceiling: Callable[[Optimizer, Floats], Floats | None] | None = None
    vector: bool = False
    loss_at: str | None = None

    def __new__(cls, function: FunctionType, *args: Any, **named: Any) -> Rule:
        return object.__new__(_class_named(function.__name__))

    def __post_init__(self) -> None:
        """Takes on the function's name and docstring, for `help()`."""
        function = self.function
        description = inspect.getdoc(function) or f"The update rule `{function.__name__}`."
        # What the function says that it returns is a step, which is not what this call returns.
        description = _RETURNS.sub("", description).rstrip()
        self.__dict__.update(
            __name__=function.__name__,
            __module__=function.__module__,
            __doc__=f"{description}\n\n{_RESULT}",
            __signature__=self._signature(),
        )

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """`help()` shows the signature only of what has this method, as functions do."""
        return self

    def _signature(self) -> inspect.Signature:
        defaults, parameter = self.defaults | _SHARED, inspect.Parameter
        lr, *others = (
            parameter(name, parameter.KEYWORD_ONLY, default=defaults.get(name, parameter.empty))
            for name in dict.fromkeys(["lr", *self.hyperparameters, *_SHARED])
        )
        return inspect.Signature([lr.replace(kind=parameter.POSITIONAL_OR_KEYWORD), *others])

    @property
    def hyperparameters(self) -> list[str]:
        """The names of its hyperparameters, `lr` among them."""
        return [name for name in self.keywords if name != "t"]

    @property
    def state_names(self) -> tuple[str, ...]:
        """The names of its state values."""
        return self.function.__code__.co_varnames[2 : 2 + self.slots]

    @property
    def defaults(self) -> dict[str, Any]:
        """The default of every hyperparameter that has one."""
        given = self.function.__kwdefaults__ or {}
        return {name: given[name] for name in self.hyperparameters if name in given}

    def __call__(self, lr: float | None = None, **arguments: Any) -> RuleOptimizer:
        """The rule with values for its hyperparameters.

        Args:
            lr: The rate; by default the function's own.
            **arguments: The other hyperparameters by name, and `schedule`, `ema` and `clip_norm`
                as in `Optimizer`.

        Returns:
            The optimizer.

        Raises:
            ValueError: If a name is unknown, or a value is missing or not finite.
        """
        name = self.function.__name__
        refuse_unknown(name, arguments, [*self.hyperparameters, *_SHARED])
        given = self.defaults | arguments | ({} if lr is None else {"lr": lr})
        if missing := [key for key in self.hyperparameters if key not in given]:
            raise InputError(f"{name} needs a value for {', '.join(missing)}")
        values = tuple(_hyperparameter(key, given[key]) for key in self.hyperparameters)
        return RuleOptimizer(self, values, **{key: given[key] for key in _SHARED if key in given})

    def __reduce__(self) -> tuple[Any, ...]:
        """The decorator took the function's name, so pickle could not find the function by it."""
        module, name = self.function.__module__, self.function.__qualname__
        if module != "__main__" and getattr(sys.modules.get(module), name, None) is self:
            return pkgutil.resolve_name, (f"{module}:{name}",)
        return Rule, (self.function, self.slots, self.keywords, None, self.vector, self.loss_at)

    def __repr__(self) -> str:
        return f"<rule {self.function.__name__}{inspect.signature(self.function)}>"


@cache
def _class_named(name: str) -> type[Rule]:
    """`help()` heads its page with the name of an object's class."""
    return type(name, (Rule,), {})


def _hyperparameter(name: str, value: Any) -> float:
    if name == "lr":
        return checks.number(name, value, RATE)
    return float(value) if isinstance(value, bool) else checks.number(name, value, FINITE)


@dataclass(frozen=True, repr=False)
class RuleOptimizer(Optimizer):
    """A user's rule with values for its hyperparameters.

    Attributes:
        definition: The rule.
        values: Its hyperparameters' values, in the function's order.
        schedule: Factors on `lr`; see `Optimizer`.
        ema: The decay of a moving average of the weights; see `Optimizer`.
        clip_norm: The largest norm of a gradient; see `Optimizer`.
    """

    definition: Rule
    values: tuple[float, ...]

    coordinatewise = forgets = True

    def __post_init__(self) -> None:
        super().__post_init__()
        # The kernels for one coordinate at a time measure the loss at x.
        if self.definition.vector or self.definition.loss_at is not None:
            self.__dict__["coordinatewise"] = False

    @property
    def takes_vectors(self) -> bool:
        return self.definition.vector

    @property
    def name(self) -> str:
        return self.definition.function.__name__

    @property
    def arguments(self) -> dict[str, Any]:
        own = dict(zip(self.definition.hyperparameters, self.values, strict=True))
        return own | {name: getattr(self, name) for name in _SHARED}

    @property
    def defaults(self) -> dict[str, Any]:
        return _SHARED | self.definition.defaults

    @property
    def lr(self) -> float:
        """The rate."""
        return float(self.arguments["lr"])

    @property
    def counts_steps(self) -> bool:
        return "t" in self.definition.keywords

    def clock_ceiling(self, sizes: Floats) -> Floats | None:
        declared = self.definition.clock_ceiling
        return declared(self, sizes) if declared else None

    def replace(self, **changes: Any) -> Self:
        return self.definition(**self.arguments | changes)  # type: ignore[return-value]


@overload
def rule(
    function: Callable[..., Any], *, vector: bool = False, loss_at: str | None = None
) -> Rule: ...
@overload
def rule(
    *, vector: bool = False, loss_at: str | None = None
) -> Callable[[Callable[..., Any]], Rule]: ...
def rule(
    function: Callable[..., Any] | None = None, *, vector: bool = False, loss_at: str | None = None
) -> Rule | Callable[[Callable[..., Any]], Rule]:
    """Turns an update rule into an optimizer, which Numba compiles on first use. Write `@rule`, or
    with options, `@rule(vector=True)`.

    Args:
        function: Its positional parameters are the weight `x`, its gradient `g` and any number of
            state values, which start at 0. The keyword-only ones are hyperparameters, `lr` among
            them; one named `t` receives the step number, from 1. It returns the change to `x`,
            then the new state.
        vector: Whether `x`, `g` and the state are flat arrays over all the coordinates. Otherwise
            each is one number, and a sum or a norm over them is refused.
        loss_at: The name of the state value at which the loss is measured, in place of `x`.

    Returns:
        A `Rule`: call it with hyperparameters to get an optimizer.

    >>> @rule
    ... def Clipped(x, g, *, lr=0.1, limit=1.0):
    ...     return -lr * min(max(g, -limit), limit)
    >>> Clipped(limit=0.5)
    Clipped(lr=0.1, limit=0.5)
    """
    vector = checks.flag("vector", vector)
    if function is None:
        return partial(rule, vector=vector, loss_at=loss_at)
    function = getattr(function, "py_func", function)
    if not isinstance(function, FunctionType):
        raise InputError(f"a rule must be a plain function, {_FORM}, got {checks.shown(function)}")
    code = function.__code__
    keywords = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    variadic = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    if code.co_argcount < 2 or "lr" not in keywords or variadic or function.__defaults__:
        raise InputError(
            f"a rule must have the form {_FORM}, with the * before its hyperparameters; "
            f"got {function.__name__}{inspect.signature(function)}"
        )
    if taken := [name for name in keywords if name in _SHARED]:
        raise InputError(f"every optimizer already has an argument {taken[0]}; use another name")
    made = Rule(function, code.co_argcount - 2, keywords, vector=vector, loss_at=loss_at)
    if loss_at is not None and loss_at not in made.state_names:
        raise InputError(
            f"loss_at must name one of the state values of {function.__name__}, "
            f"({', '.join(made.state_names)}), got {checks.shown(loss_at)}"
        )
    return made
