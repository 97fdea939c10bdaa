"""The frame that charts share: a panel for each value of a column, and one legend below them."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from orchestrator.reports.style import GREY, Look, is_built_in, looks, number_log_axis, wrapped

COLUMN_INCHES, PAGE_INCHES = 3.4, 6.8
LETTER_INCHES, LINE_INCHES = 0.056, 0.145
"""Of the small text in legends and at ticks."""
MAX_LINES_BELOW = 8
SERIES = "series"
"""A hue of this name gives its legend no title."""
GUIDE: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 0.8, "zorder": 1}

Entry = tuple[Artist, Any]
"""A legend's handle and label."""


@dataclass(frozen=True, kw_only=True)
class Panels:
    x: str
    y: str
    hue: str | None = None
    panel: str | None = None
    log_x: bool = False
    log_y: bool = False
    share_y: bool = False
    x_ticks: Sequence[float] = ()

    @property
    def keys(self) -> list[str]:
        """The columns that tell the drawn things apart."""
        return list(dict.fromkeys(filter(None, (self.panel, self.hue, self.x))))

    def looks(self, table: pd.DataFrame) -> dict[Any, Look]:
        return looks([value for value, _ in split(table, self.hue)])

    def fill(
        self,
        figure: Figure,
        table: pd.DataFrame,
        draw: Callable[[Axes, pd.DataFrame], None],
        legend: Sequence[Entry],
        wide: bool = False,
    ) -> None:
        """`draw` fills one panel from its rows. `wide` panels get twice the width."""
        parts = list(split(table, self.panel)) or [(None, table)]
        most = (1 if wide else 2) if len(parts) in (1, 2, 4) else (2 if wide else 3)
        columns = min(len(parts), most)
        rows = math.ceil(len(parts) / columns)
        inches = COLUMN_INCHES if columns == 1 and not wide else PAGE_INCHES
        figure.set_size_inches(inches, rows * (2.0 if columns == 3 else 2.4))
        letters = int(inches / columns * 14)
        for index, (value, part) in enumerate(parts):
            shared = figure.axes[0] if index and self.share_y else None
            axes = figure.add_subplot(rows, columns, index + 1, sharey=shared)
            draw(axes, part)
            if self.panel:
                is_word = isinstance(value, str) and bool(re.search(r"[^\W\d]{2}|^[^\W\d]", value))
                title = value if is_word else f"{self.panel} = {wrapped(value, 200)}"
                axes.set_title(wrapped(title, letters))
            if index + columns >= len(parts):
                axes.set_xlabel(wrapped(self.x, letters))
            if index % columns == 0:
                axes.set_ylabel(wrapped(self.y, 26 if columns == 3 else 32))
        for axes in figure.axes:
            self._scale(axes)
        names = [value for value, _ in split(table, self.hue)]
        speak_for_themselves = self.hue in (None, SERIES) or all(map(is_built_in, names))
        add_legend(figure, legend, None if speak_for_themselves else self.hue)

    def _scale(self, axes: Axes) -> None:
        """An axis with nothing positive on it stays linear."""
        extent = axes.dataLim
        if self.log_x and 0 < extent.xmax < math.inf:
            axes.set_xscale("log", nonpositive="mask")
        if self.log_y and 0 < extent.ymax < math.inf:
            axes.set_yscale("log")
        axes.autoscale_view()
        for axis in (axes.xaxis, axes.yaxis):
            if axis.get_scale() == "log":
                number_log_axis(axis)
            elif isinstance(locator := axis.get_major_locator(), MaxNLocator):
                locator.set_params(steps=[1, 2, 5, 10])
        if self.x_ticks:
            axes.set_xticks(self.x_ticks, [f"{tick:g}" for tick in self.x_ticks])


def add_legend(figure: Figure, entries: Sequence[Entry], title: str | None = None) -> None:
    """Below the panels, or beside one panel if it is long. The figure grows to hold it."""
    if not entries:
        return
    width, height = figure.get_size_inches()
    labels = [wrapped(label, int((width - 0.6) / LETTER_INCHES)) for _, label in entries]
    longest = max(len(line) for label in labels for line in label.split("\n"))
    fitting = max(1, int(width / (longest * LETTER_INCHES + 0.42)))
    columns = math.ceil(len(labels) / math.ceil(len(labels) / fitting))
    lines = math.ceil(sum(label.count("\n") + 1 for label in labels) / columns) + bool(title)
    place: Any = "outside lower center"
    if lines > MAX_LINES_BELOW and columns == 1 and width == COLUMN_INCHES:
        place = "outside right upper"
        figure.set_size_inches(PAGE_INCHES, max(height, (lines + 1) * LINE_INCHES))
    else:
        figure.set_size_inches(width, height + lines * LINE_INCHES)
    handles = [handle for handle, _ in entries]
    title = title and wrapped(title, 50)
    figure.legend(handles, labels, loc=place, ncols=columns, title=title)


def key(look: Look, line: bool, marker: bool) -> Line2D:
    """What stands for a hue in the legend."""
    dash: Any = look.dash if line else ""
    return Line2D([], [], color=look.colour, linestyle=dash, **(look.marking if marker else {}))


def split(table: pd.DataFrame, column: str | None) -> Iterator[tuple[Any, pd.DataFrame]]:
    """Each value with its rows, in order of first appearance. Without a column, all rows."""
    if column is None:
        yield None, table
    else:
        yield from table.groupby(column, sort=False, observed=True)


def mark_not_finite(axes: Axes, places: Sequence[float] | np.ndarray, look: Look) -> None:
    """Crosses on the top edge."""
    if len(places):
        edge = axes.get_xaxis_transform()
        cross = Line2D(places, np.ones(len(places)), ls="", marker="x", color=look.colour)
        cross.set(transform=edge, clip_on=False, in_layout=False)
        axes.add_line(cross)
