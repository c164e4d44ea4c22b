"""What all plots share."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.transforms import ScaledTranslation
from matplotlib.typing import LineStyleType

from fastequiv.checks import InputError

# Okabe and Ito's palette, which survives the common kinds of colour blindness. Dashes and markers
# repeat what a colour says, for print in grey.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES: tuple[LineStyleType, ...] = (
    "-",
    "--",
    "-.",
    ":",
    (0, (8, 2)),
    (0, (4, 1, 1, 1, 1, 1)),
    (0, (2, 4)),
    (0, (8, 1, 3, 1)),
)
MARKERS = "os^vPX*<>"
GUIDE = "#666666"
BAND_OPACITY = 0.15
_BREAKS = re.compile(r"(?<= )(?!\d+[\d.e-]*[,)\]])|(?<=\w\()(?=[a-z])")
_ABREAST = 3
_PANEL = 3.6, 3.4  # inches
_LEGEND_WIDTH, _NARROW_WIDTH = 66, 46  # characters
_KEY_WIDTH = 8  # characters that a key and its gaps take


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def dashes(index: int) -> LineStyleType:
    return DASHES[index % len(DASHES)]


def marker(index: int) -> str:
    return MARKERS[index % len(MARKERS)]


def line(index: int) -> dict[str, Any]:
    """The look of one line among several."""
    return {"color": colour(index), "ls": dashes(index)}


def prepared(ax: Axes | None) -> Axes:
    """The caller's axes, or new ones in pyplot, with a light frame."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e8e8e8", linewidth=0.6)
    ax.set_axisbelow(True)
    return ax


def panels(ax: Axes | None, count: int) -> list[Axes]:
    """Prepared axes. Several share out the place of `ax`, which becomes the first."""
    first = prepared(ax)
    if count == 1:
        return [first]
    if (place := first.get_subplotspec()) is None:
        raise InputError(f"ax must be a subplot, to make a panel for each of {count} optimizers")
    rows = math.ceil(count / _ABREAST)
    columns = math.ceil(count / rows)
    if ax is None:
        first.figure.figure.set_size_inches(_PANEL[0] * columns + 1, _PANEL[1] * rows + 1)
    places = place.subgridspec(rows, columns)
    first.set_subplotspec(places[0])
    return [first, *(prepared(first.figure.add_subplot(places[n])) for n in range(1, count))]


def plain(text: object) -> str:
    """Users' text as a label: a dollar sign would start mathematics."""
    return str(text).replace("$", r"\$")


def wrapped(text: str, width: int) -> str:
    """Broken at spaces, but not inside a list of numbers, and after an optimizer's name."""
    lines = [""]
    for part in _BREAKS.split(text):
        if lines[-1] and len(lines[-1] + part.rstrip()) > width:
            lines.append("")
        lines[-1] += part
    return "\n".join(one.rstrip() for one in lines)


def title(ax: Axes, *lines: str, narrow: bool = False) -> None:
    text = "\n".join(wrapped(one, 32 if narrow else 50) for one in lines if one)
    ax.set_title(text, fontsize="medium")


def band_key(label: str) -> Patch:
    return Patch(color=GUIDE, alpha=2 * BAND_OPACITY, linewidth=0, label=label)


def legend(ax: Axes, keys: Sequence[Artist] = (), narrow: bool = False) -> None:
    """The labelled lines and further `keys`. They go below the axes, where they hide nothing, if
    the figure lays itself out and so makes room."""
    handles = [*ax.get_legend_handles_labels()[0], *keys]
    if not handles:
        return
    labels = [str(one.get_label()) for one in handles]
    figure = ax.figure.figure
    place: dict[str, Any] = {"edgecolor": "none", "framealpha": 0.85}
    width = _NARROW_WIDTH
    if figure.get_layout_engine():
        width = _LEGEND_WIDTH - _KEY_WIDTH
        below = ax.xaxis.get_tightbbox() or ax.bbox
        inches = (ax.bbox.y0 - below.y0) / figure.dpi + 0.06
        place = {
            "loc": "upper center",
            "bbox_to_anchor": (0.5, 0),
            "bbox_transform": ax.transAxes + ScaledTranslation(0, -inches, figure.dpi_scale_trans),
            "borderaxespad": 0,
            "columnspacing": 1.2,
            "ncols": _columns_for(labels, _NARROW_WIDTH if narrow else _LEGEND_WIDTH),
            "frameon": False,
        }
    labels = [wrapped(label, width) for label in labels]
    ax.legend(handles, labels, fontsize="small", handlelength=2.6, **place)


def shared_legend(panels: Sequence[Axes], keys: Sequence[Artist]) -> None:
    """Under a panel of the last row: the middle one, if that row is full."""
    legend(panels[-2 if len(panels) % _ABREAST == 0 else -1], keys, narrow=len(panels) > 1)


def _columns_for(labels: Sequence[str], width: int) -> int:
    for columns in (2,) if len(labels) == 4 else (3, 2):
        parts = np.array_split([len(label) for label in labels], min(columns, len(labels)))
        if sum(part.max() + _KEY_WIDTH for part in parts) <= width:
            return len(parts)
    return 1


def guide(ax: Axes, level: float, label: str) -> None:
    """A labelled horizontal line."""
    ax.axhline(level, color=GUIDE, linewidth=0.8, linestyle=":")
    place = {"xycoords": ("axes fraction", "data"), "xytext": (2, 0), "textcoords": "offset points"}
    ax.annotate(label, (1, level), va="center", color=GUIDE, fontsize="small", **place)  # type: ignore[arg-type]
