"""Axes, colors and legends that all plots share."""

from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
lazy from IPython.display import display
lazy from matplotlib import pyplot

COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # the Okabe-Ito palette


class NotebookFigure(Figure):
    """A figure that closes when displayed, since a notebook displays a cell's result and then each open figure."""

    def _repr_html_(self) -> str | None:
        if "inline" in matplotlib.get_backend() and self.canvas.manager:
            for number in pyplot.get_fignums():  # display the cell's earlier plots first
                if number == self.number or not pyplot.fignum_exists(self.number):
                    break
                if isinstance(earlier_figure := pyplot.figure(number), NotebookFigure):
                    display(earlier_figure)
            pyplot.close(self)
        return super()._repr_html_()


def ensure_axes(ax: Axes | None, figure_size: tuple[float, float] = (6.4, 4.0)) -> Any:
    """Return `ax`, or the axes of a new figure if it is None."""
    if ax is not None:
        return ax
    return pyplot.subplots(figsize=figure_size, layout="constrained", FigureClass=NotebookFigure)[1]


def escape_mathtext(text: object) -> str:
    """Escape dollar signs, so that Matplotlib draws a user's text literally."""
    return str(text).replace("$", r"\$")


def add_legend(ax: Any, handles: list[Any], labels: list[str], **options: Any) -> None:
    ax.legend(handles, [escape_mathtext(label) for label in labels], frameon=False, fontsize="small", **options)
