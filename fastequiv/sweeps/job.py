"""A sweep, checked and ready to run: what each axis means, and what each cell asks."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fastequiv import checks, families, predictors, threads
from fastequiv.checks import InputError
from fastequiv.comparison import choose_endpoint
from fastequiv.engine import RunOptions, may_compress, runs_side_by_side, sees_dense, step_cost
from fastequiv.grouping import distinct
from fastequiv.measure import fractions_for
from fastequiv.optimizers import SGD, Optimizer, check_optimizer
from fastequiv.optimizers.notation import parse_optimizer
from fastequiv.predictors import PREDICTORS, Predictor
from fastequiv.problems import Quadratic
from fastequiv.sweeps.axes import RUN_AXES, Owned, owned_axes, work_order
from fastequiv.sweeps.grid import Axis, Grid, Over
from fastequiv.verdicts import Bounds

Family = Callable[..., Quadratic]
Reference = Optimizer | Literal["same_lr"] | None
Role = Literal["optimizer", "reference"]
Cell = dict[str, Any]
Digests = NDArray[np.uint64]

_RESULT_COLUMNS = (
    "first",
    "sustained",
    "status",
    "sensitive",
    "floor",
    "interval_low",
    "interval_high",
    "endpoint",
    "t0",
    "reference_status",
)
_OTHER_NAMES = ("low", "high", "trusted", "method", "optimizer", *RUN_AXES)  # fields and axes
_SHAPING_SETTINGS = ("schedule", "ema", "preconditioner")
_BUILT_IN_FAMILIES = [getattr(families, name) for name in families.BY_NAME]
_COSTLY = 1 << 15  # numbers in a problem that takes longer to make than a call takes to set up
_UNREPEATABLE = 0  # stands for the digest of a problem that came out in two ways


def settings_named(optimizer: Optimizer) -> list[str]:
    return list(optimizer.arguments | optimizer.settings)


def _columns(predictor: Predictor) -> list[str]:
    return [predictor.name + ending for ending in ("", "_error", "_verdict")]


def _problem_digest(problem: Quadratic, sees_basis: bool) -> int:
    digest = hashlib.sha256(problem.basis.encode())
    arrays = problem.curvature, problem.start, problem.optimum, problem.multiplicity, problem.noise
    for array in arrays:
        digest.update(b"absent" if array is None else np.ascontiguousarray(array, "<f8").data)
    if sees_basis and (dense := problem.dense):
        matrix = np.ascontiguousarray(dense.hessian_blocks, "<f8")
        digest.update(repr(dense.rotation).encode() if dense.rotation else matrix.data)
    return int.from_bytes(digest.digest()[:8])


class Job:
    def __init__(
        self,
        problem: Quadratic | Family,
        optimizer: Optimizer | None,
        q: float | None,
        over: Over,
        *,
        target: float | None = None,
        reference: Reference = None,
        endpoint: str | None = None,
        methods: str | Sequence[str] | None = None,
        holds: float = 0.05,
        fails: float = 0.5,
        **options: Any,
    ) -> None:
        self.problem, self.grid = problem, Grid(over)
        self.options, self.bounds = RunOptions(**options), Bounds(holds, fails)
        self._fixed: Cell = {"optimizer": optimizer, "q": q, "target": target}
        self._built: tuple[object, Quadratic] | None = None
        self._digests: dict[object, int] | None = None
        self.same_lr = isinstance(reference, str) and reference == "same_lr"
        self.reference: Any = SGD() if self.same_lr else reference
        if self.reference is not None:
            checks.instance("reference", self.reference, Optimizer, "SGD(lr=0.1) or 'same_lr'")
        elif methods is not None:
            raise InputError("methods needs a reference optimizer to predict from")
        self.owned = self._owned_axes()
        self.grid.order_work(work_order(list(self.grid.axes), self.owned))
        pairs = self._probed_optimizers()
        members = [one for pair in pairs for one in pair]
        self._sees_basis = not all(one.linear_rule for one in members)
        self.endpoint = choose_endpoint(endpoint, members, self.options.max_steps)
        if not self.options.sustained:
            if endpoint == "sustained":
                raise InputError("endpoint='sustained' needs sustained=True")
            self.endpoint = "first"
        self.has_default_predictors = self.reference is not None and methods is None
        self.predictors = [] if self.reference is None else self._chosen_predictors(methods, pairs)
        self._check_column_names()
        self._try_extremes(pairs)

    def _chosen_predictors(
        self, methods: str | Sequence[str] | None, pairs: list[list[Optimizer]]
    ) -> list[Predictor]:
        chosen = predictors.choose(methods, [pair[::-1] for pair in pairs])
        if methods is None:  # an axis keeps its name, such as "curvature"
            return [one for one in chosen if self.grid.axes.keys().isdisjoint(_columns(one))]
        return chosen

    def _check_column_names(self) -> None:
        results = [*_RESULT_COLUMNS, *(name for one in self.predictors for name in _columns(one))]
        reserved = [*results, *_OTHER_NAMES]
        if taken := [name for name in results if reserved.count(name) > 1]:
            raise InputError(f"a sweep uses the name {taken[0]}: give the predictor another name")
        for owner, axes in self.owned.items():
            if taken := [axis for axis in axes if axis in results]:
                raise InputError(
                    f"{taken[0]} is also a column of results: write {owner}.{taken[0]}"
                )

    @property
    def predictor_names(self) -> list[str]:
        return [one.name for one in self.predictors]

    def keep_defaults(self, names: Sequence[str] | None) -> None:
        """Saved work goes on with the predictors that were the defaults when it began."""
        if self.has_default_predictors and names is not None and PREDICTORS.keys() >= set(names):
            self.predictors = [PREDICTORS[name] for name in names]

    def _bases(self) -> list[Optimizer]:
        if "optimizer" not in self.grid.axes:
            check_optimizer("optimizer", self._fixed["optimizer"])
            return [self._fixed["optimizer"]]
        given = self.grid.axes["optimizer"].values
        bases = [parse_optimizer(one) if isinstance(one, str) else one for one in given]
        for base in bases:
            check_optimizer("each optimizer", base)
        swept = {axis.removeprefix("optimizer.") for axis in self.grid.axes}
        swept |= {"betas"} if {"beta1", "beta2"} <= swept else set()
        labels = [base.described(without=swept) for base in bases]
        self.grid.axes["optimizer"] = Axis(np.fromiter(bases, object), labels)
        return bases

    def _owned_axes(self) -> Owned:
        ours = [name for base in self._bases() for name in settings_named(base)]
        theirs = settings_named(self.reference) if self.reference else []
        return owned_axes(list(self.grid.axes), self.problem, ours, theirs)

    def axes_of(self, role: Role, base: Optimizer) -> dict[str, str]:
        """The axes that set something in this optimizer, each with that setting's name."""
        names = settings_named(base)
        axes = {axis: name for axis, name in self.owned[role].items() if name in names}
        if role == "reference" and self.same_lr and "lr" not in axes.values():
            axes |= {axis: name for axis, name in self.owned["optimizer"].items() if name == "lr"}
        return axes

    def base_at(self, role: Role, cell: Cell) -> Optimizer:
        base: Optimizer = (cell if "optimizer" in cell else self._fixed)["optimizer"]
        if role == "optimizer":
            return base
        return SGD(base.arguments["lr"]) if self.same_lr else self.reference

    def optimizer_at(self, role: Role, cell: Cell) -> Optimizer:
        threads.poll()
        base = self.base_at(role, cell)
        return base.replace(**{name: cell[axis] for axis, name in self.axes_of(role, base).items()})

    def problem_at(self, cell: Cell) -> Quadratic:
        """Cells with one problem follow each other, so keeping the last one is enough."""
        if isinstance(self.problem, Quadratic):
            return self.problem
        key = self._problem_key(cell)
        if (built := self._built) is None or built[0] != key:
            threads.poll()
            arguments = {name: cell[axis] for axis, name in self.owned["problem"].items()}
            try:
                built = self._built = key, self.problem(**arguments)
            except (InputError, MemoryError):
                raise
            except Exception as error:
                raise InputError(
                    f"the problem's function fails at {arguments}: {error!r}"
                ) from error
            checks.instance(
                "what the problem's function returns", built[1], Quadratic, "a Quadratic"
            )
            if self._digests is not None:
                digest = self.problem_digest(built[1])
                if self._digests.setdefault(key, digest) != digest:
                    self._digests[key] = _UNREPEATABLE
        return built[1]

    def problem_digest(self, problem: Quadratic) -> int:
        """It covers a dense problem's basis if an optimizer could tell it from another."""
        return _problem_digest(problem, self._sees_basis)

    def _problem_key(self, cell: Cell) -> object:
        values = [cell[axis] for axis in self.owned["problem"]]
        return tuple(value if np.isscalar(value) else id(value) for value in values)

    def keep_digests(self) -> None:
        """From now on, notes the contents of each problem that a user's family returns."""
        self._digests = {} if self.has_users_family else None

    def digests(self, begin: int, end: int) -> Digests | None:
        """For each of these cells, the digest of the problem that it was just computed on, or else
        of the one that the family gives now."""
        if self._digests is None:
            return None
        _, codes = self.grid.work(begin, end)
        examples, places = distinct([codes[axis] for axis in self.owned["problem"]], end - begin)
        found = []
        for example in examples:
            cell = self.grid.cell(codes, example)
            key = self._problem_key(cell)
            if (digest := self._digests.pop(key, None)) is None:
                digest = self.problem_digest(self.problem_at(cell))
                self._digests.pop(key, None)
            found.append(digest)
        return np.array(found, np.uint64)[places]

    def options_at(self, role: Role, cell: Cell) -> RunOptions:
        sustained = self.options.sustained if role == "optimizer" else self.endpoint == "sustained"
        batch_size = cell.get("batch_size", self.options.batch_size)
        return replace(self.options, sustained=sustained, batch_size=batch_size)

    def goal_at(self, cell: Cell) -> tuple[Any, Any]:
        """q and target, of which one is None."""
        source = cell if {"q", "target"} & cell.keys() else self._fixed
        return source.get("q"), source.get("target")

    @property
    def roles(self) -> tuple[Role, ...]:
        return ("optimizer",) if self.reference is None else ("optimizer", "reference")

    @property
    def family(self) -> tuple[Any, dict[str, Any]]:
        """The problem's function, and the arguments bound to it by name."""
        if isinstance(self.problem, partial) and not self.problem.args:
            return self.problem.func, self.problem.keywords
        return self.problem, {}

    @property
    def shaping_axes(self) -> list[str]:
        """Cells that differ in one of these are computed by different calls."""
        axes, owned = self.grid.axes, self.owned
        settings = {**owned["optimizer"], **owned["reference"]}
        shaping = [axis for axis, name in settings.items() if name in _SHAPING_SETTINGS]
        objects = [axis for axis in axes if not axes[axis].numeric and axis not in owned["problem"]]
        return shaping + objects

    @property
    def has_users_family(self) -> bool:
        return callable(self.problem) and self.family[0] not in _BUILT_IN_FAMILIES

    def _probes(self, *names: str) -> list[Cell]:
        return list(self.grid.probes([name for name in names if name in self.grid.axes]))

    def _probed_optimizers(self) -> list[list[Optimizer]]:
        cells = self._probes("optimizer", *self.owned["optimizer"], *self.owned["reference"])
        return [[self.optimizer_at(role, cell) for role in self.roles] for cell in cells]

    def _try_extremes(self, pairs: list[list[Optimizer]]) -> None:
        """Checks the extreme cells, and notes how the work will run."""
        members = [one for pair in pairs for one in pair]
        kinds = {(o.name, o.linear, not o.schedule, not o.ema, not o.clip_norm): o for o in members}
        self.sampled, self.compresses, self.longest_horizon = False, False, 0
        self.sizes: set[int] = set()
        self.side_by_side = True  # no run takes Python work of its own
        self.is_dense = False  # some run steps in a dense problem's own basis
        self.has_costly_problems = False
        for cell in self._probes(*self.owned["problem"], *RUN_AXES):
            problem, options = self.problem_at(cell), self.options_at("optimizer", cell)
            if len(fractions_for(problem, *self.goal_at(cell))) > 1:
                raise InputError("to try several values of q or target, put them in over")
            self.sizes.add(problem.size)
            numbers = problem.dense.hessian_blocks.size if problem.dense else problem.size
            self.has_costly_problems |= numbers >= _COSTLY
            for one in kinds.values():
                options.check(problem, one)
                self.sampled |= options.samples(one)
                is_dense = sees_dense(problem, one)
                self.is_dense |= is_dense
                self.compresses |= not one.linear and may_compress(one, options, problem.size)
                self.side_by_side &= runs_side_by_side(one, options, problem.size, is_dense)
                if not one.linear:
                    horizon = options.horizon(one, step_cost(problem, one))
                    self.longest_horizon = max(self.longest_horizon, horizon)
        stepped = [pair[0] for pair in pairs if not pair[0].linear]
        self.runs_to_horizon = bool(stepped) and self.options.judges_sustained(stepped[0])
