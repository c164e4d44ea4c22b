"""A sweep, checked and ready to run: what each axis means, and what each cell asks."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from fastequiv import checks
from fastequiv.checks import InputError
from fastequiv.comparison import choose_endpoint, choose_methods
from fastequiv.engine import threads
from fastequiv.engine.plan import Plan
from fastequiv.engine.solve import batches
from fastequiv.measure import fractions_for
from fastequiv.notation import parse_optimizer
from fastequiv.optimizers import SGD, Optimizer, check_optimizer
from fastequiv.problem import Quadratic
from fastequiv.sweeps.grid import Axis, Grid, Over
from fastequiv.verdicts import Bounds

Family = Callable[..., Quadratic]
Reference = Optimizer | Literal["same_lr"] | None
Role = Literal["optimizer", "reference"]
Cell = dict[str, Any]

RUN_AXES = ("batch_size", "target", "q")
_RESULT_COLUMNS = (
    *("first", "sustained", "status", "sensitive", "floor", "interval_low", "interval_high"),
    *("endpoint", "t0", "reference_status"),
)
_METHOD_COLUMNS = ("", "_error", "_verdict")
_SECONDS_A_CHUNK = 0.25
_MOST_CHUNKS = 20_000
_MOST_DAYS = 7


def settings_named(optimizer: Optimizer) -> list[str]:
    names = list(optimizer.arguments)
    return names + ["beta1", "beta2"] * ("betas" in names)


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
        **plan: Any,
    ) -> None:
        self.problem, self.grid = problem, Grid(over)
        self.plan, self.bounds = Plan(**plan), Bounds(holds, fails)
        self._fixed: Cell = {"optimizer": optimizer, "q": q, "target": target}
        self._built: tuple[object, Quadratic] | None = None
        self.same_lr = isinstance(reference, str) and reference == "same_lr"
        self.reference: Any = SGD() if self.same_lr else reference
        if self.reference is not None:
            checks.instance("reference", self.reference, Optimizer, "SGD(lr=0.1) or 'same_lr'")
        elif methods is not None:
            raise InputError("methods needs a reference optimizer to predict from")
        self._name_axes(self._bases())
        pairs = self._probed_optimizers()
        members = [one for pair in pairs for one in pair]
        self.endpoint = choose_endpoint(endpoint, members, self.plan.max_steps)
        if not self.plan.sustained:
            if endpoint == "sustained":
                raise InputError("endpoint='sustained' needs sustained=True")
            self.endpoint = "first"
        self.methods: tuple[str, ...] = ()
        if self.reference is not None:
            self.methods = choose_methods(methods)
        results = [*_RESULT_COLUMNS, *(m + end for m in self.methods for end in _METHOD_COLUMNS)]
        for axis in self.grid.axes.keys() & results:
            owner = next(owner for owner, axes in self.owned.items() if axis in axes)
            raise InputError(f"{axis} is also a column of results: write {owner}.{axis}")
        self._check_and_cost(members)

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

    def _name_axes(self, bases: list[Optimizer]) -> None:
        """Fills `owned`: for the problem and for each optimizer, its axes and their own names."""
        takes = {
            "problem": self._problem_parameters(),
            "optimizer": [name for base in bases for name in settings_named(base)],
            "reference": settings_named(self.reference) if self.reference else [],
        }
        self.owned: dict[str, dict[str, str]] = {owner: {} for owner in takes}
        for axis in self.grid.axes.keys() - {"optimizer", *RUN_AXES}:
            prefix, _, name = axis.rpartition(".")
            candidates = [prefix] if prefix else ["problem", "optimizer"]
            owners = [owner for owner in candidates if name in takes.get(owner, ())]
            if len(owners) > 1:
                raise InputError(f"{axis} is ambiguous: write problem.{axis} or optimizer.{axis}")
            if not owners:
                known = [*takes["problem"], *takes["optimizer"], "optimizer", *RUN_AXES]
                known += [f"reference.{name}" for name in takes["reference"]]
                hint = f"; the axes here are {', '.join(dict.fromkeys(known))}"
                if not takes["problem"]:
                    hint += ". To vary the problem, pass a family such as families.two_directions"
                raise InputError(f"{axis} cannot be swept{checks.suggestion(axis, known) or hint}")
            if name in self.owned[owners[0]].values():
                raise InputError(f"{name} is swept twice")
            self.owned[owners[0]][axis] = name
        self.owned = {owner: dict(sorted(axes.items())) for owner, axes in self.owned.items()}
        order = [*self.owned["problem"], "optimizer", *self.owned["reference"]]
        order += [axis for axis in self.grid.axes if axis in self.owned["optimizer"]]
        self.grid.order_work([axis for axis in [*order, *RUN_AXES] if axis in self.grid.axes])

    def _problem_parameters(self) -> list[str]:
        if isinstance(self.problem, Quadratic):
            return []
        if not callable(self.problem):
            checks.instance(
                "problem", self.problem, Quadratic, "a Quadratic, or a function for one"
            )
        parameters = inspect.signature(self.problem).parameters.values()
        names = [
            one.name for one in parameters if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)
        ]
        given = {axis.removeprefix("problem.") for axis in self.grid.axes}
        for one in parameters:
            if one.name in names and one.default is one.empty and one.name not in given:
                raise InputError(f"the problem's function needs {one.name}; sweep it, or bind it")
        if any(one.kind is one.VAR_KEYWORD for one in parameters):
            names += [
                a.removeprefix("problem.") for a in self.grid.axes if a.startswith("problem.")
            ]
        return names

    def axes_of(self, role: Role, base: Optimizer) -> dict[str, str]:
        """The axes that set something in this optimizer, each with that setting's name."""
        axes = {a: name for a, name in self.owned[role].items() if name in settings_named(base)}
        if role == "reference" and self.same_lr and "lr" not in axes.values():
            axes |= {axis: name for axis, name in self.owned["optimizer"].items() if name == "lr"}
        return axes

    def base_at(self, role: Role, cell: Cell) -> Optimizer:
        base: Optimizer = (cell if "optimizer" in cell else self._fixed)["optimizer"]
        if role == "optimizer":
            return base
        return SGD(base.arguments["lr"]) if self.same_lr else self.reference

    def optimizer_at(self, role: Role, cell: Cell) -> Optimizer:
        base = self.base_at(role, cell)
        return base.replace(**{name: cell[axis] for axis, name in self.axes_of(role, base).items()})

    def problem_at(self, cell: Cell) -> Quadratic:
        """Cells with one problem follow each other, so keeping the last one is enough."""
        if isinstance(self.problem, Quadratic):
            return self.problem
        arguments = {name: cell[axis] for axis, name in self.owned["problem"].items()}
        key = [value if np.isscalar(value) else id(value) for value in arguments.values()]
        if (built := self._built) is None or built[0] != key:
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
        return built[1]

    def plan_at(self, role: Role, cell: Cell) -> Plan:
        sustained = self.plan.sustained if role == "optimizer" else self.endpoint == "sustained"
        batch_size = cell.get("batch_size", self.plan.batch_size)
        return replace(self.plan, sustained=sustained, batch_size=batch_size)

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

    def _probes(self, *names: str) -> list[Cell]:
        return list(self.grid.probes([name for name in names if name in self.grid.axes]))

    def _probed_optimizers(self) -> list[list[Optimizer]]:
        cells = self._probes("optimizer", *self.owned["optimizer"], *self.owned["reference"])
        return [[self.optimizer_at(role, cell) for role in self.roles] for cell in cells]

    def _check_and_cost(self, members: list[Optimizer]) -> None:
        """Tries the extreme cells, and estimates the seconds that a cell takes on one core."""
        kinds = {(one.name, one.linear, one.schedule is None, not one.ema): one for one in members}
        least, usual, self.sampled = [], [], False
        for cell in self._probes(*self.owned["problem"], *RUN_AXES):
            problem, plan = self.problem_at(cell), self.plan_at("optimizer", cell)
            if len(fractions_for(problem, *self.goal_at(cell))) > 1:
                raise InputError("to try several values of q or target, put them in over")
            for one in kinds.values():
                plan.check(problem, one)
                self.sampled |= plan.samples(one)
            least.append(np.mean([_seconds(o, plan, problem.size, 100) for o in kinds.values()]))
            usual.append(max(_seconds(one, plan, problem.size, 10**4) for one in kinds.values()))
        self.core_days = float(np.mean(least)) * self.grid.size / 86_400
        lanes = all(batches(one, plan, problem.size) for one in kinds.values())
        length = min(
            max(int(_SECONDS_A_CHUNK / max(usual)), 1024 if lanes and not members[0].linear else 8),
            1 << 15,
        )
        self.chunk_length = max(length, -(-self.grid.size // _MOST_CHUNKS))

    def check_duration(self, cores: int | None = None) -> None:
        cores = cores or threads.get_threads()
        if (days := self.core_days / cores) > _MOST_DAYS:
            raise InputError(
                f"these {self.grid.size:,} cells would take about {days:,.0f} days on {cores} "
                f"cores, and the limit is {_MOST_DAYS}: use fewer cells, steps or coordinates"
            )


def _seconds(optimizer: Optimizer, plan: Plan, size: int, steps_to_cross: int) -> float:
    if plan.skips(optimizer):
        return 4e-6 + 2e-7 * min(size, 1000)
    steps = plan.horizon(optimizer, size)
    if not plan.judges_sustained(optimizer):
        steps = min(steps, steps_to_cross)
    if batches(optimizer, plan, size):
        return 1e-6 + 6e-10 * size * steps
    return 2e-4 + 6e-10 * max(plan.width(optimizer, size), 64) * steps
