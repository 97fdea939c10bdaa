"""The driver's side of the trials: it hands each run its problem, and records what comes back."""

import logging
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from actors.desk import Desk
from actors.messages import Began, Wanted, Warned
from actors.parcel import Packer
from dsgd import Experiment, InputError
from dsgd.problem import Problem
from orchestrator.folder import Folder
from orchestrator.record import Record
from orchestrator.sweeps.results import Trial
from orchestrator.tracking import TrackedRun, Tracker
from tune_spaces import SearchSpace
from tune_spaces.points import Point

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Over:
    """Tune has ended the trial."""

    error: str | None = None


@dataclass
class _Entry:
    point: Point
    folder: Path
    problems: dict[int, Problem] = field(default_factory=dict)
    """By seed, until its run begins."""
    record: Record | None = None
    """Of the latest run."""
    tracked: list[TrackedRun] = field(default_factory=list)
    ended: list[tuple[str, dict[str, float]]] = field(default_factory=list)
    """Each seed's status and last metrics."""


class Ledger:
    def __init__(
        self,
        space: SearchSpace,
        folder: Path,
        tracker: Tracker,
        parent: TrackedRun,
        desk: Desk,
        prepare: Callable[[Experiment], Problem],
    ) -> None:
        self._space, self._folder, self._tracker, self._parent = space, folder, tracker, parent
        self._desk, self._prepare, self._packer = desk, prepare, Packer()
        self._open: dict[int, _Entry] = {}
        self._closed: dict[int, tuple[Trial, list[TrackedRun]]] = {}

    @property
    def trials(self) -> list[Trial]:
        """Those that are over, with the runs that MLflow has taken by now."""
        return [
            replace(trial, mlflow_run_ids=[run.run_id for run in tracked])
            for _, (trial, tracked) in sorted(self._closed.items())
        ]

    def add(self, number: int, point: Point) -> None:
        label = re.sub(r"[^\w=.,+-]+", "_", ",".join(point.words), flags=re.ASCII)[:100]
        self._open[number] = _Entry(point, self._folder / f"trial-{number:03}_{label}".rstrip("_."))

    def take(self, number: int, seed: int, message: Any) -> Trial | None:
        """Returns the trial if it is now over."""
        if (entry := self._open.get(number)) is None:
            return None  # the last words of a stopped trial
        if isinstance(message, Over):
            return self._close(number, "failed" if message.error else "stopped", message.error)
        if isinstance(message, Wanted):
            self._desk.answer((number, seed), self._parcel(entry, seed))
        elif isinstance(message, Began):
            self._begin(number, entry, seed, message)
        elif isinstance(message, Warned):
            log.warning("Trial %d, seed %d: %s", number, seed, message.text)
        elif entry.record:
            entry.record.take(message)
            if entry.record.status != "running":
                entry.ended.append((entry.record.status, entry.record.metrics))
        return None

    def close(self, status: str) -> None:
        """End every trial that has begun."""
        for number, entry in list(self._open.items()):
            if entry.record:
                self._close(number, status)

    def _parcel(self, entry: _Entry, seed: int) -> object:
        try:
            entry.problems[seed] = self._prepare(replace(entry.point.experiment, seed=seed))
            return self._packer.pack(entry.problems[seed])
        except Exception as error:  # the trial raises it, and fails like any other
            kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            return InputError(f"{kind}{error}")

    def _begin(self, number: int, entry: _Entry, seed: int, began: Began) -> None:
        self._desk.forget((number, seed))
        point, sweep = entry.point, self._folder.name
        tags = {"dsgd.sweep": sweep, "dsgd.trial": number}
        tags |= {"dsgd.variant": point.variant} if point.variant else {}
        entry.record = Record(
            entry.problems.pop(seed),
            Folder(entry.folder, f"seed-{seed}"),
            self._tracker,
            began,
            name=" ".join([*point.words, f"seed={seed}"])[:250],
            tags=tags,
            parent=self._parent,
        )
        entry.record.board.describe(f"{number:03} {sweep}", point.params, self._space.metric)
        entry.tracked.append(entry.record.tracked)

    def _close(self, number: int, cause: str, error: str | None = None) -> Trial:
        """`cause` is its status if its own runs give it none."""
        entry = self._open.pop(number)
        for seed in self._space.trial_seeds[len(entry.tracked) :][:2]:
            self._desk.forget((number, seed))
        if entry.record:
            entry.record.close(cause)
        if error:
            entry.folder.mkdir(exist_ok=True)
            (entry.folder / "error.txt").write_text(f"{error}\n", "utf-8")
        statuses, finals = [status for status, _ in entry.ended], [m for _, m in entry.ended]
        status = "finished" if len(statuses) == len(self._space.trial_seeds) else cause
        trial = Trial(
            number=number,
            params=entry.point.params,
            status="diverged" if "diverged" in statuses and not error else status,
            metrics=_means(finals) if finals or error or not entry.record else entry.record.metrics,
            scores=[metrics[self._space.metric] for metrics in finals],
            mlflow_run_ids=[run.run_id for run in entry.tracked],
            folder=entry.folder,
            error=error,
            group=entry.point.group,
            experiment=entry.point.experiment,
        )
        self._closed[number] = trial, entry.tracked
        return trial


@np.errstate(invalid="ignore", over="ignore")
def _means(runs: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """A standard error becomes that of the mean."""
    means = {}
    for name in runs[0] if runs else ():
        values = [run[name] for run in runs]
        is_error = name.endswith("_se") and name.removesuffix("_se") in runs[0]
        means[name] = math.hypot(*values) / len(runs) if is_error else float(np.mean(values))
    return means
