"""What a sweep returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dsgd import Experiment


@dataclass(frozen=True, kw_only=True)
class Trial:
    number: int
    params: dict[str, Any]
    """The values of the keys that vary, and `variant` if there are any."""
    status: str
    """`finished`, `diverged`, `failed`, `stopped` (by ASHA or the time budget) or `interrupted`."""
    metrics: dict[str, float] = field(repr=False)
    """The mean over the seeds that ended, or else a stopped trial's latest evaluation."""
    scores: list[float]
    """The ranking metric, for each seed that ended."""
    mlflow_run_ids: list[str | None] = field(repr=False)
    """One for each seed that began."""
    folder: Path = field(repr=False)
    error: str | None = field(repr=False)
    """Why it failed."""
    group: str = field(repr=False)
    """What it competes within: its variant, and its values of the compared keys."""
    experiment: Experiment = field(repr=False)
    """At the first seed."""


@dataclass(frozen=True, kw_only=True)
class Sweep:
    status: str
    """`finished` (also at a budget), `interrupted`, or `failed` if every trial did."""
    folder: Path
    mlflow_run_id: str | None
    metric: str
    trials: list[Trial] = field(repr=False)
    best: Trial | None
    """None if no trial finished with a finite score."""
    leaders: list[Trial] = field(repr=False)
    """The best trial of each group, or the best few if nothing is compared. Best first."""
    notes: list[str]
    """What the ranking does not show: ties, edges of ranges, and trials that are missing."""
    comparison: str | None = field(repr=False)
    """The MLflow page that compares the leaders' first seeds."""
    rows: list[dict[str, Any]] = field(repr=False)
    """Those of trials.csv. `pandas.DataFrame` takes it."""
    report: Path | None = None
    """The HTML page in its folder. None if it could not be written."""


class Interrupted(KeyboardInterrupt):
    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        """As far as it got."""
