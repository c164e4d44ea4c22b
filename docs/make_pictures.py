"""Draws the manual's pictures: `python docs/make_pictures.py`."""

from pathlib import Path

import numpy as np

import fastequiv as fe
from fastequiv import plot_style as style
from fastequiv.study import batch

FOLDER = Path(__file__).parent
DPI = 130


def validity_map() -> None:
    over = {"alpha": np.geomspace(0.001, 0.5, 400), "lr": np.geomspace(1e-4, 1, 400)}
    heavy = fe.SGD(momentum=0.9)
    table = fe.sweep(fe.families.two_directions, heavy, q=0.01, over=over, reference="same_lr")
    ax = fe.plots.validity_map(table, "alpha", "lr")
    ax.set_title("Where the conversion from SGD to momentum 0.9 holds\ncurvatures 0.001 and 0.5")
    ax.title.set_fontsize("medium")
    ax.set(xlabel="alpha, the slow direction's share (q = 0.01)", ylabel="learning rate")
    ax.figure.savefig(FOLDER / "validity-map.png", dpi=DPI)


def batch_sizes() -> None:
    ax = fe.plots.steps_against_batch_size(batch.tuned())
    ax.set_title("Steps to a loss of 0.01 on the noisy quadratic model", fontsize="medium")
    ax.figure.savefig(FOLDER / "batch-size.png", dpi=DPI)


def forecast() -> None:
    """The logs are those of `transformer_markov` in bench/networks/."""
    adamw = fe.AdamW(lr=0.0064, weight_decay=0.1)
    *short, real = (
        fe.LoggedRun(fe.read_loss_log(FOLDER / "runs" / f"{name}.csv"), adamw, name=name)
        for name in ("constant", "cosine", "cooldown", "long")
    )
    fit = fe.fit_runs(short)
    longer = adamw.replace(schedule=fe.schedules.cosine(4000, warmup=50, final=0.1))
    ax = fe.plots.fitted_curve(fit, fit.predict(longer, target=2.39))
    late = real.steps > 2000
    ax.plot(real.steps[late], real.losses[late], "k.", ms=2, label="the real run, not fitted")
    style.legend(ax, [style.band_key("the forecast's range")])
    ax.figure.set_size_inches(6.4, 5.4)
    ax.figure.savefig(FOLDER / "forecast.png", dpi=DPI)


if __name__ == "__main__":
    forecast()
    validity_map()
    batch_sizes()
