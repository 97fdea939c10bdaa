"""Copying runs to MLflow. Their folders are written first, so a failure here loses nothing."""

import logging
import math
import platform
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from dsgd import InputError
from orchestrator import store

log = logging.getLogger(__name__)

LIBRARIES = ("dsgd", "torch", "torchvision", "numpy", "scipy", "networkx", "ray", "mlflow")
STATUSES = {"finished": "FINISHED", "diverged": "FINISHED", "failed": "FAILED"}
EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
"""Without this, the UI opens on its pages for language-model traces."""
SEND_SECONDS = 2.0
"""Metrics are gathered for this long, since each call costs as much as dozens of them."""
RETRY_SECONDS = 60.0
MAX_PARAMETER_LENGTH = 6000
LOGIN_HINT = (
    "Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN, "
    "and that this user may write to tracking.experiment."
)


@cache
def library_versions() -> dict[str, str]:
    installed = (found for name in LIBRARIES for found in metadata.distributions(name=name))
    return {"python": platform.python_version()} | {d.name: d.version for d in installed}


class TrackedRun:
    """Holds what MLflow does not have yet, until the tracker sends it."""

    def __init__(
        self,
        name: str,
        settings: Mapping[str, Any],
        tags: Mapping[str, str],
        parent: "TrackedRun | None",
    ) -> None:
        self.run_id: str | None = None
        """None while MLflow has not taken the run."""
        self.key = uuid.uuid4().hex
        self.is_complete, self.retry_at = False, 0.0
        self._name, self._tags, self._parent, self._began = name, dict(tags), parent, _now()
        self._parameters = dict(_flattened(settings))
        self._metrics: list[tuple[str, float, int, int]] = []
        self._end: tuple[str, Callable[[], Path], dict[str, str], int] | None = None

    def record(self) -> dict[str, Any]:
        return {"key": self.key, "name": self._name, "tags": dict(self._tags)}

    def log_metrics(self, step: int, metrics: Mapping[str, float]) -> None:
        now = _now()  # MLflow would store infinity as 1.8e308
        self._metrics += [
            (name, value if math.isfinite(value) else math.nan, now, step)
            for name, value in metrics.items()
        ]

    def finish(
        self, status: str, folder: Callable[[], Path], tags: Mapping[str, str] | None = None
    ) -> None:
        """`folder` is called once the run has its id. The files in it become the artifacts."""
        self._end = status, folder, {"dsgd.status": status, **(tags or {})}, _now()

    def create(self, client: Any, experiment_id: str) -> str:
        if self.run_id is None:
            if self._parent:
                self._tags["mlflow.parentRunId"] = self._parent.create(client, experiment_id)
            created = client.create_run(experiment_id, self._began, self._tags, self._name)
            self.run_id = created.info.run_id
        return self.run_id

    def send(self, client: Any) -> None:
        from mlflow.entities import Metric, Param, RunTag

        end, count = self._end, len(self._metrics)  # more may come meanwhile
        if count or self._parameters or end:
            client.log_batch(
                self.run_id,
                [Metric(*point) for point in self._metrics[:count]],
                [Param(*item) for item in self._parameters.items()],
                [RunTag(*item) for item in end[2].items()] if end else [],
            )
            del self._metrics[:count]
            self._parameters = {}
        if end:
            status, folder, _, ended = end
            client.set_terminated(self.run_id, STATUSES.get(status, "KILLED"), ended)
            for file in folder().iterdir():  # TensorBoard would show a copy of its file as a run
                if file.is_file() and "tfevents" not in file.name:
                    client.log_artifact(self.run_id, str(file))
            self.is_complete = True


class Tracker:
    """An MLflow experiment. Opening it or its first run may refuse; after that it stops nothing.

    Leaving the `with` block waits until all is sent.
    """

    def __init__(self, results: Path, experiment: str, verbose: bool = False) -> None:
        store.apply_defaults()
        from mlflow import MlflowClient  # takes seconds

        for name in ("mlflow", "alembic", "urllib3"):
            logging.getLogger(name).setLevel(logging.INFO if verbose else logging.ERROR)
        uri = self._uri = store.tracking_uri(results)
        self._key = "--results" if store.database(results) else "MLFLOW_TRACKING_URI"
        try:
            with store.locked(results):
                self._client = MlflowClient(uri)
                store.follow_move(results)
                found = self._client.get_experiment_by_name(experiment)
                artifacts = None if store.is_server(uri) else store.artifact_root(results)
                self.experiment_id: str = (
                    found.experiment_id
                    if found
                    else self._client.create_experiment(experiment, artifacts, EXPERIMENT_TAGS)
                )
        except Exception as error:  # MLflow passes on its database drivers' own errors
            raise self._refusal(error) from None
        if found and found.lifecycle_stage != "active":
            raise InputError(
                f"tracking.experiment: {experiment!r} was deleted in MLflow. Choose another name, "
                f"or run: mlflow experiments restore --experiment-id {found.experiment_id}"
            )
        self._runs: list[TrackedRun] = []
        self._warned: set[type] = set()
        self._closing, self._sending = threading.Event(), threading.Lock()
        self._sender = threading.Thread(target=self._keep_sending, daemon=True)

    def __enter__(self) -> Self:
        self._sender.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._sender.join()
        self.flush()
        if self._runs:
            log.warning("Runs that MLflow does not have in full: %d.", len(self._runs))

    def start(
        self,
        name: str,
        settings: Mapping[str, Any],
        tags: Mapping[str, Any],
        parent: TrackedRun | None = None,
        earlier: Mapping[str, Any] | None = None,
    ) -> TrackedRun:
        """A run without a parent is created at once, which proves the right to write."""
        versions = {f"version.{library}": v for library, v in library_versions().items()}
        run = TrackedRun(
            name, settings, {k: str(v) for k, v in {**versions, **tags}.items()}, parent
        )
        if parent is None:
            try:
                run.create(self._client, self.experiment_id)
            except Exception as error:
                if _is_refused_login(error):
                    raise self._refusal(error) from None
        self._runs.append(run)
        return run

    def flush(self, due: float = math.inf) -> bool:
        """Send what is owed, of the runs whose retry is due. False if the store is down."""
        with self._sending:
            for run in [run for run in self._runs if run.retry_at <= due]:
                try:
                    run.create(self._client, self.experiment_id)
                    run.send(self._client)
                except Exception as error:
                    run.retry_at = time.monotonic() + RETRY_SECONDS
                    self._warn(error)
                    if not self._answers():  # or else the fault is this run's own
                        return False
                if run.is_complete:
                    self._runs.remove(run)
        return True

    def attach(self, run: TrackedRun, paths: Iterable[Path]) -> None:
        """Add files and folders to a run, unless MLflow failed to take it. Works after closing."""
        if run.run_id is None or not run.is_complete:
            return
        try:
            for path in paths:
                if path.is_dir():
                    self._client.log_artifacts(run.run_id, str(path), path.name)
                else:
                    self._client.log_artifact(run.run_id, str(path))
        except Exception as error:
            self._warn(error)

    def _warn(self, error: Exception) -> None:
        if type(error) not in self._warned:
            self._warned.add(type(error))
            log.warning("MLflow failed; the run folder has everything. %s", store.redacted(error))

    def _keep_sending(self) -> None:
        pause = SEND_SECONDS
        while not self._closing.wait(pause):
            pause = SEND_SECONDS if self.flush(time.monotonic()) else RETRY_SECONDS

    def _answers(self) -> bool:
        with suppress(Exception):
            return bool(self._client.get_experiment(self.experiment_id))
        return False

    def _refusal(self, error: Exception) -> InputError:
        if _is_refused_login(error):
            message = f"{self._uri} refused the login. {LOGIN_HINT}"
        else:
            message = f"cannot open {self._uri}: {str(error).strip().splitlines()[0]}"
        return InputError(store.redacted(f"{self._key}: {message}"))


def _is_refused_login(error: Exception) -> bool:
    return getattr(error, "get_http_status_code", lambda: 0)() in (401, 403)


def _now() -> int:
    return int(time.time() * 1000)


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Dotted keys, with values as they would be typed on the command line."""
    for key, value in settings.items():
        if isinstance(value, Mapping) and all(re.fullmatch(r"\w[\w .-]*", name) for name in value):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            text = "null" if value is None else str(value)
            text = text.lower() if isinstance(value, bool) else store.redacted(text)
            yield prefix + key, text[:MAX_PARAMETER_LENGTH]
