"""What a trial takes to reach the target, from the counts that its runs logged."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dsgd import traffic
from orchestrator.reports.network.crossings import Line
from orchestrator.reports.series import Series
from orchestrator.reports.stored import StoredRun

ACCURACY, LOSS, BYTES = "val/accuracy", "val/loss", "gossip/bytes"

Counts = dict[str, np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Terms:
    """Those on which all of a task's runs are compared."""

    gbps: float
    latency_ms: float
    step_ms: float
    metric: str
    target: float

    def counts(self, run: StoredRun) -> Counts:
        """At each evaluation, with this step time in place of the run's own."""
        history: pd.DataFrame = run.history
        counts = dict(zip(history.columns, history.to_numpy().T, strict=True))
        steps = history.index.to_numpy(float)
        return counts | {"step": steps, traffic.COMPUTE: steps * self.step_ms / 1e3}


class Priced:
    """One trial. It has a time only if every seed finished and reached the target."""

    def __init__(self, series: Series, terms: Terms) -> None:
        self.series, self.terms = series, terms
        rows = []
        for counts in (terms.counts(run) for run in series.runs if run.status == "finished"):
            if len(hits := np.flatnonzero(traffic.reaches(counts, terms.target))):
                row = {name: values[hits[0]] for name, values in counts.items()}
                rows.append(row | {"step before": counts["step"][max(hits[0] - 1, 0)]})
        self.arrivals = len(rows)
        self.is_reached = series.status == "finished" and len(rows) == len(series.runs)
        names = ("step", "step before", BYTES, traffic.HOPS, traffic.LINK_BYTES, traffic.COMPUTE)
        self.at_target: Counts = {name: np.array([row[name] for row in rows]) for name in names}
        """A value for each seed, from its first evaluation that meets the target."""

    def seconds(self, gbps: Any) -> np.ndarray:
        return traffic.seconds(self.at_target, gbps, self.terms.latency_ms)

    @cached_property
    def line(self) -> Line:
        """Of the mean over seeds."""
        only_sending = self.at_target | {traffic.COMPUTE: 0}
        sending = traffic.seconds(only_sending, 1, 0)
        return Line(float(self.seconds(math.inf).mean()), float(sending.mean()))

    @property
    def doubt(self) -> float:
        """The share of its steps that lie between the last miss and the first hit."""
        steps = self.at_target["step"].sum()
        return float(1 - self.at_target["step before"].sum() / steps) if steps else 0.0


def fastest(trials: list[Priced], gbps: float) -> Priced:
    return min(trials, key=lambda trial: trial.line.fixed + trial.line.sending / gbps)


def merit(series: Series, metric: str) -> float:
    """The best score that every seed attains, negated if it is a loss. -inf if unfinished."""
    if series.status != "finished":
        return -math.inf
    sign = 1 if metric == ACCURACY else -1
    scores = (sign * run.history[metric].to_numpy() for run in series.runs)
    return float(min(np.nan_to_num(own, nan=-math.inf, neginf=-math.inf).max() for own in scores))
