"""The kernels for one user's rule."""

from functools import cached_property
from typing import Any

from numba import types

from fastequiv.checks import Floats
from fastequiv.engine.jit import loops
from fastequiv.engine.jit.compiler import inlined, kernel
from fastequiv.engine.jit.one_coordinate import RuleCompiler
from fastequiv.engine.jit.user_code import CompileError, fingerprint, jitted, place_of, result_type
from fastequiv.optimizers.user_rule import Rule


class RuleKernels:
    def __init__(self, rule: Rule, identity: str) -> None:
        self.rule, self.identity = rule, identity
        self.function = jitted(rule.function, pipeline_class=RuleCompiler)
        self.change = inlined(_adapter(rule, self.function))
        # Inlined before LLVM sees it, so that it is vectorised knowing the length of the rows.
        update = loops.specialised(loops.rule_update, change=self.change)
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
        parameters = 2 + slots + len(self.rule.keywords)
        result = result_type(self.function, *[types.float64] * parameters)
        values = list(result) if isinstance(result, types.BaseTuple) else [result]
        real = all(isinstance(value, types.Float | types.Integer) for value in values)
        if len(values) != 1 + slots or not real or (slots == 0 and values != [result]):
            state = ", ".join(function.__code__.co_varnames[2 : 2 + slots])
            wanted = f"the change to x, then the new {state}" if slots else "the change to x alone"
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


change: Any = None  # `loops.specialised` puts the rule here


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
    arguments = ", ".join(["x", "g", *state, *(values[name] for name in rule.keywords)])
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
    identity = fingerprint(rule.function)
    if identity not in _known:
        _known[identity] = RuleKernels(rule, identity)
    return _known[identity]
