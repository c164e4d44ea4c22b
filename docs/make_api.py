"""Writes docs/api.md from the docstrings: `python docs/make_api.py`.

It also lists every public argument, field and result that its docstring does not explain.
"""

import dataclasses
import enum
import inspect
import pkgutil
import re
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import UnionType
from typing import Any, Protocol, get_args

PAGE = Path(__file__).with_name("api.md")
MODULES = {
    f"fe{suffix}": import_module(f"fastequiv{suffix}")
    for suffix in ("", ".families", ".schedules", ".plots", ".sphere", ".kernels", ".predictors")
}
# Public calls hand these on, but they are the library's working data and may change.
INTERNAL = {"Explanation", "Observed", "ProblemBatch"}
INTRODUCTION = """\
# API reference

`fe` stands for `import fastequiv as fe`. `help()` shows the same text, with types and examples.
`python docs/make_api.py` writes this page from the docstrings, so make changes there."""

_NAMED_SECTIONS = {"Args": "Argument", "Attributes": "Attribute", "Raises": "Raises"}
_SECTION = re.compile(r"^(Args|Attributes|Raises|Returns|Yields):\n((?: .*\n|\n(?= ))+)", re.M)
_EXAMPLE = re.compile(r"^ *>>>.*\n(?:.+\n)*", re.M)


@dataclass
class Docstring:
    """A Google-style docstring, in parts and without its examples."""

    text: str
    sections: dict[str, str]

    @classmethod
    def of(cls, value: Any) -> "Docstring":
        whole = _EXAMPLE.sub("", inspect.cleandoc(value.__doc__ or "") + "\n")
        if inspect.isclass(value) and whole.startswith(f"{value.__name__}("):
            whole = ""  # what a dataclass or a named tuple is given when it has none
        sections = {title: textwrap.dedent(body) for title, body in _SECTION.findall(whole)}
        return cls(re.sub(r"\n{3,}", "\n\n", _SECTION.sub("", whole)).strip(), sections)

    def entries(self, section: str) -> dict[str, str]:
        """What the section says of each name, or of each list of names."""
        found = re.findall(
            r"^([*\w][*\w, ]*):(.*(?:\n+ .*)*)", self.sections.get(section, ""), re.M
        )
        return {names: _one_line(meaning) for names, meaning in found}

    def explained(self, *sections: str) -> set[str]:
        return {
            name.strip("* ")
            for section in sections
            for names, meaning in self.entries(section).items()
            for name in names.split(",")
            if meaning
        }


def public_objects() -> dict[str, dict[str, Any]]:
    """Each module's functions and classes by name, then the other classes that they return."""
    groups: dict[str, dict[str, Any]] = {}
    for title, module in MODULES.items():
        values = {f"{title}.{name}": getattr(module, name) for name in module.__all__}
        groups[title] = {name: value for name, value in values.items() if callable(value)}
    found = [value for group in groups.values() for value in group.values()]
    exported, classes = len(found), _classes_by_name()
    for value in found:  # grows, since a result may hold further results
        for name in sorted(_names_in_results(value) - INTERNAL):
            found += [kind for kind in classes.get(name, []) if _is_new(kind, value, found)]
    results = {kind.__name__: kind for kind in found[exported:]}
    return groups | {"Results": dict(sorted(results.items()))}


def _classes_by_name() -> dict[str, list[type]]:
    classes: dict[str, list[type]] = {}
    for item in pkgutil.walk_packages(MODULES["fe"].__path__, "fastequiv."):
        for name, value in vars(import_module(item.name)).items():
            if inspect.isclass(value) and value.__module__ == item.name and name[0] != "_":
                classes.setdefault(name, []).append(value)
    return classes


def _is_new(kind: type, user: Any, found: list[Any]) -> bool:
    """Of two classes with one name, the user means the one that its module has."""
    meant = getattr(sys.modules[user.__module__], kind.__name__, kind)
    return meant is kind and not any(kind is other for other in found)


def _names_in_results(value: Any) -> set[str]:
    """The words in its results' types, and in the unions that those stand for."""
    names = re.findall(r"\w+", " ".join(map(str, _result_annotations(value))))
    known = vars(sys.modules[value.__module__])
    unions = [known[name] for name in names if isinstance(known.get(name), UnionType)]
    return {*names, *(kind.__name__ for union in unions for kind in get_args(union))}


def _result_annotations(value: Any) -> Iterator[Any]:
    if not inspect.isclass(value):
        yield inspect.signature(_function(value)).return_annotation
        return
    annotations = inspect.get_annotations(value)
    yield from (annotations[name] for name in fields(value) if name in annotations)
    for member in members(value).values():
        yield from _result_annotations(member)


def _function(value: Any) -> Any:
    """The plain function behind a property, a class method or a compiled function."""
    for attribute in ("fget", "func", "__func__", "py_func"):
        value = getattr(value, attribute, value)
    return value


def _is_property(value: Any) -> bool:
    return isinstance(value, property | cached_property)


def _own_bases(kind: type) -> list[type]:
    package = kind.__module__.split(".")[0]
    return [base for base in kind.__mro__ if base.__module__.split(".")[0] == package]


def fields(kind: type) -> list[str]:
    """The public values that an instance holds, or an enumeration's members."""
    if issubclass(kind, enum.Enum):
        return list(kind.__members__)
    if dataclasses.is_dataclass(kind):
        names = [item.name for item in dataclasses.fields(kind)]
    else:
        names = list(getattr(kind, "_fields", ()))
    return [name for name in names if name[0] != "_"]


def members(kind: type) -> dict[str, Any]:
    """Public methods and properties. An override without a docstring keeps the one above it."""
    found: dict[str, Any] = {}
    for base in reversed(_own_bases(kind)):
        for name, member in vars(base).items():
            is_public = name[0] != "_" or name == "__call__"
            function = _function(member)
            is_defined = inspect.isfunction(function) and function.__name__ == name  # no alias
            if is_public and is_defined and (function.__doc__ or name not in found):
                found[name] = member
    return found


def parameters(value: Any) -> list[inspect.Parameter]:
    if inspect.isclass(value):
        is_built = any({"__init__", "_fields"} & vars(base).keys() for base in _own_bases(value))
        if not is_built or issubclass(value, enum.Enum) or Protocol in value.__bases__:
            return []
    every = inspect.signature(_function(value)).parameters.values()
    return [item for item in every if item.name not in ("self", "cls") and item.name[0] != "_"]


def gaps(name: str, value: Any, is_called: bool = True) -> Iterator[str]:
    """What the docstrings of a function or class leave out, or explain though it is not there.

    Args:
        name: What to call it.
        value: The function or class.
        is_called: False for a class that users only receive, whose constructor is not theirs.
    """
    docstring = Docstring.of(value if inspect.isclass(value) else _function(value))
    if not docstring.text:
        yield f"{name} has no description"
    arguments = [item.name for item in parameters(value)]
    needed = arguments if is_called else []
    explained = docstring.explained("Args", "Attributes")
    if inspect.isclass(value):
        needed = list(dict.fromkeys(needed + fields(value)))
        for key, member in members(value).items():
            if not (_is_property(member) and key in explained):
                yield from gaps(f"{name}.{key}", member)
    elif not _is_property(value):
        has_result = inspect.signature(_function(value)).return_annotation not in (None, "None")
        if has_result and not docstring.sections.keys() & {"Returns", "Yields"}:
            yield f"{name} does not explain its result"
    if missing := [key for key in needed if key not in explained]:
        yield f"{name} does not explain {', '.join(missing)}"
    if unknown := sorted(docstring.explained("Args") - set(arguments)):
        yield f"{name} has no argument {', '.join(unknown)}"


def all_gaps() -> list[str]:
    found = []
    for title, group in public_objects().items():
        for name, value in group.items():
            found += gaps(name, value, is_called=title != "Results")
    for title, module in MODULES.items():
        explained = Docstring.of(module).explained("Attributes")
        for name in module.__all__:
            value = getattr(module, name)
            if not (callable(value) or inspect.ismodule(value) or name in explained):
                found.append(f"{title} does not explain {name}")
    return found


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _call(name: str, value: Any) -> str:
    bare = [item.replace(annotation=item.empty) for item in parameters(value)]
    call = re.sub(r"<function (\w+) at \w+>", r"\1", f"{name}{inspect.Signature(bare)}")
    lines = textwrap.fill(call, 96, subsequent_indent="    ", break_on_hyphens=False)
    return f"```text\n{lines}\n```"


def _table(heading: str, entries: dict[str, str]) -> str:
    rows = [f"| {heading} | Meaning |", "|---|---|"]
    for names, meaning in entries.items():
        cells = ", ".join(f"`{name}`" for name in names.split(", ")), meaning.replace("|", r"\|")
        rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows)


def _explanation(docstring: Docstring, properties: dict[str, str]) -> Iterator[str]:
    yield docstring.text
    for section, heading in _NAMED_SECTIONS.items():
        entries = docstring.entries(section)
        if section == "Attributes":
            entries = entries | {
                key: text for key, text in properties.items() if key not in entries
            }
        if section == "Raises":
            for result in ("Returns", "Yields"):
                if result in docstring.sections:
                    yield f"**{result}:** {docstring.sections[result].strip()}"
        if entries:
            yield _table(heading, entries)


def _entry(name: str, value: Any, listed: dict[Any, str], is_called: bool) -> Iterator[str]:
    yield f"### `{name}`"
    if not inspect.isclass(value):
        yield _call(name, value)
        yield from _explanation(Docstring.of(_function(value)), {})
        return
    if is_called and "Args" in Docstring.of(value).sections:
        yield _call(name, value)
    own = members(value)
    parent = next((base for base in value.__mro__[1:] if base in listed), None)
    if parent:
        own = {key: member for key, member in own.items() if members(parent).get(key) is not member}
    properties = {
        key: _one_line(Docstring.of(member).text)
        for key, member in own.items()
        if _is_property(member) and member.__doc__
    }
    yield from _explanation(Docstring.of(value), properties)
    if parent:
        yield f"It is a subclass of {_link(listed[parent])}."
    for key, member in own.items():
        if not _is_property(member):
            yield f"#### `{value.__name__}.{key}`"
            yield _call(key, member)
            yield from _explanation(Docstring.of(_function(member)), {})


def _link(name: str) -> str:
    return f"[`{name}`](#{name.replace('.', '').lower()})"


def page() -> str:
    groups = public_objects()
    listed = {value: name for group in groups.values() for name, value in group.items()}
    blocks = [INTRODUCTION]
    for title, group in groups.items():
        if title == "Results":
            blocks += ["## Results", "The other classes that the calls above return."]
        else:
            blocks += [f"## `{title}`", *_explanation(Docstring.of(MODULES[title]), {})]
        blocks.append(" ·\n".join(map(_link, group)))
        for name, value in group.items():
            blocks += _entry(name, value, listed, is_called=title != "Results")
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    sys.exit("\n".join(all_gaps()) or 0)
