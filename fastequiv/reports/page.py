"""Sections as one page, with its pictures inside it."""

import base64
import io
import math
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from fastequiv import plot_style as style
from fastequiv.display import Plot, Section
from fastequiv.files import written_whole
from fastequiv.version import __version__

_PANEL = 5.6, 4.6  # inches


def figure_of(plots: Sequence[Plot]) -> Figure:
    """The plots two abreast, apart from pyplot and its windows."""
    columns, rows = min(len(plots), 2), math.ceil(len(plots) / 2)
    layout = ConstrainedLayoutEngine(w_pad=0.08, h_pad=0.08)
    figure = Figure((_PANEL[0] * columns, _PANEL[1] * rows), layout=layout)
    for index, plot in enumerate(plots, 1):
        ax = figure.add_subplot(rows, columns, index)
        plot.draw(ax)
        if len(plots) > 1 and not ax.get_title():
            style.title(ax, style.plain(plot.caption.split(". ")[0].removesuffix(".")))
    return figure


def _picture(plot: Plot) -> str:
    """A bitmap's size does not grow with the number of cells behind it."""
    buffer = io.BytesIO()
    figure_of([plot]).savefig(buffer, format="png", dpi=150)
    return base64.b64encode(buffer.getvalue()).decode()


def write_page(path: Path, title: str, sections: Sequence[Section]) -> None:
    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
    page = templates.get_template("page.html").render(
        title=title, sections=sections, picture=_picture, version=__version__
    )
    with written_whole(path) as file:
        file.write(page.encode())
