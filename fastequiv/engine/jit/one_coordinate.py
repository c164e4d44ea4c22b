"""Compiles a rule as code about one coordinate: it may clip a number, and may not reduce one.

Numba takes `np.sum(g)` of a number to be that number, which would turn a rule written for a vector
into another rule. The check is a pass of the compiler, so it knows each value's type, sees every
branch and helper, and costs a cached rule nothing.
"""

import re
from typing import Any

import numpy as np
from numba import types
from numba.core import ir, ir_utils
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import AnalysisPass, register_pass
from numba.core.typed_passes import PartialTypeInference
from numba.core.untyped_passes import LiteralPropagationSubPipelinePass
from numba.extending import overload

from fastequiv.engine.jit.pure_maths import lower_maths_as_pure
from fastequiv.engine.jit.user_code import CompileError, place_of

# By name, which serves NumPy's functions, its arrays' methods and Python's built-ins alike.
_REDUCTIONS = re.compile(
    r"(nan)?((cum)?(sum|prod)|(a|arg)?(min|max)|mean|median|std|var|percentile|quantile)"
    r"|ptp|average|any|all|count_nonzero|fsum|reduce|accumulate|trace|cov|(vector_)?norm|svd"
    r"|(arg)?sort|sorted|len|size|shape|ndim"
)
_PRODUCTS = re.compile(r"(v|vec|tensor)?dot|inner|outer|matmul|einsum")
_BY_ELEMENT = "by element"
_WRAPPERS = {"array", "asarray", "atleast_1d", "atleast_2d", "ravel", "flatten", "reshape", "copy"}


@overload(np.clip, jit_options={"forceinline": True})
def _clip_a_number(a, a_min, a_max):  # type: ignore[no-untyped-def]
    if not isinstance(a, types.Number):
        return None
    if isinstance(a_min, types.NoneType):
        return lambda a, a_min, a_max: np.minimum(a, a_max)
    if isinstance(a_max, types.NoneType):
        return lambda a, a_min, a_max: np.maximum(a, a_min)
    return lambda a, a_min, a_max: np.minimum(np.maximum(a, a_min), a_max)


class _Code:
    """One function in Numba's intermediate form, with the types that could be inferred."""

    def __init__(self, state: Any) -> None:
        self.form, self.types = state.func_ir, state.typemap

    def _source(self, variable: Any) -> Any:
        found = ir_utils.guard(ir_utils.get_definition, self.form, variable)
        return found if isinstance(found, ir.Expr) else None

    def _called(self, call: Any) -> tuple[str, list[Any]]:
        """The name of a library's function or method, and what it is applied to."""
        kind, source = self.types.get(call.func.name), self._source(call.func)
        operands = [*call.args, *(value for _, value in call.kws)]
        if isinstance(kind, types.Function):
            function = kind.typing_key
            compares = function in (min, max) and len(operands) > 1
            if compares or isinstance(function, np.ufunc):
                return _BY_ELEMENT, operands
            return getattr(function, "__name__", ""), operands
        if isinstance(kind, types.BoundFunction) and source and source.op == "getattr":
            return source.attr, [source.value, *operands]
        if not isinstance(kind, types.Dispatcher) and source and source.op == "getattr":
            return source.attr, operands
        return "", operands

    def _is_one_number(self, variable: Any) -> bool:
        """Also if it is dressed up as an array."""
        kind, source = self.types.get(variable.name), self._source(variable)
        if isinstance(kind, types.Number | types.Boolean) or getattr(kind, "ndim", None) == 0:
            return True
        if source is None:
            return False
        if source.op == "call":
            name, operands = self._called(source)
            if name in _WRAPPERS:
                return self._is_one_number(operands[0])
            return name == _BY_ELEMENT and all(map(self._is_one_number, operands))
        wraps = source.op in ("build_list", "build_tuple") and len(source.items) == 1
        by_element = source.op in ("binop", "inplace_binop", "unary")
        return (wraps or by_element) and all(map(self._is_one_number, source.list_vars()))

    def reduction(self, expression: Any) -> str | None:
        """Its name, if the expression reduces a single number."""
        operands: list[Any]
        name, operands = "", []
        if expression.op == "call":
            name, operands = self._called(expression)
        elif expression.op == "getattr":
            name, operands = expression.attr, [expression.value]
        elif expression.op == "binop":
            name, operands = expression.fn.__name__, expression.list_vars()
        if _PRODUCTS.fullmatch(name) and any(map(self._is_one_number, operands)):
            return name
        if _REDUCTIONS.fullmatch(name) and operands and self._is_one_number(operands[0]):
            return name
        return None


@register_pass(mutates_CFG=False, analysis_only=True)
class _RefuseReductions(AnalysisPass):  # type: ignore[misc]
    _name = "fastequiv_refuse_reductions"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        code = _Code(state)
        for block in state.func_ir.blocks.values():
            for expression in block.find_exprs():
                if name := code.reduction(expression):
                    function, place = state.func_id.func, expression.loc
                    raise CompileError(
                        f"a rule sees one coordinate at a time, so {function.__name__} cannot "
                        f"apply {name} across coordinates; @rule(vector=True) gives it arrays\n"
                        + place_of(function, place.line, place.filename)
                    )
        return False


class RuleCompiler(CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        # Partial inference goes on past a reduction that Numba itself would stumble over.
        passes.add_pass_after(PartialTypeInference, LiteralPropagationSubPipelinePass)
        passes.add_pass_after(_RefuseReductions, PartialTypeInference)
        lower_maths_as_pure(passes)
        passes.finalize()
        return [passes]
