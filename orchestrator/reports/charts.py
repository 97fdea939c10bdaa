"""Charts from tidy data: a row for each independent unit, and axis labels as column names."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from orchestrator.reports.categories import Slot, fill_categories
from orchestrator.reports.chart import Chart
from orchestrator.reports.distributions import boxes, histogram
from orchestrator.reports.means import explained, interval, means, with_named_gaps
from orchestrator.reports.panels import GUIDE, Entry, Panels, key, mark_not_finite, split
from orchestrator.reports.style import BLACK, Look

__all__ = ["Chart", "boxes", "histogram", "lines", "points"]


def lines(
    name: str,
    title: str,
    data: pd.DataFrame,
    *,
    x: str,
    y: str,
    hue: str | None = None,
    panel: str | None = None,
    caption: str = "",
    log_y: bool = False,
    log_x: bool = False,
    markers: bool = False,
    dashed: str | None = None,
    share_y: bool = False,
    looks: Mapping[Any, Look] | None = None,
    fit_means: bool = False,
) -> Chart:
    """Means over a numeric x, with bands or, with `markers`, bars. `dashed` is a second y.

    With `fit_means`, the axis may cut the intervals off, so that wide ones flatten no line.
    """
    ticks = _own_ticks(data[x], log_x) if markers else []
    frame = Panels(
        x=x, y=y, hue=hue, panel=panel, log_x=log_x, log_y=log_y, share_y=share_y, x_ticks=ticks
    )
    data = with_named_gaps(data, hue, panel)
    table = means(data, frame.keys, y, log_y)
    caption = explained(caption, table, log_y, "bars" if markers else "bands")
    if dashed:
        table[dashed] = means(data, frame.keys, dashed, log_y)["mean"]
        caption += " The dashed line is left out where it is not finite." * table[dashed].hasnans
    hues = {value: (looks or {}).get(value, own) for value, own in frame.looks(table).items()}
    shade = 0.16 if len(hues) <= 8 else 0.05  # many bands would add up to mud

    def draw_panel(axes: Axes, part: pd.DataFrame) -> None:
        for value, rows in split(part, hue):
            rows, look = rows.sort_values(x), hues[value]
            rows = rows[rows[x] > 0] if log_x else rows
            _draw_line(axes, rows[x].to_numpy(float), rows, look, markers, log_y, shade)
            if dashed:
                axes.plot(rows[x], _visible(rows[dashed], log_y), "--", color=look.colour, lw=0.9)
        if fit_means and np.isfinite(heights := _visible(part["mean"], log_y)).any():
            axes.dataLim.intervaly = np.nanmin(heights), np.nanmax(heights)

    def draw(figure: Figure) -> None:
        legend: list[Entry] = [(key(look, True, markers), v) for v, look in hues.items() if hue]
        if dashed:
            legend.append((Line2D([], [], color=BLACK, linestyle="--", lw=0.9), dashed))
        frame.fill(figure, table, draw_panel, legend)

    return Chart(name=name, title=title, caption=caption, table=table, draw=draw)


def points(
    name: str,
    title: str,
    data: pd.DataFrame,
    *,
    x: str,
    y: str,
    hue: str | None = None,
    panel: str | None = None,
    caption: str = "",
    log_y: bool = False,
    reference: float | None = None,
) -> Chart:
    """Each category's units as faint dots, and their mean. A line is drawn at `reference`."""
    frame = Panels(x=x, y=y, hue=hue, panel=panel, log_y=log_y)
    data = with_named_gaps(data, *frame.keys)
    table = means(data, frame.keys, y, log_y)

    def draw_panel(axes: Axes, slots: Iterator[Slot]) -> None:
        for place, width, look, rows in slots:
            values = rows[y].to_numpy(float)
            spread = place + np.linspace(-1, 1, len(values) + 2)[1:-1] * min(width * 0.35, 0.15)
            dots = _visible(values, log_y)
            axes.plot(spread, dots, "o", color=look.colour, alpha=0.35, ms=2.5, mew=0)
            mean, low, high, _, lost, _ = interval(values, log_y)
            draw_bars(axes, [place], _visible([mean], log_y), [low], [high], look)
            mark_not_finite(axes, [place] * bool(lost), look)
        if reference is not None:
            axes.axhline(reference, **GUIDE)

    caption = explained(caption, table, log_y, "bars") + " Faint dots are the single values."
    draw = partial(fill_categories, frame=frame, data=data, draw=draw_panel, markers=True)
    return Chart(name=name, title=title, caption=caption, table=table, draw=draw)


def draw_bars(
    axes: Axes, x: ArrayLike, mean: ArrayLike, low: ArrayLike, high: ArrayLike, look: Look
) -> None:
    """Markers at the means, and their intervals."""
    ends = np.column_stack([low, high, np.full(np.shape(x), np.nan)])
    axes.plot(np.repeat(x, 3), ends.ravel(), color=look.colour, lw=0.8, marker="_", ms=3, mew=0.8)
    axes.plot(x, mean, linestyle="", color=look.colour, zorder=3, **look.marking)


def _draw_line(
    axes: Axes,
    x: np.ndarray,
    rows: pd.DataFrame,
    look: Look,
    markers: bool,
    log: bool,
    shade: float,
) -> None:
    mean = _visible(rows["mean"], log)
    low, high = (np.where(np.isnan(mean), np.nan, rows[end]) for end in ("ci95_low", "ci95_high"))
    axes.plot(x, mean, color=look.colour, linestyle=look.dash)
    axes.update_datalim(np.column_stack([x, x]), updatey=False)  # also where no mean shows
    if markers or np.isfinite(mean).sum() == 1:
        draw_bars(axes, x, mean, low, high, look)
    else:
        axes.fill_between(x, low, high, color=look.colour, alpha=shade, linewidth=0)
    lost = rows["not_finite"].to_numpy() > 0
    begins = lost & ~np.r_[False, lost[:-1]]
    mark_not_finite(axes, x[lost if markers else begins], look)


def _visible(values: ArrayLike, log: bool) -> np.ndarray:
    numbers = np.asarray(values, float)
    return np.where(np.isfinite(numbers) & ((numbers > 0) | (not log)), numbers, np.nan)


def _own_ticks(x: pd.Series, log: bool) -> list[float]:
    """The measured places, if they are few, round and well apart."""
    places = np.unique(x[x > 0] if log else x).astype(float)
    apart = np.diff(np.log(places) if log else places)
    is_round = all(len(f"{place:g}") <= 5 for place in places)
    return list(places) if is_round and (apart >= apart.sum() / 6.5).all() else []
