"""Runs that differ only in their seed, gathered into series."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from dsgd import lookup
from orchestrator.reports.labels import labels, signature
from orchestrator.reports.stored import StoredRun, stored_runs, sweep_summary, trial_number

MAX_DRAWN, MAX_LEADERS = 8, 12
PROBLEM_KEYS = ("data.name", "data.args.", "data.seed", "data.val_fraction")


@dataclass(frozen=True, eq=False)
class Source:
    """A folder that was named."""

    folder: Path
    runs: list[StoredRun]
    sweep: dict[str, Any]
    """Its summary, if it is a sweep."""
    trials: dict[str, dict[str, Any]]
    """Those that the sweep has recorded, by their folders' names."""

    @classmethod
    def read(cls, folder: Path) -> "Source":
        runs, sweep = stored_runs(folder), sweep_summary(folder)
        trials = {trial["folder"]: trial for trial in sweep.get("trials", [])}
        return cls(folder.resolve(), runs, sweep, trials)

    @property
    def is_study(self) -> bool:
        return any("tracking.tags.dsgd.study" in run.settings for run in self.runs)


@dataclass(eq=False)
class Series:
    source: Source
    """That of its first run."""
    runs: list[StoredRun] = field(default_factory=list)
    label: str = ""

    @property
    def settings(self) -> dict[str, Any]:
        return self.runs[0].settings

    @property
    def trial(self) -> dict[str, Any]:
        return self.source.trials.get(self.runs[0].folder.parent.name, {})

    @property
    def origin(self) -> str:
        number = trial_number(self.runs[0].folder.parent) if self.source.sweep else None
        return self.source.folder.name + f" trial {number}" * (number is not None)

    @property
    def status(self) -> str:
        """`finished` only if every run is, and no seed was skipped."""
        statuses = [self.trial.get("status", "finished"), *(run.status for run in self.runs)]
        return next((status for status in statuses if status != "finished"), "finished")

    @property
    def has_graph(self) -> bool:
        return self.settings["workers"] > 1 and not self.settings.get("independent")

    @property
    def graph(self) -> str:
        """The name of the graph that it mixes by."""
        is_central = self.settings.get("algorithm.name") == "allreduce"
        return "complete" if is_central else lookup.short_name(self.settings["topology.name"])

    @property
    def problem(self) -> dict[str, Any]:
        """The settings without which losses cannot be compared."""
        settings = self.settings.items()
        return {key: v for key, v in settings if key == "loss" or key.startswith(PROBLEM_KEYS)}

    def finals(self, metric: str) -> np.ndarray:
        """The last value of each run that has the metric."""
        return np.array([run.metrics[metric] for run in self.runs if metric in run.metrics], float)


def gather(sources: Sequence[Source]) -> list[Series]:
    """By source, and a sweep's best first. A repeated seed is no new sample, so it stays apart."""
    found: list[Series] = []
    alike: dict[tuple[str | None, str], list[Series]] = {}
    seen: set[Path] = set()
    for source in sources:
        new = []
        for run in (run for run in source.runs if run.folder not in seen):
            seen.add(run.folder)
            options = alike.setdefault((run.variant, signature(run.settings)), [])
            series = next((s for s in options if all(r.seed != run.seed for r in s.runs)), None)
            if series is None:
                options.append(series := Series(source))
                new.append(series)
            series.runs.append(run)
        found += sorted(new, key=_rank) if source.sweep and not source.is_study else new
    _label(found)
    return found


def given_settings(series: Sequence[Series]) -> list[Mapping[str, Any]]:
    """Within one sweep, with its values as they were typed, such as times as fractions."""
    if len({one.source for one in series}) > 1 or not all(one.trial for one in series):
        return [one.settings for one in series]
    return [
        one.settings | {key: v for key, v in one.trial["params"].items() if key in one.settings}
        for one in series
    ]


def drawn(series: Sequence[Series]) -> tuple[list[Series], str]:
    """As many as a figure can hold, and a sentence on the others."""
    if len(series) <= MAX_DRAWN:
        return list(series), ""
    leaders = [one for one in series if _leads(one)]
    led = {one.runs[0].variant for one in leaders} | {None}
    for one in series:  # a variant that does not rank, say for missing a target, is still drawn
        if one.runs[0].variant not in led and not one.source.is_study:
            led.add(one.runs[0].variant)
            leaders.append(one)
    chosen = leaders[:MAX_LEADERS] or list(series[:MAX_DRAWN])
    if len(chosen) == len(series):
        return chosen, ""
    which = ": of a sweep, only its leaders" * (0 < len(leaders) < len(series))
    return chosen, f"Shown are {len(chosen)} of {len(series):,} settings{which}."


def problem_names(series: Sequence[Series]) -> dict[Series, str]:
    """What sets each one's data and loss apart. Empty text if all have the same."""
    return dict(zip(series, labels([one.problem for one in series]), strict=True))


def _leads(series: Series) -> bool:
    sweep = series.source.sweep
    return not sweep or (
        not series.source.is_study and series.trial.get("number") in sweep["leaders"]
    )


def _rank(series: Series) -> float:
    sweep = series.source.sweep
    scores = series.finals(sweep["metric"])
    if series.status != "finished" or not len(scores) or not np.isfinite(scores).all():
        return math.inf
    return scores.mean() * (-1 if sweep["mode"] == "max" else 1)


def _label(series: Sequence[Series]) -> None:
    """A variant's name stands for the settings that all its trials share."""
    by_variant: dict[str | None, list[Series]] = {}
    for one in series:
        by_variant.setdefault(one.runs[0].variant, []).append(one)
    for variant, members in by_variant.items():
        for one, words in zip(members, labels(given_settings(members)), strict=True):
            one.label = ", ".join(filter(None, [variant, words])) or one.origin
    uses = Counter(one.label for one in series)
    for one in series:
        if uses[one.label] > 1:
            same_name = sum(other.origin == one.origin for other in series) > 1
            where = one.runs[0].folder if same_name else one.origin
            one.label = str(where) if one.label == one.origin else f"{one.label} ({where})"
