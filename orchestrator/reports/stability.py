"""Stability against the spectral gap."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from orchestrator.reports.charts import Chart, draw_bars
from orchestrator.reports.curves import NAMES, has
from orchestrator.reports.labels import labels
from orchestrator.reports.means import COLUMNS, explained, interval, spans_decades
from orchestrator.reports.panels import Entry, Panels, key, mark_not_finite, split
from orchestrator.reports.series import MAX_DRAWN, Series, given_settings
from orchestrator.reports.style import GREY, MARKERS, Look, looks

METRIC, GAP, OTHERS = "stability/distributed", "spectral gap", "other settings"


def stability(series: Sequence[Series], first: Sequence[Series]) -> Iterator[Chart]:
    """Series that differ only in their graph are joined. `first` have priority."""
    usable = [s for s in series if s.status == "finished" and s.has_graph and has(s, METRIC)]
    families = _families(usable)
    wanted = list(dict.fromkeys(families[one] for one in first if one in families))
    wanted = (wanted or list(dict.fromkeys(families.values())))[:MAX_DRAWN]
    chosen = [one for one in usable if families[one] in wanted]
    if len({_gap(one) for one in chosen}) < 2:
        return
    by_twins = all(len(one.runs) == 1 for one in chosen)
    units = [_twins(one) if by_twins else one.finals(METRIC) for one in chosen]
    geometric = not by_twins and all((values > 0).all() for values in units)  # a twin may have 0
    log = geometric or spans_decades([values.mean() for values in units])
    rows = [
        (one.graph, others, _gap(one), *interval(values, geometric))
        for (one, others), values in zip(_families(chosen).items(), units, strict=True)
    ]
    table = pd.DataFrame(rows, columns=["topology", OTHERS, GAP, *COLUMNS])
    table = table.sort_values([GAP, OTHERS], kind="stable")
    frame = Panels(x=GAP, y=NAMES[METRIC], log_x=spans_decades(table[GAP]), log_y=log)
    colours = looks(list(table["topology"].unique()))
    shapes = dict(zip(table[OTHERS].unique(), MARKERS, strict=False))

    def draw_panel(axes: Axes, part: pd.DataFrame) -> None:
        for others, family in split(part, OTHERS):
            axes.plot(family[GAP], family["mean"], color=GREY, lw=0.6, zorder=1)
            for name, own in split(family, "topology"):
                look = Look(colours[name].colour, "-", shapes[others], hollow=len(shapes) > 1)
                draw_bars(axes, own[GAP], own["mean"], own["ci95_low"], own["ci95_high"], look)
                mark_not_finite(axes, own[GAP][own["not_finite"] > 0].to_numpy(), look)

    def draw(figure: Figure) -> None:
        legend: list[Entry] = [(key(look, True, False), name) for name, look in colours.items()]
        legend += [(key(Look(GREY, "-", m, True), False, True), v) for v, m in shapes.items() if v]
        frame.fill(figure, table, draw_panel, legend)

    caption = f"At the last step, over {'twins' if by_twins else 'seeds'}; lower is more stable."
    if len(shapes) < len(table):
        caption += " Lines join settings that differ only in their graph."
    if len(chosen) < len(series):
        caption += f" Shown are {len(chosen)} of {len(series):,} settings, all finished."
    yield Chart(
        name="stability_against_spectral_gap",
        title="Stability against spectral gap",
        caption=explained(caption, table, geometric, "bars"),
        table=table,
        draw=draw,
    )


def _families(series: Sequence[Series]) -> dict[Series, str]:
    """Each one's label, leaving out its graph."""
    rest = [
        {name: value for name, value in settings.items() if not name.startswith("topology.")}
        for settings in given_settings(series)
    ]
    return dict(zip(series, labels(rest), strict=True))


def _gap(series: Series) -> float:
    return float(series.finals("topology/spectral_gap").mean().round(12))


def _twins(series: Series) -> np.ndarray:
    twins = series.runs[0].table("twins")
    if "distributed" not in twins:
        return series.finals(METRIC)
    return twins["distributed"][twins["step"] == twins["step"].max()].to_numpy(float)
