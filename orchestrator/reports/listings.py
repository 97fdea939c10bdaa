"""The page's tables: results, settings, and trials that failed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dsgd.traffic import TO_TARGET
from orchestrator.redaction import redacted
from orchestrator.reports.curves import has, metrics_of
from orchestrator.reports.labels import differing, typed
from orchestrator.reports.series import Series, Source
from orchestrator.sweeps.files import cause_of
from orchestrator.sweeps.ranking import Interval
from orchestrator.sweeps.table import BESIDE, interval_text
from orchestrator.tables import size

MAX_ROWS = 200
LISTED = ("val/loss", "train/loss", "val/accuracy", "generalization/gap", "stability/distributed")


@dataclass(frozen=True)
class Listing:
    header: list[str]
    rows: list[list[str]]
    """Each begins with its name."""
    total: int
    """How many rows there would be without the cap."""


def results(series: Sequence[Series]) -> Listing:
    wanted = dict.fromkeys([*metrics_of(series, LISTED), "test/loss", "gossip/bytes"])
    metrics = [name for name in wanted if any(has(one, name) for one in series)]
    rows = [
        [one.label, _status(one), str(len(one.runs)), *(_cell(one, name) for name in metrics)]
        for one in series[:MAX_ROWS]
    ]
    header = ["setting", "status", "seeds", *(BESIDE.get(name, name) for name in metrics)]
    if any(one.trial for one in series):  # the sweep's notes name trials by number
        header.insert(2, "trial")
        for row, one in zip(rows, series, strict=False):
            row.insert(2, str(one.trial.get("number", "")))
    return Listing(header, rows, len(series))


def differences(series: Sequence[Series]) -> Listing:
    keys = differing([one.settings for one in series])

    def row(one: Series) -> list[str]:
        values = (typed(one.settings[key]) if key in one.settings else "" for key in keys)
        return [one.label, *values, ", ".join(str(run.seed) for run in one.runs), one.origin]

    rows = list(map(row, series[:MAX_ROWS])) if len(series) > 1 else []
    return Listing(["setting", *keys, "seeds", "from"], rows, len(series))


def shared(series: Sequence[Series]) -> dict[str, str]:
    first, *others = [run.settings for one in series for run in one.runs] or [{}]
    same = (key for key in first if all(key in one and one[key] == first[key] for one in others))
    return {key: typed(first[key]) for key in same}


def failures(sources: Sequence[Source]) -> Listing:
    """Also of the trials that failed before they had a run."""
    rows = [
        [f"{source.folder.name}/{name}", redacted(cause_of(trial["error"]))]
        for source in sources
        for name, trial in source.trials.items()
        if trial["error"]
    ]
    return Listing(["failed trial", "error"], rows[:MAX_ROWS], len(rows))


def _status(series: Series) -> str:
    if series.status == "finished":
        return series.status
    counts = Counter(run.status for run in series.runs)
    ends = [run.history.index.max() for run in series.runs if run.status != "finished"]
    steps = [int(end) for end in ends if np.isfinite(end)]
    where = f" at step {min(steps):,}" if steps else ""
    return series.status + where + f" ({counts['finished']} finished)" * ("finished" in counts)


def _cell(series: Series, metric: str) -> str:
    if not has(series, metric):
        return ""
    values = series.finals(metric)
    if not np.isfinite(values).all():
        return "not reached" if metric == TO_TARGET else "not finite"
    if metric == "gossip/bytes":
        return size(values.mean())
    return interval_text(metric, Interval.of(values))
