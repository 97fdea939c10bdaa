"""Choosing among a study's runs, and pairing their values."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dsgd.settings.times import as_step
from orchestrator.reports.stored import StoredRun
from orchestrator.studies.verdicts import Check, Missing, mean_is, share_positive

Measure = str | Callable[[StoredRun], float]
"""A metric's last value, or a function of a finished run."""

TOLERANCE = 0.05


def setting(run: StoredRun, key: str) -> Any:
    """Either exponential graph is `exponential`: the protocol says which it is."""
    value = run.variant if key == "variant" else run.settings.get(key)
    return "exponential" if value == "exponential_undirected" else value


@dataclass(frozen=True)
class Arms:
    runs: Sequence[StoredRun]
    """Those that have ended."""

    def values(self, key: str) -> list[Any]:
        return list(dict.fromkeys(setting(run, key) for run in self.runs))

    def where(self, key: str, *values: Any) -> "Arms":
        if not (runs := [run for run in self.runs if setting(run, key) in values]):
            raise Missing(f"no run with {key}={values[0]} has ended")
        return Arms(runs)

    def by(self, key: str) -> Iterator[tuple[Any, "Arms"]]:
        return ((value, self.where(key, value)) for value in self.values(key))

    def along(self, key: str) -> list[tuple[Any, "Arms"]]:
        """Two or more values of a number, ascending."""
        if len(values := self.values(key)) < 2:
            raise Missing(f"it needs two values of {key}")
        return [(value, self.where(key, value)) for value in sorted(values)]

    def per_seed(self, measure: Measure) -> pd.Series:
        """NaN where a run diverged."""
        values = pd.Series([value_of(run, measure) for run in self.runs], dtype=float)
        return _unique(values.set_axis([run.seed for run in self.runs]))

    def per_repeat(self, metric: str) -> pd.DataFrame:
        """A row for each independent repeat, and a column for each evaluated step."""
        tables = []
        for run in self.runs:
            if not run.settings.get("independent") or metric not in run.history:
                raise Missing(f"it needs independent repeats with {metric}")
            table = run.table("repeats").pivot(index="repeat", columns="step", values=metric)
            tables.append(table if run.status == "finished" else table * math.nan)
        return _unique(pd.concat(tables, keys=[run.seed for run in self.runs]))

    def frame(self, columns: Mapping[str, Callable[[StoredRun], Any]]) -> pd.DataFrame:
        """For a chart. Each function gives a run's value, or one for each of its rows."""
        rows = ([np.asarray(get(run)).ravel() for get in columns.values()] for run in self.runs)
        parts = (dict(zip(columns, np.broadcast_arrays(*row), strict=True)) for row in rows)
        return pd.concat(map(pd.DataFrame, parts), ignore_index=True)


def value_of(run: StoredRun, measure: Measure) -> float:
    if run.status != "finished":
        return math.nan
    return measure(run) if callable(measure) else float(curve(run, measure).iloc[-1])


def curve(run: StoredRun, metric: str) -> pd.Series:
    if metric not in run.history:
        raise Missing(f"the runs have no {metric}")
    return run.history[metric]


def of_setting(key: str) -> Callable[[StoredRun], Any]:
    return lambda run: setting(run, key)


def of_metric(metric: str) -> Callable[[StoredRun], pd.Series]:
    return lambda run: curve(run, metric)


def of_last(measure: Measure) -> Callable[[StoredRun], float]:
    return lambda run: value_of(run, measure)


def steps(run: StoredRun) -> pd.Index:
    return run.history.index


def log_of(metric: str) -> Measure:
    return lambda run: float(np.log(curve(run, metric).iloc[-1]))


def mean_log_loss(run: StoredRun, metric: str = "train/loss") -> float:
    """How fast a run trains: the mean of ln(training loss) at the evaluations after any warm-up."""
    warmup = as_step(run.settings["optimizer.warmup"], run.settings["steps"])
    return float(np.log(curve(run, metric).loc[warmup + 1 :]).mean(skipna=False))


def difference(first: pd.Series, second: pd.Series) -> pd.Series:
    """On the seeds or repeats that both have."""
    return pd.Series.sub(*first.align(second, join="inner"))


def exceeds(name: str, first: pd.Series, second: pd.Series, unit: str = "seed") -> Check:
    return mean_is(name, difference(first, second), above=0, unit=unit)


def alike(name: str, first: pd.Series, second: pd.Series, far: pd.Series, scale: float) -> Check:
    """ "≈": within 5% of `scale`, or nearer than half their distance from the arm `far`."""
    distance = difference(far, (first + second).dropna() / 2).mean()
    within = float(np.fmax(TOLERANCE * abs(scale), abs(distance) / 2))
    return mean_is(name, difference(first, second), above=-within, below=within)


def either_side(name: str, first: pd.Series, second: pd.Series) -> Iterator[Check]:
    """One repeat on each side shows it, and no sample can contradict it."""
    for side, sign in (("lower", -1), ("higher", 1)):
        yield share_positive(f"{name} is {side}", sign * difference(first, second), above=0)


def _unique(values: Any) -> Any:
    if values.index.has_duplicates:
        raise Missing("an arm has several runs of one seed")
    return values
