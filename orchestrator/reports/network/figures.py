"""A race's figures: the score against time, and the time against bandwidth."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dsgd import traffic
from orchestrator.reports.charts import Chart, lines
from orchestrator.reports.curves import NAMES
from orchestrator.reports.means import COLUMNS, interval
from orchestrator.reports.network.pricing import ACCURACY, Priced, fastest
from orchestrator.reports.network.race import Entrant, Race
from orchestrator.reports.panels import GUIDE, SERIES, Entry, Panels, key, split
from orchestrator.reports.series import MAX_LEADERS
from orchestrator.reports.style import BLACK, Look, looks

SECONDS, GBPS, TO_TARGET = "estimated time (s)", "bandwidth (Gbit/s)", "time to the target (s)"
USUAL_GBPS, WIDEST_GBPS = (0.01, 10.0), (1e-6, 1e4)
POINTS = 61
CROSSING = Look(BLACK, "-", "o", hollow=True)


def method_looks(race: Race) -> dict[str, Look]:
    """Of those that are drawn."""
    return looks([one.label for one in race.entrants[:MAX_LEADERS]])


def figures(race: Race) -> Iterator[Chart]:
    shown, hues = race.entrants[:MAX_LEADERS], method_looks(race)
    note = f" Shown are {len(shown)} of {len(race.entrants):,} methods."
    note *= len(shown) < len(race.entrants)
    yield _against_time(race, shown, hues, note)
    if timed := [one for one in shown if 0 < one.seconds < math.inf]:
        note += " Methods without a time are left out." * (len(timed) < len(shown))
        yield _against_bandwidth(race, timed, hues, note)


def _against_time(
    race: Race, shown: Sequence[Entrant], hues: Mapping[str, Look], note: str
) -> Chart:
    y, is_accuracy = NAMES[race.terms.metric], race.terms.metric == ACCURACY
    data = pd.concat(_progress(one.best, y).assign(**{SERIES: one.label}) for one in shown)
    chart = lines(
        f"{'accuracy' if is_accuracy else 'loss'}_against_time",
        f"{y.capitalize()} against estimated time",
        data,
        x=SECONDS,
        y=y,
        hue=SERIES,
        caption="Each method's trial in the table, at the mean time of each evaluation after "
        f"step 0. The dashed line is the target.{note}",
        log_x=True,
        log_y=not is_accuracy and not (data[y] < 0).any(),
        looks=hues,
        fit_means=True,
    )

    def draw(figure: Figure) -> None:
        chart.draw(figure)
        figure.axes[0].axhline(race.terms.target, **GUIDE)

    return replace(chart, draw=draw)


def _progress(trial: Priced, y: str) -> pd.DataFrame:
    """At the steps that all seeds have, so that none drops out of the mean."""
    terms = trial.terms
    runs = [terms.counts(run) for run in trial.series.runs]
    steps = sorted(set.intersection(*(set(counts["step"]) for counts in runs)) - {0})
    runs = [{k: v[np.isin(own["step"], steps)] for k, v in own.items()} for own in runs]
    seconds = np.mean([traffic.seconds(own, terms.gbps, terms.latency_ms) for own in runs], axis=0)
    return pd.concat(pd.DataFrame({SECONDS: seconds, y: own[terms.metric]}) for own in runs)


def _against_bandwidth(
    race: Race, timed: Sequence[Entrant], hues: Mapping[str, Look], note: str
) -> Chart:
    crossings = {one: _crossings(race, one) for one in timed}
    near = [race.terms.gbps, *(gbps for found in crossings.values() for gbps in found)]
    ends = min(USUAL_GBPS[0], min(near) / 5), max(USUAL_GBPS[1], max(near) * 5)
    grid = {*np.geomspace(*ends, POINTS), race.terms.gbps}
    rows = []
    for one, own in crossings.items():
        for gbps in sorted(grid | own):
            best = fastest(one.reached, gbps)
            measured = interval(best.seconds(gbps))
            rows.append((one.label, gbps, *measured, best.series.label, gbps in own))
    table = pd.DataFrame(rows, columns=[SERIES, GBPS, *COLUMNS, "trial", "break_even"])
    frame = Panels(x=GBPS, y=TO_TARGET, log_x=True, log_y=True)
    heavy = {one.label for one in race.baselines.values()}

    def draw_panel(axes: Axes, part: pd.DataFrame) -> None:
        axes.axvline(race.terms.gbps, **GUIDE)
        for label, own in split(part, SERIES):
            look, width = hues[label], 2.0 if label in heavy else 1.0
            axes.plot(own[GBPS], own["mean"], color=look.colour, linestyle=look.dash, lw=width)
            marks = own[own["break_even"]]
            axes.plot(marks[GBPS], marks["mean"], ls="", color=look.colour, **CROSSING.marking)

    def draw(figure: Figure) -> None:
        legend: list[Entry] = [(key(hues[one.label], True, False), one.label) for one in timed]
        legend += [(key(CROSSING, False, True), "break-even")] * any(crossings.values())
        legend.append((Line2D([], [], **GUIDE), "this network"))
        frame.fill(figure, table, draw_panel, legend)
        figure.set_figheight(figure.get_figheight() + 0.7)  # the lines span several decades

    caption = "At each bandwidth, the mean over seeds of each method's fastest trial."
    caption += " The baselines are thick." * bool(heavy)
    return Chart(
        name="time_against_bandwidth",
        title="Time to the target against bandwidth",
        caption=f"{caption} The CSV has the trials and the 95% intervals.{note}",
        table=table,
        draw=draw,
    )


def _crossings(race: Race, entrant: Entrant) -> set[float]:
    ends = (end for spans in race.spans[entrant].values() for span in spans for end in span)
    return {end for end in ends if WIDEST_GBPS[0] <= end <= WIDEST_GBPS[1]}
