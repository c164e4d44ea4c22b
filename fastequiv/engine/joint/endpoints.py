"""The endpoints of joint runs, many at a time."""

import numpy as np
from numpy.typing import NDArray

from fastequiv import threads
from fastequiv.checks import Integers
from fastequiv.engine import watching
from fastequiv.engine.batch import Batch
from fastequiv.engine.joint.layout import Layout, layout_of
from fastequiv.engine.joint.walkers import Walkers
from fastequiv.engine.native import GOAL, Records, lib, no_crossings, records
from fastequiv.engine.options import most_steps
from fastequiv.engine.outcomes import Outcomes, judged
from fastequiv.engine.stepping import frozen_from
from fastequiv.grouping import alike, distinct

_LEAST_CALM = 5  # coordinates; with fewer, a twin costs little beside the chance of a second start
_PARTED = 1e-6  # a relative gap to its twin that no calm run has
_LANES = 8
_MOST_RUNS = 64  # of a task: enough to hide the reading of a Hessian
_CACHEFUL, _DENSE_CACHEFUL = 1 << 13, 1 << 18  # coordinates of a task's runs
_FILLS_THE_CORES = 1 << 17  # coordinates
_FEWEST_FACTORS, _MOST_FACTORS = 256, 1 << 15


def answer(batch: Batch) -> Outcomes:
    """A question is answered by its run alone if that stays calm, and otherwise with a twin."""
    has_room = batch.is_one_run and batch.problems.dense is not None
    return judged((_twin_first if has_room else _calm_first)(batch), batch, "step")


def _calm_first(batch: Batch) -> Records:
    crossings, needs_twin = no_crossings(len(batch)), ~_may_be_calm(batch)
    if len(hopeful := np.flatnonzero(~needs_twin)):
        crossings[hopeful] = _watch(batch[hopeful], expects_calm=True)
    if len(rest := np.flatnonzero(needs_twin | (crossings["first_doubt"] >= 0))):
        crossings[rest] = _watch(batch[rest], expects_calm=False)
    return crossings


def _twin_first(batch: Batch) -> Records:
    """The same answers. A lone run mostly waits for its Hessian, so its twin costs little."""
    crossings = _watch(batch, expects_calm=False)
    could_be_cleared = (crossings["first_doubt"] >= 0) & (crossings["spread"] < _PARTED)
    if could_be_cleared.any() and _may_be_calm(batch).all():
        chosen = np.flatnonzero(could_be_cleared)
        calm = _watch(batch[chosen], expects_calm=True)
        is_clear = calm["first_doubt"] < 0
        crossings[chosen[is_clear]] = calm[is_clear]
    return crossings


def _may_be_calm(batch: Batch) -> NDArray[np.bool_]:
    """A divisor that forgets about as fast as the momentum does can feed a swing that is too small
    to show in the loss."""
    optimizer = batch.optimizer
    if optimizer.rule is None or layout_of(batch.problems).size < _LEAST_CALM:
        return np.zeros(len(batch), np.bool_)
    settings = optimizer.settings | dict(batch.settings)
    momentum = settings.get("beta1", settings.get("momentum", 0.0))
    keeps = settings.get("beta2", settings.get("alpha", 1.0))
    return np.broadcast_to((momentum == 0) | (4 * (1 - keeps) <= 1 - momentum), len(batch))


def _watch(batch: Batch, expects_calm: bool) -> Records:
    layout, crossings = layout_of(batch.problems), no_crossings(len(batch))

    def work(task: tuple[Integers, Integers]) -> None:
        questions, runs = task
        crossings[questions] = _Watch(batch, questions, runs, expects_calm).crossings()

    tasks = _tasks(batch, layout)
    if layout.size >= _FILLS_THE_CORES:
        for task in tasks:
            work(task)
    else:
        threads.parallel_map(work, tasks)
    return crossings


def _tasks(batch: Batch, layout: Layout) -> list[tuple[Integers, Integers]]:
    """The questions of each task, and which of its runs each one watches."""
    count = len(batch)
    if batch.is_one_run:
        return [(np.arange(count), np.zeros(count, np.int64))]
    columns = [*batch.settings.values(), *([] if batch.rows is None else [batch.rows])]
    tasks = []
    # A rule's variant depends on which of its settings are 0.
    for questions in alike([column == 0 for column in batch.settings.values()], count):
        examples, runs = distinct([column[questions] for column in columns], len(questions))
        length = _runs_of_a_task(len(examples), layout)
        for chosen in alike([runs // length], len(runs)):
            tasks.append((questions[chosen], runs[chosen] % length))
    return tasks


def _runs_of_a_task(runs: int, layout: Layout) -> int:
    """A share for each thread, in whole vectors."""
    most = min(_MOST_RUNS, (_DENSE_CACHEFUL if layout.entry_count else _CACHEFUL) // layout.size)
    share = -(-runs // threads.get_threads())
    if most < _LANES:
        return max(min(most, share), 1)
    return min(most - most % _LANES, share + -share % _LANES)


class _Watch:
    """Some runs, with twins unless they are expected to be calm.
    Each is let go once no open question needs it."""

    def __init__(
        self, batch: Batch, questions: Integers, runs: Integers, expects_calm: bool
    ) -> None:
        self.batch, self.sustained = batch, batch.judges_sustained
        self.expects_calm, count = expects_calm, int(runs.max()) + 1
        examples = np.empty(count, np.int64)
        examples[runs] = questions
        twins = 0 if expects_calm else count
        self.walkers = Walkers(batch, np.concatenate([examples, examples[:twins]]), twins)
        self.goals = np.empty(len(questions), GOAL)
        self.goals["run"], self.goals["twin"] = runs, runs + twins
        self.goals["threshold"] = batch.thresholds[questions]
        layout, problems = self.walkers.layout, self.walkers.records["problem"][runs]
        self.goals["rounding_scale"] = layout.rounding_scale[problems]
        # Around an optimum other than 0, torch's rounding can set off a burst at any time.
        self.goals["quiet"] = np.where(layout.has_optimum[problems], 0.0, 1 / lib.fe_doubt_factor)

    def crossings(self) -> Records:
        batch, walkers = self.batch, self.walkers
        freezes_at = frozen_from(batch.optimizer)
        last_step = min(batch.horizon, most_steps(batch.problems.step_cost), freezes_at)
        found, places = no_crossings(len(self.goals)), np.arange(len(self.goals))
        while walkers.step < last_step and len(places):
            seen = found[places]
            self._take_round(seen, last_step)
            is_open = ~watching.is_answered(seen, self.sustained)
            if self.expects_calm:
                is_open &= seen["first_doubt"] < 0
            if walkers.step == freezes_at:
                ended, goals = seen[is_open], self.goals[is_open]
                watching.freeze(ended, goals["threshold"], walkers.records["ratio"][goals["run"]])
                seen[is_open] = ended
            found[places], places = seen, places[is_open]
            if walkers.step < last_step and len(places):
                self._regroup(self.goals[is_open], seen[is_open])
        return found

    def _take_round(self, seen: Records, last_step: int) -> None:
        step, schedule = self.walkers.step, self.batch.optimizer.rate_schedule
        steps, factors = last_step - step, None
        if schedule:
            steps = min(steps, max(step // 4, _FEWEST_FACTORS), _MOST_FACTORS)
            factors = schedule.factors(step, step + steps)
        self.walkers.advance(
            factors,
            steps,
            goals=records("fe_goal", self.goals),
            crossings=records("fe_crossings", seen),
            goal_count=len(seen),
            sustained=self.sustained,
            expects_calm=self.expects_calm,
        )

    def _regroup(self, goals: Records, seen: Records) -> None:
        """A twin that has put every later step in doubt has nothing more to tell."""
        is_lost = seen["spread"] * lib.fe_doubt_factor > 1
        goals["twin"][is_lost] = goals["run"][is_lost]
        needed = np.union1d(goals["run"], goals["twin"])
        if len(needed) < len(self.walkers):
            self.walkers.keep(needed)
            for name in ("run", "twin"):
                goals[name] = needed.searchsorted(goals[name])
        self.goals = goals
