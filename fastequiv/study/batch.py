"""Steps against batch size on the noisy quadratic model of Zhang et al. (2019)."""

from typing import Any

import numpy as np

from fastequiv.display import Plot, Section, count
from fastequiv.optimizers import SGD
from fastequiv.problems import Quadratic
from fastequiv.tuning import BatchSizeStudy, tune_batch_sizes

SIZE, TARGET = 10**4, 0.01
BATCH_SIZES = 2.0 ** np.arange(2, 22)
OPTIMIZERS = {
    "SGD": SGD(),
    "momentum": SGD(momentum=0.9),
    "p = 0.5": SGD(preconditioner=0.5),
    "momentum, p = 0.5": SGD(momentum=0.9, preconditioner=0.5),
}


def tuned() -> BatchSizeStudy:
    curvature = Quadratic.power_law(SIZE).curvature
    problem = Quadratic(curvature, noise=curvature)
    return tune_batch_sizes(problem, OPTIMIZERS, BATCH_SIZES, target=TARGET)


def run() -> Section:
    study = tuned()
    steps = study.best.pivot(index="batch_size", columns="optimizer", values="steps")
    critical = {name: count(size and round(size)) for name, size in study.critical.items()}
    small = steps["SGD"][steps.index <= (study.critical["SGD"] or 0) / 2].to_numpy(float)
    halvings, gains = small[:-1] / small[1:], steps["SGD"] / steps["momentum"]

    def draw(ax: Any) -> None:
        from fastequiv.plots import steps_against_batch_size

        steps_against_batch_size(study, ax)

    findings = [
        f"Each doubling of the batch divides SGD's steps by {halvings.min():.2f} to "
        f"{halvings.max():.2f}, up to half its critical batch size of {critical['SGD']}.",
        f"Momentum is {gains.iloc[0]:.2f} times as fast as SGD at a batch of {BATCH_SIZES[0]:.0f}, "
        f"and {gains.iloc[-1]:.0f} times at {BATCH_SIZES[-1]:,.0f}. It moves the critical size to "
        f"{critical['momentum']}.",
        f"The preconditioner curvature^-0.5 moves it to {critical['p = 0.5']} without momentum, "
        f"and to {critical['momentum, p = 0.5']} with it.",
    ]
    title = f"Batch size: curvature and noise 1/j on {SIZE:,} directions, to a loss of {TARGET}"
    plots = [Plot("steps-by-batch-size", "Tuned steps against batch size.", draw)]
    return Section(title, findings, [study.table()], plots, study.to_dict())
