"""Charts of whole distributions: box plots and histograms."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cbook import boxplot_stats
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from orchestrator.reports.categories import Slot, fill_categories
from orchestrator.reports.chart import Chart
from orchestrator.reports.means import groups, with_named_gaps
from orchestrator.reports.panels import GUIDE, Entry, Panels, key, mark_not_finite, split
from orchestrator.reports.style import BLACK
from orchestrator.tables import counted

BOX = {"whislo": "whisker_low", "q1": "q1", "med": "median", "q3": "q3", "whishi": "whisker_high"}


def boxes(
    name: str,
    title: str,
    data: pd.DataFrame,
    *,
    x: str,
    y: str,
    hue: str | None = None,
    caption: str = "",
    log_y: bool = False,
) -> Chart:
    frame = Panels(x=x, y=y, hue=hue, log_y=log_y)
    data, rows = with_named_gaps(data, *frame.keys), []
    for place, values in groups(data, frame.keys, y):
        box = boxplot_stats(finite := _finite(values))[0]
        rows.append((*place, *map(box.get, BOX), len(values), len(values) - len(finite)))
    table = pd.DataFrame(rows, columns=[*frame.keys, *BOX.values(), "count", "not_finite"])

    def draw_panel(axes: Axes, slots: Iterator[Slot]) -> None:
        for place, width, look, part in slots:
            finite, line = _finite(part[y]), {"color": look.colour, "linewidth": 0.8}
            axes.bxp(
                boxplot_stats(finite),
                [place],
                widths=min(width * 0.8, 0.5),
                patch_artist=True,
                manage_ticks=False,
                boxprops={"fc": to_rgba(look.colour, 0.25), "ec": look.colour, "linewidth": 0.8},
                medianprops=line | {"linewidth": 1.4, "solid_capstyle": "butt"},
                whiskerprops=line,
                capprops=line,
                flierprops={"markersize": 2, "markerfacecolor": look.colour, "markeredgewidth": 0},
            )
            mark_not_finite(axes, [place] * (len(finite) < len(part)), look)

    caption += " Boxes show the median and quartiles; whiskers reach up to 1.5 box lengths further."
    draw = partial(fill_categories, frame=frame, data=data, draw=draw_panel, markers=False)
    return Chart(name=name, title=title, caption=_noted(caption, data[y]), table=table, draw=draw)


def histogram(
    name: str,
    title: str,
    data: pd.DataFrame,
    *,
    x: str,
    hue: str | None = None,
    panel: str | None = None,
    caption: str = "",
    log_x: bool = False,
    log_y: bool = False,
    mark: float | None = None,
    gaussian: bool = False,
) -> Chart:
    """Densities, or shares if `log_x`. A line is drawn at `mark`."""
    height = "share" if log_x else "density"
    frame = Panels(x=x, y=height, hue=hue, panel=panel, log_x=log_x, log_y=log_y)
    data, keys, rows = with_named_gaps(data, hue, panel), frame.keys[:-1], []
    for _, part in split(data, panel):
        samples = [(place, _finite(values)) for place, values in groups(part, keys, x)]
        edges = _edges(_finite(part[x]), len(samples), log_x)
        for place, values in samples:
            counts = np.histogram(values.clip(edges[0], edges[-1]), edges)[0]
            heights = counts / max(len(values), 1) / (1 if log_x else np.diff(edges))
            rows += [(*place, *row) for row in zip(edges, edges[1:], counts, heights, strict=False)]
    table = pd.DataFrame(rows, columns=[*keys, "bin_low", "bin_high", "count", height])
    hues = frame.looks(table)

    def draw_panel(axes: Axes, part: pd.DataFrame) -> None:
        for value, bins in split(part, hue) if len(part) else ():
            look, edges = hues[value], np.r_[bins["bin_low"], bins["bin_high"].iloc[-1]]
            if len(hues) <= 2:  # more would blend into mud
                axes.stairs(bins[height], edges, fill=True, color=look.colour, alpha=0.14, lw=0)
            axes.stairs(bins[height], edges, color=look.colour, linestyle=look.dash, lw=1)
        if gaussian and part[height].any():
            z = np.linspace(min(part["bin_low"].min(), -3), max(part["bin_high"].max(), 3), 400)
            normal = np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
            shown = normal > part[height][part[height] > 0].min() / 2 * log_y
            axes.plot(z[shown], normal[shown], "--", color=BLACK, lw=0.9)
        if mark is not None:
            axes.axvline(mark, **GUIDE)

    def draw(figure: Figure) -> None:
        legend: list[Entry] = [(key(look, True, False), v) for v, look in hues.items() if hue]
        if gaussian:
            legend.append((Line2D([], [], color=BLACK, ls="--", lw=0.9), "standard normal"))
        frame.fill(figure, table, draw_panel, legend)

    caption += " Zeros are counted in the lowest bin." * bool(log_x and (data[x] <= 0).any())
    return Chart(name=name, title=title, caption=_noted(caption, data[x]), table=table, draw=draw)


def _edges(values: np.ndarray, samples: int, log: bool) -> np.ndarray:
    bins = int(np.clip(np.sqrt(len(values) / max(samples, 1)), 8, 60))
    edges = np.histogram_bin_edges(np.log10(values[values > 0]) if log else values, bins)
    return 10**edges if log else edges


def _finite(values: pd.Series | np.ndarray) -> np.ndarray:
    numbers = np.asarray(values, float)
    return numbers[np.isfinite(numbers)]


def _noted(caption: str, values: pd.Series) -> str:
    lost = len(values) - len(_finite(values))
    return (caption + f" Left out: {counted(lost, 'non-finite value')}." * bool(lost)).strip()
