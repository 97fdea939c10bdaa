"""Copying a run to MLflow. The run folder is written first, so a failure here loses nothing."""

import logging
import math
import platform
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock

from dsgd import Experiment, InputError
from orchestrator import store
from orchestrator.config import as_plain

log = logging.getLogger(__name__)

LIBRARIES = ("dsgd", "torch", "torchvision", "numpy", "scipy", "networkx", "ray", "mlflow")
STATUSES = {"finished": "FINISHED", "diverged": "FINISHED", "interrupted": "KILLED"}
EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
"""Without this, the UI opens on its pages for language-model traces."""
RETRY_SECONDS = 60
MAX_PARAMETER_LENGTH = 6000


def library_versions() -> dict[str, str]:
    installed = (found for name in LIBRARIES for found in metadata.distributions(name=name))
    return {"python": platform.python_version()} | {d.name: d.version for d in installed}


class Tracker:
    """One MLflow run. Opening the store may refuse; after that, training is never stopped."""

    def __init__(self, results: Path, experiment: str, verbose: bool = False) -> None:
        store.apply_defaults()
        from mlflow import MlflowClient  # takes seconds, so it waits until the actors are starting

        for name in ("mlflow", "alembic", "urllib3"):
            logging.getLogger(name).setLevel(logging.INFO if verbose else logging.ERROR)
        uri = store.tracking_uri(results)
        artifacts = None if store.is_server(uri) else store.artifact_root(results)
        try:
            with FileLock(results / ".mlflow.lock"):  # creating a database twice at once breaks it
                self._client = MlflowClient(uri)
                store.follow_move(results)
                found = self._client.get_experiment_by_name(experiment)
                self._experiment_id = (
                    found.experiment_id
                    if found
                    else self._client.create_experiment(experiment, artifacts, EXPERIMENT_TAGS)
                )
        except Exception as error:  # MLflow passes on its database drivers' own errors
            key = "--results" if store.database(results) else "MLFLOW_TRACKING_URI"
            reason = str(error).strip().splitlines()[0]
            raise InputError(store.redacted(f"{key}: cannot open {uri}: {reason}")) from None
        if found and found.lifecycle_stage != "active":
            raise InputError(
                f"tracking.experiment: {experiment!r} was deleted in MLflow. Choose another name, "
                f"or run: mlflow experiments restore --experiment-id {found.experiment_id}"
            )
        self.run_id: str | None = None
        self._unsent: list[Any] = []
        self._retry_at = 0.0

    def start(self, name: str, experiment: Experiment, tags: Mapping[str, Any]) -> None:
        from mlflow.entities import Param

        settings = as_plain(experiment)
        versions = {f"version.{library}": v for library, v in library_versions().items()}
        tags = {**tags, **versions, **settings["tracking"].pop("tags")}
        parameters = [Param(key, value) for key, value in _flattened(settings)]
        with self._tolerated():
            run = self._client.create_run(self._experiment_id, tags=tags, run_name=name)
            self.run_id = run.info.run_id
            self._client.log_batch(run.info.run_id, params=parameters)

    def log_metrics(self, step: int, metrics: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        for name, value in metrics.items():  # MLflow would store infinity as 1.8e308
            self._unsent.append(
                Metric(name, value if math.isfinite(value) else math.nan, now, step)
            )
        if self.run_id and time.monotonic() >= self._retry_at:
            with self._tolerated():
                self._send(self.run_id)

    def finish(self, status: str, folder: Path) -> None:
        if self.run_id:
            with self._tolerated():
                self._send(self.run_id)
                self._client.set_tag(self.run_id, "dsgd.status", status)
                self._client.set_terminated(self.run_id, STATUSES.get(status, "FAILED"))
                self._client.log_artifacts(self.run_id, str(folder))

    def _send(self, run_id: str) -> None:
        self._client.log_batch(run_id, metrics=self._unsent)
        self._unsent = []

    @contextmanager
    def _tolerated(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._retry_at = time.monotonic() + RETRY_SECONDS
            log.warning("MLflow failed; the run folder has everything. %s", store.redacted(error))


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Dotted keys, with values as they would be typed on the command line."""
    for key, value in settings.items():
        if isinstance(value, Mapping) and all(re.fullmatch(r"\w[\w -]*", name) for name in value):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            text = "null" if value is None else str(value)
            text = text.lower() if isinstance(value, bool) else store.redacted(text)
            yield prefix + key, text[:MAX_PARAMETER_LENGTH]
