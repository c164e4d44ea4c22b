"""The kernels for one user's rule."""

from functools import cached_property
from types import FunctionType
from typing import Any

import numpy as np
from numba import carray, types
from numba.np.unsafe.ndarray import to_fixed_tuple

from fastequiv.checks import Floats, InputError
from fastequiv.engine.jit import loops
from fastequiv.engine.jit.compiler import callback, inlined, kernel
from fastequiv.engine.jit.one_coordinate import RuleCompiler
from fastequiv.engine.jit.user_code import CompileError, fingerprint, jitted, place_of, result_type
from fastequiv.optimizers.user_rule import Rule

_DOUBLES = types.CPointer(types.float64)
_CALLBACK = types.intc(_DOUBLES, *[types.float64] * 2, *[_DOUBLES] * 4, types.int64, types.int64)


class RuleKernels:
    def __init__(self, rule: Rule, identity: str) -> None:
        self.rule, self.identity = rule, identity
        options: dict[str, Any] = {} if rule.vector else {"pipeline_class": RuleCompiler}
        self.function = jitted(rule.function, **options)
        self.change = inlined(_adapter(rule, self.function))
        # Inlined before LLVM sees it, so that it is vectorised knowing the length of the rows.
        loop = loops.vector_update if rule.vector else loops.rule_update
        update = loops.specialised(loop, change=self.change)
        self.update = inlined(update, inline="always")

    def _kernel(self, loop: Any) -> Any:
        special = loops.specialised(loop, change=self.change, update=self.update)
        compiled = kernel(self.rule.function.__name__, self.identity)(special)

        def call(*arguments: Any) -> Any:
            try:
                return compiled(*arguments)
            except Exception:
                # Checking only now spares a rule that is in the cache any compiling.
                self._explain_failure()
                raise

        return call

    def _explain_failure(self) -> None:
        function, slots = self.rule.function, self.rule.slots
        weights = types.float64[::1] if self.rule.vector else types.float64
        numbers = [types.float64] * len(self.rule.keywords)
        result = result_type(self.function, *[weights] * (2 + slots), *numbers)
        values = list(result) if isinstance(result, types.BaseTuple) else [result]
        real = all(_is_real(value, self.rule.vector) for value in values)
        if len(values) != 1 + slots or not real or (slots == 0 and values != [result]):
            state = ", ".join(self.rule.state_names)
            wanted = f"the change to x, then the new {state}" if slots else "the change to x alone"
            wanted += ", in flat arrays" if self.rule.vector else ""
            raise CompileError(
                f"{function.__name__} must return {wanted}, but returns {result}\n"
                + place_of(function, max(line or 0 for *_, line in function.__code__.co_lines()))
            ) from None

    @cached_property
    def advance(self) -> Any:
        return self._kernel(loops.advance)

    @cached_property
    def drift(self) -> Any:
        return self._kernel(loops.drift)

    @cached_property
    def sample(self) -> Any:
        return self._kernel(loops.sample)

    @cached_property
    def probe(self) -> Any:
        return self._kernel(_probe)

    @cached_property
    def _one_step(self) -> Any:
        scope = {"update": self.update, "value_count": len(self.rule.hyperparameters)}
        return kernel(self.rule.function.__name__, self.identity)(_bound(_one_step, **scope))

    @cached_property
    def callback(self) -> Any:
        """An `fe_rule`, for the joint kernel."""
        counts = {"value_count": len(self.rule.hyperparameters), "slot_count": self.rule.slots}
        try:
            function = _bound(_called_from_c, one_step=self._one_step, **counts)
            return callback(function, _CALLBACK, self.identity)
        except Exception:
            self._explain_failure()
            raise

    def try_step(self, values: Floats, step: int, factor: float, *arrays: Floats) -> None:
        """What `callback` does, but with the rule's own exception."""
        try:
            self._one_step(values, float(step), factor, *arrays)
        except Exception as error:
            function = self.rule.function
            raise InputError(
                f"{function.__name__} fails at step {step:,}, on {len(arrays[0]):,} coordinates: "
                f"{error}\n{place_of(function)}"
            ) from None


def _is_real(kind: Any, is_vector: bool) -> bool:
    if is_vector and not (isinstance(kind, types.Array) and kind.ndim == 1):
        return False
    return isinstance(kind.dtype if is_vector else kind, types.Float | types.Integer)


def _bound(function: Any, **constants: Any) -> FunctionType:
    return FunctionType(function.__code__, globals() | constants, function.__name__)


# A copy of each function below has one rule's own values for these.
change: Any = None
update: Any = None
one_step: Any = None
value_count = slot_count = 0


def _one_step(values, step, factor, e, slots, optimum, gradient):  # type: ignore[no-untyped-def]
    settings = to_fixed_tuple(values, value_count)  # which stays in registers
    update(settings, np.full(1, step - 1), e, slots, optimum, gradient, factor)


def _called_from_c(values, step, factor, e, optimum, gradient, slots, size, stride):  # type: ignore[no-untyped-def]
    settings, state = carray(values, value_count), carray(slots, (slot_count, stride))
    x, origin, slope = carray(e, size), carray(optimum, size), carray(gradient, size)
    try:
        one_step(settings, step, factor, x, state, origin, slope)
    except Exception:
        return 1
    return 0


def _probe(settings: Any, t: float, factor: float, gradient: Floats, state: Floats) -> None:
    """Replaces x, which is the first row of `state`, and the slots by what a step adds to them."""
    slots = state[1:].copy()
    for j in range(len(gradient)):
        state[0, j] = change(settings, t, factor, state[0, j], gradient[j], slots, j)
        for row in range(len(slots)):
            state[row + 1, j] = slots[row, j] - state[row + 1, j]


def _adapter(rule: Rule, function: Any) -> Any:
    """Numba cannot spread an array over parameters, so the call is written out."""
    state = [f"slots[{row}, j]" for row in range(rule.slots)]
    values = {name: f"settings[{index}]" for index, name in enumerate(rule.hyperparameters)}
    values |= {"t": "t", "lr": f"{values['lr']} * factor"}
    # A rule on vectors may return one of its arguments in another's place.
    given = [f"{slot}.copy()" for slot in state] if rule.vector else state
    arguments = ", ".join(["x", "g", *given, *(values[name] for name in rule.keywords)])
    scope = {"rule": function, "__name__": __name__}
    exec(
        "def change(settings, t, factor, x, g, slots, j):\n"
        f"    {', '.join(['step', *state])} = rule({arguments})\n"
        "    return step",
        scope,
    )
    return scope["change"]


_known: dict[str, RuleKernels] = {}


def kernels_for(rule: Rule) -> RuleKernels:
    """Looked up by what the rule says now, so an edit to it or to its helpers takes effect."""
    identity = fingerprint(rule.function) + (" on vectors" if rule.vector else "")
    if identity not in _known:
        _known[identity] = RuleKernels(rule, identity)
    return _known[identity]
