"""A sweep described in a TOML file; example.toml shows every key."""

import hashlib
import inspect
import json
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fastequiv import checks, families
from fastequiv.checks import FINITE, POSITIVE, InputError
from fastequiv.optimizers.notation import names_in, parse_optimizer
from fastequiv.readers.descriptions import FILE_KEYS, SOURCES, described_problem, start_seed
from fastequiv.sweeps.grid import MAX_CELLS, check_size
from fastequiv.sweeps.job import Job

FORMAT = 1
_MAX_BYTES = 10**8
_OPTIONS = (
    "target",
    "endpoint",
    "methods",
    "holds",
    "fails",
    "max_steps",
    "sustained",
    "batch_size",
    "replicas",
    "seed",
)
_KEYS = ("format", "title", "q", "optimizer", "reference", "problem", "over", "points", *_OPTIONS)
_ROTATION_KEYS = ("rotation", "block")
_WHOLE_AXES = ("size", *_ROTATION_KEYS)
_PROBLEM_KEYS = (
    "family",
    *SOURCES,
    "x0",
    "share",
    "gradient",
    "optimum",
    "multiplicity",
    "noise",
    *(name for name in inspect.signature(described_problem).parameters if name != "given"),
)


class Spec:
    """Reads and checks a spec, from its file unless `text` is given."""

    def __init__(self, path: Path, text: str | None = None) -> None:
        self.path, self._files = path, set[Path]()
        if text is None and (not path.is_file() or path.stat().st_size > _MAX_BYTES):
            raise InputError(f"{path} must be a file of at most {_MAX_BYTES // 10**6} MB")
        try:
            self.text = path.read_text(encoding="utf-8-sig") if text is None else text
            given = tomllib.loads(self.text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from None
        self.title = str(given.pop("title", path.stem))
        self.job = self._job(given)
        given.pop("format", None)
        self._given = given

    def digest(self) -> str:
        """What a folder of format 1 knows its spec by: its meaning, and the files that it names."""
        meaning = [self._given, list(self.job.grid.axes)]
        digest = hashlib.sha256(json.dumps(meaning, sort_keys=True, default=str).encode())
        for file in sorted(self._files):
            with file.open("rb") as content:
                digest.update(hashlib.file_digest(content, "sha256").digest())
        return digest.hexdigest()

    @contextmanager
    def _at(self, *keys: str) -> Iterator[None]:
        """Adds the place to an error: that of the first key which its message or `keys` names."""
        try:
            yield
        except InputError as error:
            lines = self.text.splitlines()
            for key in (*keys, *re.findall(r"[A-Za-z_][\w.]*\w|q", str(error))):
                start = re.compile(rf"""\s*\[*["']?{re.escape(key)}["']?\s*[=\]]""")
                if found := [number for number, line in enumerate(lines, 1) if start.match(line)]:
                    raise InputError(f"{self.path}, line {found[-1]}: {error}") from None
            raise InputError(f"{self.path}: {error}") from None

    def _refuse_unknown(self, table: dict[str, Any], known: Any, where: str) -> None:
        for key in table:
            if key not in known:
                hint = checks.suggestion(key, known) or f"; the keys are {', '.join(known)}"
                if key in _KEYS:
                    hint = "; it belongs at the top, above the first table"
                if key == "seed" and "x0_seed" in known:
                    hint = "; the start's is x0_seed, and that of sampled noise belongs at the top"
                with self._at(key):
                    raise InputError(f"{where} has no key {key}{hint}")

    def _table(self, given: dict[str, Any], key: str) -> dict[str, Any]:
        with self._at(key):
            if not isinstance(given.get(key), dict):
                raise InputError(f"the spec needs a [{key}] table; see fastequiv sweep --example")
        return dict(given[key])

    def _job(self, given: dict[str, Any]) -> Job:
        self._refuse_unknown(given, _KEYS, "the spec")
        with self._at("format"):
            if given.get("format", FORMAT) != FORMAT:
                raise InputError(f"this release reads format {FORMAT}, got {given['format']!r}")
        options = {key: given[key] for key in _OPTIONS if key in given}
        with self._at("optimizer"):
            optimizer = self._optimizer(given.get("optimizer", "SGD"))
        with self._at("reference"):
            if (reference := given.get("reference")) not in (None, "same_lr"):
                reference = self._optimizer(reference)
        table, over = self._table(given, "problem"), self._over(given)
        problem = self._problem(table, _sweeps_a_rotation(over))
        with self._at():
            return Job(problem, optimizer, given.get("q"), over, reference=reference, **options)

    def _optimizer(self, text: Any) -> Any:
        optimizer = parse_optimizer(text, self.path.parent)
        if ".py:" in text:
            self._files.add(self.path.parent / (text.strip().partition(".py:")[0] + ".py"))
        return optimizer

    def _problem(self, table: dict[str, Any], rotates: bool) -> Any:
        if "family" not in table:
            self._refuse_unknown(table, _PROBLEM_KEYS, "[problem]")
            for key in table.keys() & FILE_KEYS:
                table[key] = self.path.parent / str(table[key])
                self._files.add(table[key])
            with self._at():
                if not rotates:
                    return described_problem(**table)
                fixed = {name: table.pop(name) for name in _ROTATION_KEYS if name in table}
                return partial(families.rotated, described_problem(**table), **fixed)
        with self._at("family"):
            name = str(table.pop("family"))
            family = self._family(name)
        known = list(inspect.signature(family).parameters)
        renames_seed = name in families.BY_NAME and "seed" in known
        if renames_seed:
            known[known.index("seed")] = "x0_seed"
        self._refuse_unknown(table, known, "this family")
        if renames_seed and "x0_seed" in table:
            with self._at("x0_seed"):
                table["seed"] = start_seed(table.pop("x0_seed"), table.get("x0"))
        return partial(family, **table)

    def _family(self, name: str) -> Callable[..., Any]:
        file, _, function = name.rpartition(":")
        if not file:
            return getattr(families, checks.choice("family", name, families.BY_NAME))  # type: ignore[no-any-return]
        self._files.add(self.path.parent / file)
        found = {
            k: v for k, v in names_in(self.path.parent / file).items() if inspect.isfunction(v)
        }
        return found[checks.choice(f"the function in {file}", function, found)]

    def _over(self, given: dict[str, Any]) -> Any:
        if "points" in given:
            with self._at("points"):
                if "over" in given or not isinstance(given["points"], list):
                    raise InputError("give either an [over] table or [[points]] tables")
                parsed = {str(p["optimizer"]): None for p in given["points"] if _names_one(p)}
                parsed = {text: self._optimizer(text) for text in parsed}
            return [
                point | {"optimizer": parsed[str(point["optimizer"])]}
                if _names_one(point)
                else point
                for point in given["points"]
            ]
        axes = dict(_flattened(self._table(given, "over")))
        for name, axis in axes.items():
            if isinstance(axis, dict):
                self._refuse_unknown(axis, ("from", "to", "count", "log"), f"the range of {name}")
            with self._at(name):
                if isinstance(axis, dict):
                    axis["count"] = checks.integer("count", axis.get("count"), 1, MAX_CELLS)
        with self._at("over"):
            lists = [len(axis) for axis in axes.values() if isinstance(axis, list)]
            check_size([axis["count"] for axis in axes.values() if isinstance(axis, dict)] + lists)
        for name, axis in axes.items():
            with self._at(name):
                if isinstance(axis, dict):
                    axes[name] = _range(axis, whole=name.rpartition(".")[2] in _WHOLE_AXES)
                elif name == "optimizer":
                    axes[name] = [*map(self._optimizer, axis if isinstance(axis, list) else [axis])]
        return axes


def _sweeps_a_rotation(over: Any) -> bool:
    tables = [over] if isinstance(over, dict) else [one for one in over if isinstance(one, dict)]
    return any(name.removeprefix("problem.") in _ROTATION_KEYS for axes in tables for name in axes)


def _names_one(point: Any) -> bool:
    return isinstance(point, dict) and "optimizer" in point


def _flattened(axes: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """TOML reads `reference.lr = ...` as a table."""
    for name, axis in axes.items():
        if name in ("reference", "problem", "optimizer") and isinstance(axis, dict):
            yield from ((f"{name}.{key}", values) for key, values in axis.items())
        else:
            yield name, axis


def _range(axis: dict[str, Any], whole: bool) -> Any:
    log = checks.flag("log", axis.get("log", False))
    low, high = (
        checks.number(end, axis.get(end), POSITIVE if log else FINITE) for end in ("from", "to")
    )
    values = (np.geomspace if log else np.linspace)(low, high, axis["count"])
    if whole:
        return np.unique(values.round().astype(np.int64))
    # Predictions take values as decimals, so 3 * 0.02 must be 0.06, not 0.060000000000000005.
    return np.array([float(f"{value:.14g}") for value in values.tolist()])
