"""Tells LLVM that the C library's mathematics has no side effects and is safe on any number.

It can then lift out of the loop over coordinates whatever depends only on the step number and the
hyperparameters, even from under an `if`, and vectorise the rest. No result changes.
"""

import re
from typing import Any

from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering

_PURE = re.compile(
    r"(numba_)?(a?(sin|cos|tan)h?|atan2|exp(2|m1)?|log(2|10|1p)?|pow|sqrt|cbrt|hypot|fmod"
    r"|erfc?|t?gamma|floor|ceil|trunc|rint)"
)


class _Lower(Lower):  # type: ignore[misc]
    def post_lower(self) -> None:
        super().post_lower()
        for function in self.module.functions:
            if function.is_declaration and _PURE.fullmatch(function.name):
                function.attributes.discard("readonly")
                # Unlike `add`, this takes attributes that llvmlite does not list.
                function.attributes.update(("readnone", "nounwind", "willreturn", "speculatable"))


@register_pass(mutates_CFG=True, analysis_only=False)
class _PureLowering(NativeLowering):  # type: ignore[misc]
    _name = "fastequiv_pure_lowering"
    lowering_class = _Lower


def lower_maths_as_pure(pipeline: Any) -> None:
    pipeline.passes = [
        (_PureLowering if step is NativeLowering else step, description)
        for step, description in pipeline.passes
    ]
