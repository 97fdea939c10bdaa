"""The one writer of a run's results: to its folder first, then to TensorBoard and MLflow."""

import io
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
from torch import Tensor

from actors.messages import Began
from dsgd import InputError
from dsgd.data.census import Census
from dsgd.problem import Problem
from dsgd.stability.twins import PROBES_FILE
from dsgd.training.events import Ended, Evaluated, Event, Outcome
from orchestrator.board import Board
from orchestrator.config import as_plain, as_yaml
from orchestrator.folder import Folder, strict_json
from orchestrator.matrix_file import matrix_file
from orchestrator.tracking import TrackedRun, Tracker, library_versions
from tune_spaces.dimensions import shown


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
        """The last three are the MLflow run's. By default it is named like the folder."""
        self.folder, self.metrics, self.status = folder, dict[str, float](), "running"
        settings = as_plain(problem.experiment)
        facts = {f"dsgd.{key}": shown(value) for key, value in began.facts.items()}
        tags = {**facts, **settings["tracking"].pop("tags"), **(tags or {})}
        name = name or folder.path.name
        self.tracked = start_tracking(tracker, folder, name, settings, tags, parent)
        folder.write("config.yaml", as_yaml(problem.experiment).encode())
        folder.write(*matrix_file(problem.topology))
        if problem.experiment.data.partition != "iid" and problem.true_labels is not None:
            _write_partition(problem, folder, picture=parent is None)
        self.board = Board(folder.path)
        self._step = 0
        self._facts = {**began.facts, **problem.preprocessing(), "versions": library_versions()}
        self._write_summary()

    def take(self, event: Event) -> None:
        if isinstance(event, Evaluated):
            self._step, self.metrics = event.step, event.metrics
            row = {key: [value] for key, value in {"step": event.step, **event.metrics}.items()}
            for table, columns in event.rows.items():
                self.folder.append(table, columns)
            self.folder.append("metrics", row)
            self.board.add(event.step, event.metrics)
            self.tracked.log_metrics(event.step, event.metrics)
        elif isinstance(event, Ended):
            self._save(event.outcome, event.state)
            self.close(event.outcome.status)

    def close(self, status: str) -> None:
        """Does nothing to a run that has ended."""
        if self.status == "running":
            self.status = status
            self.board.close()
            self._write_summary()
            self.tracked.finish(status, self._write_summary)

    def _write_summary(self) -> Path:
        state = {"status": self.status, "mlflow_run_id": self.tracked.run_id, "step": self._step}
        self.folder.write_summary(state | {"metrics": self.metrics} | self._facts)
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


def start_tracking(tracker: Tracker, folder: Folder, *run: Any) -> TrackedRun:
    """A refused login leaves no folder to block the name."""
    try:
        return tracker.start(*run)
    except InputError:
        folder.path.rmdir()
        raise
