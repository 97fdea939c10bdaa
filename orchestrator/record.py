"""The one writer of a run's results: to its folder first, and to MLflow from there."""

import io
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import scipy.sparse
from torch import Tensor

from dsgd.problem import Problem
from dsgd.stability.twins import PROBES_FILE
from dsgd.topology import Topology
from dsgd.training.loop import Result
from orchestrator.folder import RunFolder, strict_json
from orchestrator.tracking import Tracker, library_versions

MAX_WORKERS_IN_CSV = 512


class Record:
    def __init__(
        self, problem: Problem, results: Path, tracker: Tracker, layout: Mapping[str, Any]
    ) -> None:
        self._tracker = tracker
        self.folder = RunFolder(results, problem.experiment)
        self.folder.write(*_mixing_matrix(problem.topology))
        tags = {f"dsgd.{key}": str(value) for key, value in layout.items()}
        tracker.start(self.folder.path.name, problem.experiment, tags)
        self._summary = {
            "status": "running",
            "mlflow_run_id": tracker.run_id,
            **layout,
            "step": 0,
            "metrics": {},
            **problem.preprocessing(),
            "versions": library_versions(),
        }
        self.folder.write_summary(self._summary)

    def add(self, step: int, metrics: Mapping[str, float]) -> None:
        self._summary |= {"step": step, "metrics": metrics}
        self.folder.append("metrics", {k: [v] for k, v in {"step": step, **metrics}.items()})
        self._tracker.log_metrics(step, metrics)

    def save(self, result: Result, state: dict[str, Tensor]) -> None:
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

    def close(self, status: str) -> None:
        self.folder.write_summary(self._summary | {"status": status})
        self._tracker.finish(status, self.folder.path)


def _mixing_matrix(topology: Topology) -> tuple[str, bytes]:
    """A file name and its content. The matrices of a period stand one below the other."""
    content = io.BytesIO()
    matrices = np.concatenate([topology.dense(step) for step in range(topology.period)])
    if topology.workers <= MAX_WORKERS_IN_CSV:
        np.savetxt(content, matrices, fmt="%.17g", delimiter=",")
        return "mixing_matrix.csv", content.getvalue()
    scipy.sparse.save_npz(content, scipy.sparse.csr_array(matrices))
    return "mixing_matrix.npz", content.getvalue()
