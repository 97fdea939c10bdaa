"""The front of validation loss against bytes sent."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from orchestrator.reports.charts import Chart, draw_bars
from orchestrator.reports.curves import NAMES, PROBLEM, has
from orchestrator.reports.means import COLUMNS, explained, interval, spans_decades
from orchestrator.reports.panels import GUIDE, SERIES, Entry, Panels, key, split
from orchestrator.reports.series import MAX_LEADERS, Series, problem_names
from orchestrator.reports.style import GREY, Look, looks
from orchestrator.tables import counted

LOSS, BYTES = "val/loss", "gossip/bytes"
MAX_PANELS = 6
MAX_RATIO = 3
"""A loss this far above the named ones would squeeze the front flat."""
UNITS = ("bytes", "kB", "MB", "GB", "TB", "PB")


def on_front(costs: np.ndarray, losses: np.ndarray) -> np.ndarray:
    """Whether no other point is as good in both and better in one."""
    found, best = np.zeros(len(costs), bool), (np.inf, np.inf)
    for index in np.lexsort((losses, costs)):
        if losses[index] < best[1] or (costs[index], losses[index]) == best:
            found[index], best = True, (costs[index], losses[index])
    return found


def front(series: Sequence[Series], known: Mapping[str, Look]) -> Iterator[Chart]:
    """Each data set and loss has a front of its own. `known` series keep their looks."""
    usable = [one for one in series if _is_usable(one)]
    problems = problem_names(usable)
    rows = [
        (problems[one], one.label, one.finals(BYTES).mean(), *interval(one.finals(LOSS)))
        for one in usable
    ]
    table = pd.DataFrame(rows, columns=[PROBLEM, SERIES, "bytes", *COLUMNS])
    parts = [part for _, part in split(table, PROBLEM) if len(part) > 1][:MAX_PANELS]
    if not parts:
        return
    table = pd.concat(
        part.assign(on_front=on_front(part["bytes"].to_numpy(), part["mean"].to_numpy()))
        for part in parts
    )
    apart = any(problems.values())
    wanted = [*table[SERIES][table["on_front"]], *(s for s in table[SERIES] if s in known)]
    named = list(dict.fromkeys(wanted))[:MAX_LEADERS]
    hues = looks([*known, *(name for name in named if name not in known)], known)
    near = table["mean"].where(table["on_front"] | table[SERIES].isin(named))
    highest = near.groupby(table[PROBLEM]).transform("max")
    table["in_view"] = table["mean"] <= highest + (MAX_RATIO - 1) * highest.abs()
    power = int(np.clip(np.log10(max(table["bytes"].max(), 1) / 2) // 3, 0, len(UNITS) - 1))
    frame = Panels(
        x=f"sent by all workers ({UNITS[power]})",
        y=NAMES[LOSS],
        panel=PROBLEM if apart else None,
        log_x=spans_decades(table["bytes"][table["in_view"]]),
        log_y=spans_decades(table["mean"][table["in_view"]]),
    )
    rest: dict[str, Any] = {
        "linestyle": "",
        "marker": "o",
        "color": GREY,
        "alpha": 0.6,
        "ms": 2.5,
        "mew": 0,
    }

    def draw_panel(axes: Axes, part: pd.DataFrame) -> None:
        part = part.assign(x=part["bytes"] / 1000**power).sort_values("x")
        best, is_named = part[part["on_front"]], part[SERIES].isin(named)
        ends = [*best["x"], part["x"].max()], [*best["mean"], best["mean"].min()]
        axes.step(*ends, where="post", **GUIDE)
        if not frame.log_x:  # or else equal budgets would look far apart
            axes.update_datalim([(0, best["mean"].min())])
        axes.plot(part["x"][~is_named], part["mean"][~is_named], **rest)
        for name, own in split(part[is_named], SERIES):
            draw_bars(axes, own["x"], own["mean"], own["ci95_low"], own["ci95_high"], hues[name])

    def draw(figure: Figure) -> None:
        legend: list[Entry] = [(key(hues[name], False, True), name) for name in named]
        if len(named) < table["in_view"].sum():
            legend.append((Line2D([], [], **rest), "other settings"))
        frame.fill(
            figure,
            table[table["in_view"]],
            draw_panel,
            [*legend, (Line2D([], [], **GUIDE), "front")],
        )

    caption = "At the last step, over seeds. No setting has a mean below the dashed front."
    caption += " Each panel has its own data or loss, and so its own front." * apart
    if far := int((~table["in_view"]).sum()):
        caption += f" Above the axis: {counted(far, 'setting')} with a far higher loss."
    if left_out := len(series) - len(table):
        caption += (
            f" Left out: {counted(left_out, 'setting')} with no finished, finite result, no graph "
            f"or no rival on the same data{f', or beyond {MAX_PANELS} panels' * apart}."
        )
    yield Chart(
        name="loss_against_bytes",
        title="Validation loss against bytes sent",
        caption=explained(caption, table, False, "bars"),
        table=table if apart else table.drop(columns=PROBLEM),
        draw=draw,
    )


def _is_usable(series: Series) -> bool:
    measured = series.status == "finished" and has(series, BYTES) and has(series, LOSS)
    return measured and bool(np.isfinite(series.finals(LOSS)).all())
