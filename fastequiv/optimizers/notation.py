"""Optimizers written as text, the way they print: `SGD(lr=0.1, momentum=0.9)`."""

import ast
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastequiv import checks
from fastequiv.checks import InputError
from fastequiv.optimizers import BUILT_IN, Optimizer
from fastequiv.optimizers.signs import SHIPPED
from fastequiv.optimizers.user_rule import Rule

_KINDS: dict[str, Callable[..., Optimizer]] = {**BUILT_IN, **SHIPPED}
_NOTATION = re.compile(r"(?:(?P<file>.+\.py):)?(?P<name>\w+)\s*(?P<call>\(.*\))?", re.DOTALL)


def parse_optimizer(text: str, folder: Path = Path(), **changes: Any) -> Optimizer:
    """A name in any letter case, or `file.py:Name` for a rule of your own, with or without
    arguments in brackets. Only that file is run; the arguments must be literals.

    Args:
        text: The optimizer as it prints.
        folder: Where a relative `file.py` is.
        **changes: Settings that replace those in the text.

    Returns:
        The optimizer.
    """
    written = _NOTATION.fullmatch(text.strip()) if isinstance(text, str) else None
    if written and written["call"]:
        checks.ungrouped("the optimizer", written["call"])
    try:
        call = ast.parse(f"f{written['call'] or '()'}", mode="eval").body if written else None
        if not written or not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            raise SyntaxError
        positional = [ast.literal_eval(node) for node in call.args]
        named = {
            str(item.arg): (ast.unparse if item.arg == "schedule" else ast.literal_eval)(item.value)
            for item in call.keywords
        }
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise InputError(
            f"an optimizer must be written like adam or 'SGD(lr=0.1, momentum=0.9)', "
            f"got {checks.shown(text)}"
        ) from None
    if written["file"]:
        kind: Callable[..., Optimizer] = _rule_in(folder / written["file"], written["name"])
    else:
        spelt = {name.lower(): name for name in _KINDS}.get(written["name"].lower())
        kind = _KINDS[checks.choice("optimizer", spelt or written["name"], _KINDS)]
    try:
        # Every argument goes by name, so that a change replaces one that was given by position.
        written_out = inspect.signature(kind).bind_partial(*positional).arguments
        if twice := written_out.keys() & named.keys():
            raise TypeError(f"{min(twice)} is given twice")
        return kind(**written_out | named | changes)
    except TypeError as error:
        raise InputError(f"{text}: {error}") from None


def names_in(path: Path) -> dict[str, Any]:
    """Runs a user's Python file, and gives what it defines."""
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    scope: dict[str, Any] = {"__name__": "fastequiv_user_file", "__file__": str(path)}
    try:
        exec(compile(path.read_bytes(), path, "exec"), scope)
    except Exception as error:
        raise InputError(f"{path} does not run: {type(error).__name__}: {error}") from error
    return scope


def _rule_in(path: Path, name: str) -> Rule:
    rules = {key: value for key, value in names_in(path).items() if isinstance(value, Rule)}
    if not rules:
        raise InputError(f"{path} defines no function with @fastequiv.rule")
    return rules[checks.choice(f"the rule in {path}", name, rules)]
