"""One comparison as a section, with both optimizers' curves."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from fastequiv.comparison import Comparison
from fastequiv.counts import LAST_STEP, NEVER
from fastequiv.display import Plot, Section, count, percent
from fastequiv.plots import loss_against_steps, loss_against_time

_WITHOUT_AN_ENDPOINT = 10_000  # steps to draw


def curves_of(result: Comparison, plot: Callable[..., object]) -> Callable[[Any], object]:
    """Draws both runs until well past their endpoints."""
    runs = result.reference_run, result.run
    lengths = [
        min(3 * (r.sustained or r.first or _WITHOUT_AN_ENDPOINT) + 10, LAST_STEP) for r in runs
    ]
    pair = result.reference, result.optimizer
    return partial(plot, result.problem, pair, lengths, result.q, batch_size=result.batch_size)


def _predicted(result: Comparison, method: str) -> str:
    steps = result.predicted[method]
    error = percent(result.error[method])
    return '"never"' if steps == NEVER else f"{count(steps)}, an error of {error}"


def comparison_section(result: Comparison) -> Section:
    findings = [
        f"To bring the loss down to {result.q:g} of its start, {result.reference} takes "
        f"{count(result.t0)} steps and {result.optimizer} takes {count(result.observed)}."
        if result.t0 and result.observed
        else f"The two runs do not both reach {result.q:g} of the initial loss."
    ]
    findings += filter(None, [result.advice, result.reason])
    findings += [
        f"The {method} prediction is {_predicted(result, method)}: it {verdict.words}."
        for method, verdict in result.verdict.items()
        if verdict
    ]
    plots = [
        Plot("loss-by-steps", "Loss against steps.", curves_of(result, loss_against_steps)),
        Plot(
            "loss-by-equivalent-time",
            "Loss against equivalent time. Where the curves coincide, the clock works.",
            curves_of(result, loss_against_time),
        ),
    ]
    table = result.table()
    table = replace(table, notes=[note for note in table.notes if note not in findings])
    return Section(repr(result.problem), findings, [table], plots)
