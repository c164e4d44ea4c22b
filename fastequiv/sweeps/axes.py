"""What each axis of a sweep sets: an argument of the problem, or a setting of an optimizer."""

import inspect
from collections.abc import Callable

from fastequiv import checks
from fastequiv.checks import InputError
from fastequiv.problems import Quadratic

# For "problem", "optimizer" and "reference": its axes, each with the name of what it sets.
Owned = dict[str, dict[str, str]]

RUN_AXES = ("batch_size", "target", "q")


def owned_axes(
    axes: list[str],
    problem: Quadratic | Callable[..., Quadratic],
    optimizer_settings: list[str],
    reference_settings: list[str],
) -> Owned:
    takes = {
        "problem": _parameters(problem, axes),
        "optimizer": optimizer_settings,
        "reference": reference_settings,
    }
    owned: Owned = {owner: {} for owner in takes}
    for axis in sorted(set(axes) - {"optimizer", *RUN_AXES}):
        prefix, _, name = axis.rpartition(".")
        candidates = [prefix] if prefix else ["problem", "optimizer"]
        owners = [owner for owner in candidates if name in takes.get(owner, ())]
        if len(owners) > 1:
            raise InputError(f"{axis} is ambiguous: write problem.{axis} or optimizer.{axis}")
        if not owners:
            raise InputError(f"{axis} cannot be swept{_hint(axis, takes)}")
        if name in owned[owners[0]].values():
            raise InputError(f"{name} is swept twice")
        owned[owners[0]][axis] = name
    return owned


def work_order(axes: list[str], owned: Owned) -> list[str]:
    """Slowest first, so that cells which share a problem, or a run, follow each other."""
    order = [*owned["problem"], "optimizer", *owned["reference"]]
    order += [axis for axis in axes if axis in owned["optimizer"]]
    return [axis for axis in [*order, *RUN_AXES] if axis in axes]


def _hint(axis: str, takes: dict[str, list[str]]) -> str:
    known = [*takes["problem"], *takes["optimizer"], "optimizer", *RUN_AXES]
    known += [f"reference.{name}" for name in takes["reference"]]
    hint = f"; the axes here are {', '.join(dict.fromkeys(known))}"
    if not takes["problem"]:
        hint += ". To vary the problem, pass a family such as families.two_directions"
    return checks.suggestion(axis, known) or hint


def _parameters(problem: Quadratic | Callable[..., Quadratic], axes: list[str]) -> list[str]:
    if not callable(problem):
        checks.instance("problem", problem, Quadratic, "a Quadratic, or a function for one")
        return []
    parameters = inspect.signature(problem).parameters.values()
    named = [one for one in parameters if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)]
    given = {axis.removeprefix("problem.") for axis in axes}
    for one in named:
        if one.default is one.empty and one.name not in given:
            raise InputError(f"the problem's function needs {one.name}; sweep it, or bind it")
    names = [one.name for one in named]
    if any(one.kind is one.VAR_KEYWORD for one in parameters):
        names += [axis.removeprefix("problem.") for axis in axes if axis.startswith("problem.")]
    return names
