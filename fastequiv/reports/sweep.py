"""A sweep as a report: the conclusion first, then the evidence."""

from collections.abc import Callable
from functools import partial
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from fastequiv import plots
from fastequiv.counts import LAST_STEP
from fastequiv.display import Plot, Section, Table, count, number, percent, rounded
from fastequiv.plots.sweep_table import by_optimizer, if_reached, optimizer_axes, steps_of
from fastequiv.sweeps.job import Job
from fastequiv.verdicts import VERDICTS

_MOST_MAPS = 6
_CASES = 4

Parts = dict[str, pd.DataFrame]  # each optimizer's cells by its label; an only one has none


def sweep_sections(job: Job, table: pd.DataFrame) -> list[Section]:
    varied = [name for name, axis in job.grid.axes.items() if len(axis.values) > 1]
    settings = [name for name in varied if name not in optimizer_axes(table)]
    rows = by_optimizer(table)
    parts = {label: table.iloc[rows[label]] for label in rows} if len(rows) > 1 else {"": table}
    if job.predictor_names:
        summary = _verdict_summary(job, table, parts, settings)
        what = "Error"
    else:
        summary = _steps_summary(job, table, parts)
        what = "Steps"
    sections = [
        Section("Maps", plots=_maps(job, parts, settings)),
        Section(f"{what} along each axis", plots=_profiles(job, table, parts, settings or varied)),
        _cases(job, table),
        Section("Set-up", tables=[_set_up(job, table)]),
    ]
    return [summary, *(section for section in sections if section.plots or section.tables)]


def _maps(job: Job, parts: Parts, settings: list[str]) -> list[Plot]:
    found: list[Plot] = []
    for (x, y), method in product(combinations(settings, 2), job.predictor_names or [""]):
        if len(found) >= _MOST_MAPS:
            break
        draw = partial(plots.validity_map, method=method) if method else plots.steps_map
        what = f"The {method} prediction" if method else "Steps"
        for label, part in parts.items():
            if method and label and not part[f"{method}_verdict"].count():
                continue
            caption = f"{what} over {x} and {y}{_for(label)}."
            found.append(Plot(f"{what}-{x}-{y}", caption, partial(_on, draw, part, x, y)))
    return found


def _profiles(job: Job, table: pd.DataFrame, parts: Parts, axes: list[str]) -> list[Plot]:
    if not job.predictor_names:
        return [
            Plot(x, f"Steps against {x}.", partial(plots.steps_against, table, x)) for x in axes
        ]
    return [
        Plot(x, f"Error against {x}{_for(label)}.", partial(plots.error_against, part, x))
        for x in axes
        for label, part in ({"": table} if x in optimizer_axes(table) else parts).items()
    ]


def _on(draw: Callable[..., object], table: pd.DataFrame, x: str, y: str, ax: Any) -> None:
    draw(table, x, y, ax=ax)


def _for(label: str) -> str:
    return f" for {label}" if label else ""


def _value(value: Any) -> str:
    return number(value) if isinstance(value, float) else rounded(value)


def _where(job: Job, row: "pd.Series[Any]") -> str:
    return ", ".join(f"{name} = {_value(row[name])}" for name in job.grid.axes)


def _row(table: pd.DataFrame, index: int) -> "pd.Series[Any]":
    return table.iloc[[index]].astype(object).iloc[0]


def _steps(value: Any) -> str:
    return count(None if pd.isna(value) else int(value))


def _statuses(table: pd.DataFrame) -> str:
    tally = table["status"].value_counts()
    listed = ", ".join(f"{n:,} {str(name).replace('_', ' ')}" for name, n in tally.items() if n)
    sentence = f"Of {len(table):,} runs: {listed}."
    if sensitive := int(table["sensitive"].sum()):
        sentence += f" {sensitive:,} are sensitive to rounding or to the horizon."
    if "t0" in table and (missing := int(table["t0"].isna().sum())):
        sentence += f" The reference does not reach the endpoint in {missing:,} cells."
    return sentence


def _verdict_summary(job: Job, table: pd.DataFrame, parts: Parts, varied: list[str]) -> Section:
    findings, rows = [], []
    for (label, part), method in product(parts.items(), job.predictor_names):
        verdicts = part[f"{method}_verdict"]
        tally, judged = verdicts.value_counts(), int(verdicts.count())
        shares = [percent(tally[name] / judged if judged else None) for name in VERDICTS]
        median = percent(part[f"{method}_error"].median()) if judged else "-"
        name = method + _for(label)
        rows.append((name, *shares, median, f"{judged:,}", f"{len(part) - judged:,}"))
        if judged:
            findings.append(
                f"The {method} prediction{_for(label)} holds in {shares[0]} of {judged:,} cells "
                f"and fails in {shares[2]}.{_deciding_axis(part, verdicts, varied)}"
            )
        elif not label:
            findings.append(f"The {method} prediction has no verdict in any cell.")
    header = ("prediction", *VERDICTS, "median error", "judged", "no verdict")
    note = (
        f"A prediction holds at an error of at most {percent(job.bounds.holds)} and fails from "
        f"{percent(job.bounds.fails)}, judged at the {job.endpoint} endpoint."
    )
    return Section(
        "Conclusion", [*findings, _statuses(table)], [Table("Pass rates", header, rows, [note])]
    )


def _deciding_axis(table: pd.DataFrame, verdicts: "pd.Series[Any]", varied: list[str]) -> str:
    """The axis, and the cut along it, that best separates the cells that hold from the rest."""
    judged = verdicts.notna().to_numpy()
    holds, best, sentence = (verdicts == "holds").to_numpy()[judged], 0.0, ""
    for name in varied:
        codes, values = pd.factorize(table[name][judged], sort=True)
        cells, passed = np.bincount(codes), np.bincount(codes, holds)
        if len(cells) < 2:
            continue
        ordered = table[name].dtype.kind in "iuf"
        if ordered:
            cells, passed = cells.cumsum()[:-1], passed.cumsum()[:-1]
        inside, outside = passed / cells, (holds.sum() - passed) / (len(holds) - cells)
        gains = cells * (len(holds) - cells) * (inside - outside) ** 2
        cut = int(gains.argmax())
        if gains[cut] > best:
            best = gains[cut]
            side = f"{name} {'<=' if ordered else '='} {_value(values.tolist()[cut])}"
            sentence = (
                f" It depends most on {name}: it holds in {percent(inside[cut])} of the cells with "
                f"{side}, and in {percent(outside[cut])} of the rest."
            )
    return sentence


def _steps_summary(job: Job, table: pd.DataFrame, parts: Parts) -> Section:
    findings = []
    for label, part in parts.items():
        steps = part[job.endpoint]
        if not steps.count():
            findings.append(f"No cell{_for(label)} reaches the {job.endpoint} endpoint.")
            continue
        best = _row(part, int(steps.argmin()))
        median = if_reached(np.median(steps_of(part), keepdims=True))[0]
        typical = "not reached" if np.isnan(median) else f"{median:,.0f}"
        findings.append(
            f"The fewest steps to the {job.endpoint} endpoint are {_steps(best[job.endpoint])}, at "
            f"{_where(job, best)}. The median{_for(label)} is {typical}."
        )
    return Section("Conclusion", [*findings, _statuses(table)])


def _cases(job: Job, table: pd.DataFrame) -> Section:
    title = "The worst cases" if job.predictor_names else "The fastest cells"
    # Worst are the cells where even the best prediction is far off.
    errors = [table[f"{method}_error"].to_numpy() for method in job.predictor_names]
    fewness = -table[job.endpoint].to_numpy(float, na_value=np.nan)
    scores = pd.Series(np.fmin.reduce(errors) if errors else fewness, dtype=float)
    counts = [*(["t0"] if job.predictor_names else []), job.endpoint, *job.predictor_names]
    rows, curves = [], []
    # Neighbouring cells often have the same counts, and would show the same picture.
    leaders = table.loc[scores.dropna().nlargest(10_000).index, counts].drop_duplicates()
    for index in leaders.index[:_CASES]:
        row = _row(table, index)
        rows.append(
            [_value(row[name]) for name in job.grid.axes] + [_steps(row[n]) for n in counts]
        )
        curves.append(Plot(f"case-{index}", _where(job, row), partial(_curves, job, index, row)))
    tables = [Table("Steps", [*job.grid.axes, *counts], rows)] if rows else []
    return Section(title, tables=tables, plots=curves)


def _curves(job: Job, index: int, row: "pd.Series[Any]", ax: Any) -> None:
    cell = job.grid.cell(job.grid.codes(np.array([index])), 0)
    problem, (q, target) = job.problem_at(cell), job.goal_at(cell)
    roles = job.roles[::-1]
    ends = [row["t0" if role == "reference" else job.endpoint] for role in roles]
    options = job.options_at("optimizer", cell)
    plots.loss_against_steps(
        problem,
        [job.optimizer_at(role, cell) for role in roles],
        [min(2 * end + 10, LAST_STEP) for end in ends],
        q or target / problem.initial_loss,
        ax,
        batch_size=options.batch_size,
        replicas=options.replicas,
        seed=options.seed,
    )


def _set_up(job: Job, table: pd.DataFrame) -> Table:
    function, bound = job.family
    problem = str(function)
    if callable(function):
        arguments = ", ".join(f"{name}={value!r}" for name, value in bound.items())
        problem = f"{getattr(function, '__name__', 'a function')}({arguments})"
    first = job.grid.cell(job.grid.codes(np.zeros(1, np.int64)), 0)
    q, target = job.goal_at(first)
    fixed = {
        "problem": problem,
        "optimizer": job.base_at("optimizer", first),
        "reference": "plain SGD at each cell's rate" if job.same_lr else job.reference,
        "q": q,
        "target": target,
        "max_steps": job.options.max_steps,
        "batch_size": job.options.batch_size,
    }
    rows = {name: str(value) for name, value in fixed.items() if value is not None}
    for name, axis in job.grid.axes.items():
        values = [_value(axis.value(code)) for code in range(min(len(axis.values), 7))]
        if len(axis.values) > 7:
            values.append("...")
        rows[name] = ", ".join(values)
        if axis.numeric and len(axis.values) > 7:
            low, high = table[name].min(), table[name].max()
            rows[name] = f"{len(axis.values):,} values from {number(low)} to {number(high)}"
    return Table(f"{len(table):,} cells", ("setting", "value"), list(rows.items()))
