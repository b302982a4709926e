"""Tick labels that do not overlap, at any size of figure."""

from typing import Any

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, Locator, LogLocator, NullFormatter, SymmetricalLogLocator

from windy_agents.core.formatting import format_number

CHARACTER_WIDTH, LINE_HEIGHT = 0.65, 1.5  # in font sizes, with a margin


class SpacedLocator(Locator):
    """Keeps the ticks of another locator whose labels fit. On a log scale, 0 and powers of ten have priority."""

    def __init__(self, locator: Locator) -> None:
        self.locator = locator

    def set_axis(self, axis: Any) -> None:
        super().set_axis(axis)
        self.locator.set_axis(axis)

    def nonsingular(self, v0: float, v1: float) -> tuple[float, float]:
        return self.locator.nonsingular(v0, v1)

    def __call__(self) -> list[float]:
        axis: Any = self.axis
        low, high = sorted(axis.get_view_interval())
        ticks = np.array([tick for tick in self.locator() if low <= tick <= high])
        is_horizontal = axis.axis_name == "x"
        scaled = axis.get_transform().transform(np.array([low, high, *ticks]))
        pixel_length = axis.axes.bbox.width if is_horizontal else axis.axes.bbox.height
        positions = pixel_length * (scaled[2:] - scaled[0]) / (scaled[1] - scaled[0])
        font_pixels = axis.majorTicks[0].label1.get_size() * axis.axes.figure.dpi / 72
        labels = axis.get_major_formatter().format_ticks(ticks)
        sizes = [font_pixels * (CHARACTER_WIDTH * len(label) + 1 if is_horizontal else LINE_HEIGHT) for label in labels]

        if axis.get_scale() == "linear":
            stride = int(np.ceil(max(sizes) / (positions[1] - positions[0]))) if len(ticks) > 1 else 1
            return ticks[:: max(1, stride)].tolist()
        kept: list[int] = []
        for leading_digit in "0125":
            candidates = [index for index, tick in enumerate(ticks) if f"{abs(tick):e}"[0] == leading_digit]
            for index in candidates:
                if all(abs(positions[index] - positions[other]) >= (sizes[index] + sizes[other]) / 2 for other in kept):
                    kept.append(index)
            if leading_digit == "1" and len(kept) >= 4:
                break
        return ticks[sorted(kept)].tolist()


def format_ticks(axis: Axis) -> None:
    """Give a numeric axis short labels that do not overlap."""
    scale = axis.get_scale()
    locator = axis.get_major_locator()
    if scale == "log":
        locator = LogLocator(subs=[1, 2, 5], numticks=100)
    elif scale == "symlog":
        locator = SymmetricalLogLocator(axis.get_transform(), subs=[1, 2, 5])
    if scale != "linear" or np.abs(axis.get_view_interval()).max() > 1e4:
        axis.set_major_formatter(FuncFormatter(lambda value, _: format_number(value)))
        axis.set_minor_formatter(NullFormatter())
    axis.set_major_locator(SpacedLocator(locator))
