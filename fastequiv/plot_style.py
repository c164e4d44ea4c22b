"""What all plots share."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

# Okabe and Ito's palette, which survives the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.", ":")
GUIDE = "#666666"


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def dashes(index: int) -> str:
    return DASHES[index % len(DASHES)]


def prepared(ax: Axes | None) -> Axes:
    """The caller's axes, or new ones in pyplot, with a light frame."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e8e8e8", linewidth=0.6)
    ax.set_axisbelow(True)
    return ax


def plain(text: object) -> str:
    """Users' text as a label: a dollar sign would start mathematics."""
    return str(text).replace("$", r"\$")


def legend(ax: Axes) -> None:
    ax.legend(frameon=False, fontsize="small")


def guide(ax: Axes, level: float, label: str) -> None:
    """A labelled horizontal line."""
    ax.axhline(level, color=GUIDE, linewidth=0.8, linestyle=":")
    place = {"xycoords": ("axes fraction", "data"), "xytext": (2, 0), "textcoords": "offset points"}
    ax.annotate(label, (1, level), va="center", color=GUIDE, fontsize="small", **place)  # type: ignore[arg-type]


def scale_for(values: Sequence[float] | np.ndarray) -> str:
    """Logarithmic for positive values that bunch up at their low end."""
    ordered = np.unique(values)
    if len(ordered) < 2 or ordered[0] <= 0 or ordered[-1] < 8 * ordered[0]:
        return "linear"
    return "log" if len(ordered) == 2 or np.median(ordered) < ordered[-1] / 3 else "linear"
