"""The angular clock: each formula beside a simulation, and what follows from them."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fastequiv import plots, schedules, sphere, threads
from fastequiv.display import Plot, Section, Table
from fastequiv.optimizers import SGD, Adam, AdamW, Optimizer

MODEL = sphere.RandomGradients(dimension=128)
SIZES: dict[str, Any] = {"unit_gradient": MODEL.unit_gradient, "dimension": MODEL.dimension}
HEAVY = SGD(0.1, momentum=0.9, weight_decay=1e-4)
OPTIMIZERS = (
    SGD(0.1, weight_decay=1e-3),
    HEAVY,
    AdamW(1e-3, weight_decay=0.1),
    Adam(1e-3, weight_decay=1e-2),
)
IMAGENET = HEAVY.replace(schedule=sphere.per_epoch(schedules.step([30, 60, 80]), 5000))
IMAGENET_STEPS = 90 * 5000
STEPS = 200_000
DROP, WITHIN = 10, 0.05


def run() -> Section:
    experiments: list[Callable[[], Section]] = [
        _equilibrium,
        _recovery,
        _imagenet,
        _linear_scaling,
        _without_decay,
        _scale_drops_out,
        _loss_levels_off,
    ]
    parts = threads.parallel_map(lambda experiment: experiment(), experiments)
    return Section(
        "The angular clock: normalisation with weight decay",
        [finding for part in parts for finding in part.findings],
        [table for part in parts for table in part.tables],
        [plot for part in parts for plot in part.plots],
        {part.title: part.data["rows"] for part in parts},
    )


def _part(key: str, title: str, rows: list[dict[str, Any]], finding: str, *shown: Plot) -> Section:
    def cell(value: Any) -> str:
        return format(value, {int: ",", float: ".4g"}.get(type(value), ""))

    header = [name.replace("_", " ") for name in rows[0]]
    table = Table(title, header, [[cell(value) for value in row.values()] for row in rows])
    return Section(key, [finding], [table], shown, {"rows": rows})


def _gap(rows: list[dict[str, Any]], *names: str) -> str:
    gaps = (abs(row[f"simulated_{name}"] / row[name] - 1) for row in rows for name in names)
    return f"{max(gaps):.2%}"


def _equilibrium() -> Section:
    rows = []
    for optimizer in OPTIMIZERS:
        theory = sphere.equilibrium(optimizer, **SIZES)
        trace = sphere.simulate(MODEL, optimizer, STEPS, norm=1.0)
        rows.append({"optimizer": str(optimizer)} | {
            "angle": theory.angle, "simulated_angle": trace.average("angle"),
            "norm": theory.norm, "simulated_norm": trace.average("norm"),
        })  # fmt: skip
    finding = (
        f"From unit norm, {STEPS:,} simulated steps in {MODEL.dimension} dimensions settle "
        f"within {_gap(rows, 'angle', 'norm')} of each formula's angle and norm."
    )
    return _part("equilibrium", "The equilibrium", rows, finding)


def _recovery() -> Section:
    rows: list[dict[str, Any]] = []
    for before in (HEAVY.replace(lr=0.01), OPTIMIZERS[2]):
        after = before.replace(lr=before.arguments["lr"] / DROP)
        wait = sphere.recovery_steps(after, DROP, WITHIN)
        target, dropped = sphere.equilibrium(after).angle, _dropped_at(before, 2000)
        slow = sphere.simulate(MODEL, dropped, 2000 + round(1.1 * wait))
        fast = sphere.simulate(MODEL, dropped, 4000, rescale=True)
        # The angle of one record is noisy, so a line through the records around it is cut instead.
        near = (slow.step > 2000) & (abs(slow.angle / target - (1 - WITHIN)) < WITHIN / 4)
        slope, offset = np.polyfit(slow.step[near] - 2000, slow.angle[near] / target, 1)
        rows.append({
            "optimizer": str(after),
            "steps": wait,
            "simulated_steps": round((1 - WITHIN - offset) / slope),
            "rescaled_angle/target": fast.average("angle") / target,
        })  # fmt: skip
    finding = (
        f"After the rate is divided by {DROP}, momentum's angle takes {rows[0]['steps']:,} steps "
        f"to come within {WITHIN:.0%} of its target; the simulations agree within "
        f"{_gap(rows, 'steps')}. With rescaling, the first 2,000 steps already turn "
        f"{rows[0]['rescaled_angle/target']:.1%} of it."
    )
    return _part("recovery", f"Recovery from a drop by {DROP}", rows, finding)


def _dropped_at(optimizer: Optimizer, step: int) -> Optimizer:
    return optimizer.replace(schedule=schedules.step([step], 1 / DROP))


def _imagenet() -> Section:
    check = sphere.check_schedule(IMAGENET, IMAGENET_STEPS, WITHIN)
    traces = {
        label: sphere.simulate(MODEL, IMAGENET, IMAGENET_STEPS, rescale=rescale, every=500)
        for label, rescale in (("simulated", False), ("rescaled", True))
    }
    rows = [
        {"steps": f"{stage.begin:,} to {stage.end:,}", "lr": stage.last_lr}
        | {"predicted": stage.angle / stage.target}
        | {
            label: trace.average("angle", stage.end - 2000, stage.end) / stage.target
            for label, trace in traces.items()
        }
        for stage in check.stages
    ]
    finding = (
        f"The standard ImageNet recipe reaches equilibrium in "
        f"{sum(stage.reached for stage in check.stages)} of its {len(rows)} stages. The last ends "
        f"at {rows[-1]['simulated']:.0%} of its target angle, or with rescaling at "
        f"{rows[-1]['rescaled']:.0%}."
    )
    plot = Plot(
        "imagenet-angle",
        "The angle through the ImageNet recipe, with and without rescaling.",
        lambda ax: plots.schedule_angles(check, traces, ax),
    )
    title = "The ImageNet recipe: angle over target at each stage's end"
    return _part("imagenet", title, rows, finding, plot)


def _linear_scaling() -> Section:
    rows = []
    for k in (4, 16):
        small = sphere.simulate(MODEL, HEAVY, STEPS, stride=k)
        quieter = replace(MODEL, unit_gradient=MODEL.unit_gradient / math.sqrt(k))
        large = sphere.simulate(quieter, HEAVY.replace(lr=k * HEAVY.lr), STEPS // 2)
        simulated = small.average("angle") / large.average("angle")
        ratio = sphere.linear_scaling(HEAVY, k).ratio
        rows.append({"k": k, "ratio": ratio, "simulated_ratio": simulated})
    finding = (
        "The linear scaling rule is no equivalence under momentum: "
        + " and ".join(f"{r['k']} small steps turn {r['simulated_ratio']:.2f}" for r in rows)
        + " times as far as the one large step that replaces them."
    )
    return _part("linear_scaling", "k small steps over one large step", rows, finding)


def _without_decay() -> Section:
    trace = sphere.simulate(MODEL, SGD(0.1), 10_000, every=1)
    rows = [
        {"step": step, "norm": float(trace.norm[step - 1]), "angle": float(trace.angle[step - 1])}
        for step in (1, 100, 10_000)
    ]
    grew = int((np.diff(trace.norm, prepend=1.0) > 0).sum())
    finding = (
        f"Without decay, plain SGD's norm grew in {grew:,} of {len(trace.step):,} steps, and the "
        f"angle fell {trace.angle[0] / trace.angle[-1]:.0f}-fold at a constant rate."
    )
    return _part("without_decay", f"{trace.optimizer}, without decay", rows, finding)


def _scale_drops_out() -> Section:
    traces = {}
    rows: list[dict[str, Any]] = []
    for gradient, norm in ((1.0, 1.0), (1.0, 100.0), (1e-3, 1.0), (1e3, 100.0)):
        model = replace(MODEL, unit_gradient=gradient)
        trace = sphere.simulate(model, HEAVY, STEPS // 2, norm=norm, seed=len(rows), every=250)
        traces[f"unit gradient {gradient:g}, initial norm {norm:g}"] = trace
        relative = trace.average("unit_gradient") / trace.average("norm") ** 2
        rows.append({
            "unit_gradient": gradient, "initial_norm": norm,
            "angle": trace.average("angle"), "|g|/|w|": relative,
        })  # fmt: skip
    spread = max(row["|g|/|w|"] for row in rows) / min(row["|g|/|w|"] for row in rows) - 1
    finding = (
        "Gradients neither vanish nor explode: across a millionfold range of unit gradients and a "
        f"hundredfold range of initial norms, |g|/|w| ends up the same within {spread:.2%}."
    )
    plot = Plot(
        "scale-drops-out",
        "The scales of the gradient and of the initial weights drop out of the angle.",
        lambda ax: plots.simulated_series(traces, "angle", ax),
    )
    return _part("scale", "The scale drops out", rows, finding, plot)


def _loss_levels_off() -> Section:
    model = sphere.NormalisedQuadratic(np.geomspace(0.1, 1, 32), noise=1.0, batch_size=256)
    length, levels = 40_000, 3
    stairs = schedules.step([length * level for level in range(1, levels)], 1 / DROP)
    optimizer = SGD(0.1, weight_decay=1e-2, schedule=stairs)
    trace = sphere.simulate(model, optimizer, levels * length, rescale=True)
    rows = [
        {name: trace.average(name, end - length // 2, end) for name in ("lr", "angle")}
        | {"loss,_second_quarter": trace.average("loss", end - 3 * length // 4, end - length // 2)}
        | {"loss,_last_quarter": trace.average("loss", end - length // 4, end)}
        for end in range(length, levels * length + 1, length)
    ]
    floors = ", ".join(f"{row['loss,_last_quarter']:.2g}" for row in rows)
    finding = (
        "A fixed angle cannot settle into a narrower basin: on a noisy normalised quadratic the "
        f"loss levels off at each rate ({floors}) and falls only when the rate does."
    )
    plot = Plot(
        "loss-levels-off",
        "The loss levels off until the rate is lowered.",
        lambda ax: plots.simulated_series(trace, "loss", ax),
    )
    return _part("loss_floor", f"The loss at {levels} rates, with rescaling", rows, finding, plot)
