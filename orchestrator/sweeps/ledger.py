"""The driver's side of the trials: it hands each run its problem, and records what comes back."""

import logging
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from actors.desk import Desk
from actors.messages import AlreadyEnded, Began, Over, Wanted, Warned
from actors.parcel import Packer
from dsgd import Experiment, InputError
from dsgd.checkpoints.checkpoint import Paused
from dsgd.problem import Problem
from orchestrator.checkpoints import Checkpoints
from orchestrator.folder import Folder, with_nans
from orchestrator.inputs import check_same_inputs, input_checksums
from orchestrator.record import Record
from orchestrator.redaction import redacted
from orchestrator.sweeps.results import Trial
from orchestrator.tracked_run import TrackedRun
from orchestrator.tracking import Tracker
from tune_spaces import SearchSpace
from tune_spaces.points import Point

log = logging.getLogger(__name__)


@dataclass
class _Entry:
    point: Point
    folder: Path
    wanted: dict[int, tuple[str, Problem | None]] = field(default_factory=dict)
    """By seed, until its run begins: the key of its answer, and its problem."""
    record: Record | None = None
    """Of the latest run."""
    is_training: bool = False
    run_ids: dict[int, Callable[[], str | None]] = field(default_factory=dict)
    ended: dict[int, AlreadyEnded] = field(default_factory=dict)
    latest: dict[str, float] = field(default_factory=dict)
    """The metrics of a run that an earlier command left unfinished."""

    def run_folder(self, seed: int) -> Folder:
        return Folder(self.folder / f"seed-{seed}")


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
        self._earlier = {path.name.partition("_")[0]: path for path in folder.glob("trial-*")}
        self._open: dict[int, _Entry] = {}
        self._closed: dict[int, tuple[Trial, list[Callable[[], str | None]]]] = {}

    @property
    def trials(self) -> list[Trial]:
        """Those that are over, with the runs that MLflow has taken by now."""
        return [
            replace(trial, mlflow_run_ids=[run_id() for run_id in run_ids])
            for _, (trial, run_ids) in sorted(self._closed.items())
        ]

    def is_training(self) -> bool:
        """Whether any run has begun, and has neither ended nor paused."""
        return any(entry.is_training for entry in list(self._open.values()))

    def add(self, number: int, point: Point) -> None:
        """With whatever its folder holds from an earlier command."""
        words, stem = ",".join(map(redacted, point.words)), f"trial-{number:03}"
        label = re.sub(r"[^\w=.,+-]+", "_", words, flags=re.ASCII)[:100]
        entry = _Entry(
            point, self._earlier.get(stem, self._folder / f"{stem}_{label}".rstrip("_."))
        )
        for seed in self._space.trial_seeds:
            if summary := entry.run_folder(seed).read_summary():
                metrics = with_nans(summary["metrics"])
                entry.run_ids[seed], entry.latest = partial(summary.get, "mlflow_run_id"), metrics
                if summary["status"] in ("finished", "diverged"):
                    entry.ended[seed] = AlreadyEnded(summary["status"], metrics)
        self._open[number] = entry

    def settle(self, number: int, point: Point, stopped: bool) -> Trial | None:
        """An earlier command's trial, if nothing of it is left to run."""
        self.add(number, point)
        if stopped or len(self._open[number].ended) == len(self._space.trial_seeds):
            return self._close(number, "stopped")
        return None

    def take(self, number: int, seed: int, message: Any) -> Trial | None:
        """Returns the trial if it is now over."""
        if (entry := self._open.get(number)) is None:
            return None  # the last words of a stopped trial
        if isinstance(message, Over):
            return self._close(number, "failed" if message.error else "stopped", message.error)
        if isinstance(message, Wanted):
            self._forget(entry, seed)
            self._desk.answer(message.key, self._answer(entry, seed, message.key))
        elif isinstance(message, Began):
            self._begin(number, entry, seed, message)
        elif isinstance(message, Warned):
            log.warning(
                "Trial %d%s: %s", number, "" if seed is None else f", seed {seed}", message.text
            )
        elif isinstance(message, Paused):
            entry.is_training = False
        elif entry.record:
            entry.record.take(message)
            if entry.record.status != "running":
                entry.ended[seed] = AlreadyEnded(entry.record.status, entry.record.metrics)
                entry.is_training = False
        return None

    def close(self, status: str) -> None:
        """End every trial that has begun."""
        for number, entry in list(self._open.items()):
            if entry.run_ids:
                self._close(number, status)

    def _answer(self, entry: _Entry, seed: int, key: str) -> object:
        entry.wanted[seed] = key, None
        if seed in entry.ended:
            return entry.ended[seed]
        try:
            problem = self._prepare(replace(entry.point.experiment, seed=seed))
            entry.wanted[seed] = key, problem
            folder = entry.run_folder(seed)
            if summary := folder.read_summary():
                check_same_inputs(summary, input_checksums(problem))
            start = Checkpoints(folder.path, problem).usable()
            return self._packer.pack(problem, start)
        except Exception as error:  # the trial raises it, and fails like any other
            kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            return InputError(f"{kind}{error}")

    def _forget(self, entry: _Entry, seed: int) -> Problem | None:
        key, problem = entry.wanted.pop(seed, (None, None))
        if key:
            self._desk.forget(key)
        return problem

    def _begin(self, number: int, entry: _Entry, seed: int, began: Began) -> None:
        problem, folder, point = self._forget(entry, seed), entry.run_folder(seed), entry.point
        if not entry.record or entry.record.folder.path != folder.path:  # or else it starts again
            assert problem is not None
            tags = {"dsgd.sweep": self._folder.name, "dsgd.trial": number}
            tags |= {"dsgd.variant": point.variant} if point.variant else {}
            name = " ".join([*point.words, f"seed={seed}"])[:250]
            folder.path.mkdir(parents=True, exist_ok=True)
            (entry.folder / "error.txt").unlink(missing_ok=True)
            entry.record = Record(problem, folder, self._tracker, began, name, tags, self._parent)
            title = f"{number:03} {self._folder.name}"
            entry.record.board.describe(title, point.params, self._space.metric)
            entry.run_ids[seed] = partial(getattr, entry.record.tracked, "run_id")
        entry.record.begin(began)
        entry.is_training = True

    def _close(self, number: int, cause: str, error: str | None = None) -> Trial:
        """`cause` is its status if its own runs give it none."""
        entry, error = self._open.pop(number), error and redacted(error)
        for seed in list(entry.wanted):
            self._forget(entry, seed)
        if entry.record:
            entry.record.close(cause)
        if error:
            entry.folder.mkdir(exist_ok=True)
            (entry.folder / "error.txt").write_text(f"{error}\n", "utf-8")
        statuses = [run.status for run in entry.ended.values()]
        finals = [run.metrics for run in entry.ended.values()]
        status = "finished" if len(statuses) == len(self._space.trial_seeds) else cause
        latest = entry.record.metrics if entry.record else entry.latest
        trial = Trial(
            number=number,
            params=entry.point.params,
            status="diverged" if "diverged" in statuses and not error else status,
            metrics=_means(finals) if finals or error else latest,
            scores=[metrics[self._space.metric] for metrics in finals],
            mlflow_run_ids=[run_id() for run_id in entry.run_ids.values()],
            folder=entry.folder,
            error=error,
            group=entry.point.group,
            experiment=entry.point.experiment,
        )
        self._closed[number] = trial, list(entry.run_ids.values())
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
