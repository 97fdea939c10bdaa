"""Metrics over the steps, with a band over the seeds."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import pandas as pd

from dsgd.traffic import TO_TARGET
from orchestrator.reports.charts import Chart, lines
from orchestrator.reports.panels import SERIES
from orchestrator.reports.series import MAX_DRAWN, Series, problem_names
from orchestrator.reports.style import Look

NAMES = {
    "val/loss": "validation loss",
    "train/loss": "training loss",
    "val/accuracy": "validation accuracy",
    "generalization/gap": "generalization gap",
    "consensus/distance_sq": "squared consensus distance",
    "stability/distributed": "on-average stability ε²",
}
LOGARITHMIC = ("val/loss", "train/loss", "consensus/distance_sq", "stability/distributed")
OF_GRAPHS = ("consensus/", "gossip/", "topology/")
PROBLEM = "data and loss"


def metrics_of(series: Sequence[Series], usual: Iterable[str]) -> list[str]:
    """Those worth showing: what sweeps rank by, the usual ones, and users' own."""
    ranking = [one.source.sweep.get("metric") for one in series if not one.source.is_study]
    found = dict.fromkeys(name for one in series for run in one.runs for name in run.metrics)
    own = (name for name in found if name.startswith(("val/", "algorithm/")))
    wanted = dict.fromkeys([*ranking, *usual, *own])
    return [name for name in wanted if name in found and any(has(one, name) for one in series)]


def has(series: Series, metric: str) -> bool:
    return (series.has_graph or not metric.startswith(OF_GRAPHS)) and len(series.finals(metric)) > 0


def curves(series: Sequence[Series], looks: Mapping[str, Look], note: str) -> Iterator[Chart]:
    problems = problem_names(series)
    apart = any(problems.values())
    names = {one: one.label + f" ({one.status})" * (one.status != "finished") for one in series}
    for metric in metrics_of(series, NAMES):
        if metric == TO_TARGET:  # one number for each run, and none until then
            continue
        y = NAMES.get(metric, metric)
        parts = [
            _history(one, metric, y).assign(**{SERIES: names[one], PROBLEM: problems[one]})
            for one in series
            if has(one, metric)
        ]
        data = pd.concat(parts)
        if not (data[y] != 0).any():
            continue
        caption = f"Over seeds. {note}".strip() + " Each panel has its own data or loss." * apart
        if metric == "val/accuracy" and data["step"].nunique() > 2:  # chance would flatten the rest
            data, caption = data[data["step"] > 0], f"{caption} Step 0 is left out."
        yield lines(
            metric,
            y[0].upper() + y[1:] if metric in NAMES else metric,
            data,
            x="step",
            y=y,
            hue=SERIES if len(series) > 1 or series[0].status != "finished" else None,
            panel=PROBLEM if apart else None,
            caption=caption,
            log_y=metric in LOGARITHMIC and not (data[y] < 0).any(),
            looks={names[one]: looks[one.label] for one in series},
            fit_means=len(series) > MAX_DRAWN,
        )


def _history(series: Series, metric: str, y: str) -> pd.DataFrame:
    """Up to the first divergence, since the other seeds alone would look too good."""
    runs = [run for run in series.runs if metric in run.history]
    ends = (run.history.index.max() for run in runs if run.status == "diverged")
    end = min(ends, default=math.inf)
    rows = [row for run in runs for row in run.history[metric].items() if row[0] <= end]
    return pd.DataFrame(rows, columns=["step", y])
