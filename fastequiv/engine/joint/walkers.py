"""Runs, twins and replicas that step side by side, and share each pass over a Hessian."""

from typing import Any

import numpy as np

from fastequiv import threads
from fastequiv.checks import Floats, InputError, Integers
from fastequiv.engine.batch import Batch
from fastequiv.engine.joint.layout import aligned_zeros, layout_of
from fastequiv.engine.native import (
    WALKER,
    RuleFailure,
    call_polled,
    check_outcome,
    doubles,
    ffi,
    lib,
    records,
)
from fastequiv.optimizers.user_rule import RuleOptimizer

# Work is in tens of nanoseconds, roughly.
_WORTH_A_THREAD = 1000  # in each step
_TEAM_ROUND = 5_000_000  # Ctrl-C reaches a team only between its rounds
_LONGEST_ROUND = 1 << 24  # steps


class Walkers:
    """A walker for each of the batch's `questions`, which must be of one variant. The last `twins`
    of them are twins. With a batch size, each draws noise of its own."""

    def __init__(self, batch: Batch, questions: Integers, twins: int = 0) -> None:
        optimizer, options, count = batch.optimizer, batch.options, len(questions)
        self.batch, self.step = batch, 0
        self.layout = layout = layout_of(batch.problems)
        self.records = walkers = np.zeros(count, WALKER)
        if batch.rows is not None:
            walkers["problem"] = batch.rows[questions]
        walkers["initial_loss"] = batch.problems.initial_loss[walkers["problem"]]
        walkers["clip_norm"] = self._setting("clip_norm", optimizer.clip_norm or np.inf, questions)
        walkers["sharpest"] = layout.sharpest[walkers["problem"]]
        walkers["ratio"] = walkers["gradient_scale"] = walkers["growth"] = 1.0
        walkers["is_twin"][count - twins :] = 1
        self._problems = layout.fields | (layout.noise_fields if options.batch_size else {})
        self._fields: dict[str, Any] = {
            "ema": optimizer.ema,
            "measured_slot": -1,
            "noise_size": options.noise_scale**0.5,
            "seed": options.seed,
        }
        self.arrays: dict[str, Floats] = {}
        self._rule: Any = None
        if isinstance(optimizer, RuleOptimizer):
            slots = self._take_rule(optimizer, questions)
        else:
            walkers["settings"] = batch.questions["settings"][questions]
            slots = lib.fe_slots(records("fe_settings", walkers))
            check_outcome(lib.FE_UNKNOWN_VARIANT if slots < 0 else lib.FE_DONE)
        self._fields["slot_count"] = slots
        self.arrays["slots"] = aligned_zeros(count, slots, layout.stride)
        self.arrays["gradient"] = aligned_zeros(count, layout.stride)
        has_point = optimizer.ema or self._fields["measured_slot"] >= 0
        for name in ("e", "point") if has_point else ("e",):
            self.arrays[name] = aligned_zeros(count, layout.stride)
            starts = layout.start if batch.rows is None else layout.start[walkers["problem"]]
            self.arrays[name][:, : layout.size] = starts

    def _setting(self, name: str, shared: float, questions: Integers) -> Floats | float:
        return self.batch.settings[name][questions] if name in self.batch.settings else shared

    def _take_rule(self, optimizer: RuleOptimizer, questions: Integers) -> int:
        from fastequiv.engine.jit.rule_kernels import kernels_for  # which loads Numba

        rule = optimizer.definition
        self._rule = kernels_for(rule)
        values = self.arrays["rule_values"] = np.empty((len(questions), len(optimizer.values)))
        for place, name in enumerate(rule.hyperparameters):
            values[:, place] = self._setting(name, optimizer.values[place], questions)
        self._problems |= self.layout.rule_fields
        self._fields["rule"] = ffi.cast("fe_rule", self._rule.callback.address)
        self._fields["rule_value_count"] = len(optimizer.values)
        if rule.loss_at is not None:
            self._fields["measured_slot"] = rule.state_names.index(rule.loss_at)
        return rule.slots

    def __len__(self) -> int:
        return len(self.records)

    def errors(self) -> Floats:
        """Where each one's loss is measured, less the optimum."""
        return self.arrays.get("point", self.arrays["e"])[:, : self.layout.size]

    def keep(self, chosen: Integers) -> None:
        """Lets the others go."""
        self.records = self.records[chosen]
        for name, array in self.arrays.items():
            self.arrays[name] = aligned_zeros(len(chosen), *array.shape[1:])
            array.take(chosen, axis=0, out=self.arrays[name], mode="clip")

    def _step_work(self) -> int:
        size, products = self.layout.size, 1 + ("point" in self.arrays)
        each = 0.3 + size / 12
        if self.batch.options.batch_size:
            each, products = 2 * each, products + 1
        if self._rule:
            each += 20 + size * (2 + size**0.5 / 4) if self._rule.rule.vector else 2 + size / 4
        # A few walkers wait for the matrix to arrive, and many for their arithmetic.
        multiplying = products * self.layout.entry_count * (0.008 + 0.0016 * len(self))
        return int(multiplying + each * len(self)) + 1

    def advance(self, factors: Floats | None, steps: int, **notes: Any) -> int:
        """Takes some of these steps, at least one, and says how many. `notes` are the fields of an
        `fe_walk` that say what to note."""
        work = self._step_work()
        members = 1 if work < 2 * _WORTH_A_THREAD else threads.get_threads()
        members = min(members, work // _WORTH_A_THREAD + 1)
        team = ffi.new("fe_team *") if members > 1 else ffi.NULL
        fields = self._fields | {name: doubles(array) for name, array in self.arrays.items()}
        fields |= {
            "problems": self._problems,
            "walkers": records("fe_walker", self.records),
            "count": len(self),
            "step": self.step,
            "steps": min(steps, _TEAM_ROUND // work + 1 if members > 1 else _LONGEST_ROUND),
            "step_work": work,
            "factors": doubles(factors),
            "team": team,
        }
        call, horizon = ffi.new("fe_walk *", fields | notes), self.batch.horizon

        def join(_: int) -> None:
            call_polled(lib.fe_walk_together, call, horizon=horizon)

        try:
            threads.parallel_map(join, range(members))
        except RuleFailure:
            factor = 1.0 if factors is None else factors[call.step - self.step - 1]
            self._explain_failure(call.step, factor)
        self._fields["last_factor"] = call.last_factor
        taken, self.step = call.step - self.step, call.step
        threads.checkpoint(self.step, horizon)
        return int(taken)

    def _explain_failure(self, step: int, factor: float) -> None:
        """No exception passes through C, so the step is taken again from Python."""
        size, optimum = self.layout.size, self._problems["optimum"]
        optima = np.frombuffer(ffi.buffer(optimum)).reshape(-1, self.layout.stride)
        for index, problem in enumerate(self.records["problem"].tolist()):
            own = {name: array[index] for name, array in self.arrays.items()}
            state = own["e"][:size], own["slots"], optima[problem, :size], own["gradient"][:size]
            self._rule.try_step(own["rule_values"], step, factor, *state)
        raise InputError(f"{self.batch.optimizer} fails at step {step:,}")
