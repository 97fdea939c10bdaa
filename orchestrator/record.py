"""The one writer of a run's results: to its folder first, then to TensorBoard and MLflow."""

import io
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
from torch import Tensor

from actors.messages import Began
from dsgd import InputError
from dsgd.data.census import Census
from dsgd.errors import ClusterError
from dsgd.problem import Problem
from dsgd.stability.twins import PROBES_FILE
from dsgd.training.events import Ended, Evaluated, Event, Outcome, Saved, SavedPart, Started
from orchestrator.board import Board
from orchestrator.checkpoints import Checkpoints
from orchestrator.code import code_files
from orchestrator.config import as_plain, as_yaml
from orchestrator.folder import Folder, next_lineage, strict_json
from orchestrator.inputs import input_checksums
from orchestrator.matrix_file import matrix_file
from orchestrator.tracked_run import TrackedRun
from orchestrator.tracking import Tracker, library_versions
from tune_spaces.dimensions import shown

TABLES = ("metrics", "twins", "control", "repeats", "examples", "incoherence")


class Record:
    def __init__(
        self,
        problem: Problem,
        folder: Folder,
        tracker: Tracker,
        began: Began,
        name: str | None = None,
        tags: Mapping[str, Any] | None = None,
        parent: TrackedRun | None = None,
    ) -> None:
        """The last three are the MLflow run's. The folder may hold an earlier attempt."""
        self.folder, self.metrics, self.status = folder, dict[str, float](), "running"
        self.checkpoints, self._is_trial = Checkpoints(folder.path, problem), parent is not None
        settings, earlier = as_plain(problem.experiment), folder.read_summary()
        facts = {f"dsgd.{key}": shown(value) for key, value in began.facts.items()}
        tags = {**facts, **settings["tracking"].pop("tags"), **(tags or {})}
        name = name or folder.path.name
        self.tracked = start_tracking(tracker, folder, name, settings, tags, parent)
        self.board, self._step = Board(folder.path), earlier.get("step", 0)
        self._facts = {**began.facts, **problem.preprocessing(), "versions": library_versions()}
        self._facts["inputs"] = input_checksums(problem)
        if not self._is_trial:  # a sweep notes these once for all
            self._facts |= {
                "code": code_files(problem.experiment),
                "lineage": next_lineage(earlier),
            }
        with self._explained():
            if earlier:  # first, or a crash could leave more steps beside "finished"
                self._write_summary()
            folder.write("config.yaml", as_yaml(problem.experiment).encode())
            folder.write(*matrix_file(problem.topology))
            if problem.experiment.data.partition != "iid" and problem.true_labels is not None:
                _write_partition(problem, folder, picture=not self._is_trial)
            self._write_summary()

    def begin(self, began: Began) -> None:
        """An attempt, which may have another layout than the last."""
        self._facts |= began.facts
        self.checkpoints.files.abandon()

    def take(self, event: Event) -> None:
        with self._explained():
            if isinstance(event, Started):
                self._rewind(event)
            elif isinstance(event, Evaluated):
                for table, columns in event.rows.items():
                    self.folder.append(table, columns)
                self._add(event.step, event.metrics)
            elif isinstance(event, SavedPart | Saved):
                self.checkpoints.take(event)
            elif isinstance(event, Ended):
                self._save(event.outcome, event.state)
                self.status = event.outcome.status
                self._end()
                self.checkpoints.files.keep(0 if self._is_trial else 1)

    def close(self, status: str) -> None:
        """Does nothing to a run that has ended. A full disk must not hide why it ends."""
        if self.status == "running":
            self.status = status
            with suppress(OSError):
                self._end()

    def _end(self) -> None:
        try:
            self._write_summary()
        finally:
            self.tracked.finish(self.status, self._write_summary)

    def _rewind(self, event: Started) -> None:
        """Write the tables afresh, up to the checkpoint."""
        self.checkpoints.step = event.step if event.done else None
        self._step, self.metrics = 0, {}
        self.board.begin()
        for table in TABLES:
            (self.folder.path / f"{table}.csv").unlink(missing_ok=True)
        for table, columns in event.tables.items():
            self.folder.append(table, columns)
        for row in event.history:
            self._add(int(row["step"]), {key: value for key, value in row.items() if key != "step"})

    def _add(self, step: int, metrics: dict[str, float]) -> None:
        self._step, self.metrics = step, metrics
        self.folder.append("metrics", {k: [v] for k, v in {"step": step, **metrics}.items()})
        self.board.add(step, metrics)
        self.tracked.log_metrics(step, metrics)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason = error.strerror or error
            raise ClusterError(f"cannot write to {self.folder.path}: {reason}.") from error

    def _write_summary(self) -> Path:
        state = {"status": self.status, "mlflow_run_id": self.tracked.run_id, "step": self._step}
        tracking = {"tracking": self.tracked.record()}
        self.folder.write_summary(state | {"metrics": self.metrics} | self._facts | tracking)
        return self.folder.path

    def _save(self, result: Outcome, state: dict[str, Tensor]) -> None:
        """What a run has only at its end. `state` is the consensus model's."""
        self.folder.write("model.safetensors", safetensors.torch.save(state, {"format": "pt"}))
        if result.twins and (probes := result.twins.probes_npz()):
            self.folder.write(PROBES_FILE, probes)
        if result.bounds:
            self.folder.write("bounds.json", f"{strict_json(asdict(result.bounds), 2)}\n".encode())
        if result.gaussian and len(result.gaussian.values):
            from orchestrator.gaussian_picture import draw_gaussian_check

            check, arrays = result.gaussian, io.BytesIO()
            saved = {"values": check.values, "correlations": check.correlations, **check.statistics}
            np.savez(arrays, allow_pickle=False, **saved)
            self.folder.write("gaussian.npz", arrays.getvalue())
            self.folder.write("gaussian.png", draw_gaussian_check(check, result.step))


def _write_partition(problem: Problem, folder: Folder, picture: bool) -> None:
    """A sweep's runs get no picture: drawing one takes longer than many trials do."""
    census = Census.of(problem.shards, problem.true_labels, problem.task)
    folder.write("partition.csv", census.as_csv().encode())
    if picture:
        from orchestrator.partition_picture import draw_partition

        folder.write("partition.png", draw_partition(census, problem.experiment))


def start_tracking(
    tracker: Tracker,
    folder: Folder,
    name: str,
    settings: Mapping[str, Any],
    tags: Mapping[str, Any],
    parent: TrackedRun | None = None,
) -> TrackedRun:
    """Goes on with the folder's earlier MLflow run. A refused login leaves no new folder behind."""
    earlier = folder.read_summary()
    try:
        return tracker.start(name, settings, tags, parent, earlier.get("tracking"))
    except InputError:
        if not earlier:
            shutil.rmtree(folder.path)
        raise
