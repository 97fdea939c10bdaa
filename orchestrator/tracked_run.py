"""One MLflow run, which outlives the processes that write to it."""

import json
import math
import re
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from orchestrator.artifacts import artifacts_in, fingerprint, upload
from orchestrator.connection import Connection
from orchestrator.mlflow_ids import write_ids
from orchestrator.redaction import redacted
from tune_spaces.dotted import dotted

STATUSES = {"finished": "FINISHED", "diverged": "FINISHED", "failed": "FAILED"}
KEY_TAG = "dsgd.key"
COPIED_TAG = "dsgd.copied"
"""The folder's fingerprint. It is set last, so it shows that MLflow has all of that folder."""
CHANGED_PREFIX = "dsgd.resumed."
MAX_VALUE_LENGTH = 6000
BATCH = 1000


class TrackedRun:
    """Holds what MLflow does not have yet. Only `create` and `send` talk to the store."""

    def __init__(
        self,
        name: str,
        experiment: str,
        settings: Mapping[str, Any],
        tags: Mapping[str, Any],
        parent: "TrackedRun | None",
        earlier: Mapping[str, Any] | None,
    ) -> None:
        """`earlier` is a `record` of this run, or its `run_id` alone."""
        known = earlier or {}
        self.run_id: str | None = None
        """None while MLflow has not taken the run."""
        self.key: str = known.get("key") or uuid.uuid4().hex
        """Ours, since a driver may die before it learns MLflow's id."""
        self.name, self.parent = redacted(name), parent
        self.experiment: str = known.get("experiment", experiment)
        self.began: int = known.get("began") or _now()
        self.is_complete, self.retry_at = False, 0.0
        self.copied = ""
        """The `COPIED_TAG` that the store had."""
        self._tags = {k: _text(v) for k, v in {**known.get("tags", {}), **tags}.items()}
        self._parameters = {key: _typed(v) for key, v in dotted(settings, opens=_has_plain_keys)}
        self._metrics: list[tuple[str, float, int, int]] = []
        self._steps: defaultdict[str, set[int]] = defaultdict(set)
        self._end: tuple[str, Callable[[], Path], dict[str, str], int] | None = None
        self._may_exist, self._may_be_double = earlier is not None, earlier is not None
        self._old_id = None if "key" in known else known.get("run_id")
        self._creating, self._is_described = threading.Lock(), False
        self._found: Any = None
        self._stored_steps: dict[str, set[int]] = {}

    def record(self) -> dict[str, Any]:
        """What a later process needs to find this run, or to create it."""
        return {
            "key": self.key,
            "name": self.name,
            "experiment": self.experiment,
            "began": self.began,
            "parent": self.parent and self.parent.key,
            "tags": dict(self._tags),
        }

    def log_metrics(self, step: int, metrics: Mapping[str, float], when: int | None = None) -> None:
        """MLflow cannot replace a point, so a metric's first value at a step stays."""
        when = when or _now()
        for name, value in metrics.items():
            if step not in self._steps[name]:
                self._steps[name].add(step)
                kept = value if math.isfinite(value) else math.nan  # infinity would be 1.8e308
                self._metrics.append((name, kept, when, step))

    def finish(
        self,
        status: str,
        folder: Callable[[], Path],
        tags: Mapping[str, str] | None = None,
        when: int | None = None,
    ) -> None:
        """`folder` is called once the run has its id. The files in it become the artifacts."""
        texts = {key: _text(value) for key, value in (tags or {}).items()}
        self._end = status, folder, {"dsgd.status": status, **texts}, when or _now()

    def create(self, connection: Connection) -> str:
        """Or find it."""
        with self._creating:
            if self.run_id is None:
                client, home = connection.client, connection.experiment_id(self.experiment)
                tags = self._all_tags(connection)
                self._found = next(iter(self._search(connection)), None)
                if self._found:
                    self.copied = self._found.data.tags.get(COPIED_TAG, "")
                    if self.parent and not self._has("mlflow.parentRunId", self.parent.run_id):
                        self.copied = ""
                self._may_be_double |= self._may_exist
                self._may_exist = True  # even if the next call fails: only its answer may be lost
                run = self._found or client.create_run(home, self.began, tags, self.name)
                self.run_id = run.info.run_id
            return self.run_id

    def send(self, connection: Connection) -> None:
        """May be repeated after a failure at any point."""
        from mlflow.entities import Metric

        run_id, client = self.create(connection), connection.client
        end, count = self._end, len(self._metrics)  # more may come meanwhile
        if not self._is_described:
            self._describe(connection)
        for start in range(0, count, BATCH):
            batch = self._metrics[: min(BATCH, count - start)]
            # A retry has the same timestamps, and the store drops a point that is equal in all.
            if new := [p for p in batch if p[3] not in self._stored(client, p[0])]:
                client.log_batch(run_id, [Metric(*point) for point in new])
            del self._metrics[: len(batch)]
        if end is None or connection.is_closed:
            return
        status, written, tags, ended = end
        folder = written()
        tags = tags | write_ids(folder, run_id, connection.experiment_id(self.experiment))
        self._log(client, {}, tags)
        client.set_terminated(run_id, STATUSES.get(status, "KILLED"), ended)
        for other in self._search(connection) if self._may_be_double else ():
            if other.info.run_id != run_id:  # a request that timed out was served after all
                client.delete_run(other.info.run_id)
        copied = fingerprint(folder)
        for file in artifacts_in(folder):
            upload(client, run_id, file)
        client.set_tag(run_id, COPIED_TAG, copied)
        self.is_complete = True
        self._steps.clear()  # a sweep keeps thousands of these objects
        self._stored_steps, self._parameters, self._found = {}, {}, None

    def _describe(self, connection: Connection) -> None:
        """Parameters cannot change, so the new value of one becomes a tag."""
        old = self._found.data.params if self._found else {}
        tags = {}
        if self._found:
            tags = self._all_tags(connection) | {"dsgd.status": "running", COPIED_TAG: ""}
            for key, value in self._parameters.items():
                if old.get(key, value) != value or CHANGED_PREFIX + key in self._found.data.tags:
                    tags[CHANGED_PREFIX + key] = value
        new = {key: value for key, value in self._parameters.items() if key not in old}
        self._log(connection.client, new, tags)
        if self._found:
            connection.client.update_run(self.run_id, "RUNNING")
        self._is_described = True

    def _log(self, client: Any, parameters: Mapping[str, str], tags: Mapping[str, str]) -> None:
        from mlflow.entities import Param, RunTag

        client.log_batch(
            self.run_id,
            params=[Param(*item) for item in parameters.items()],
            tags=[RunTag(*item) for item in tags.items()],
        )

    def _all_tags(self, connection: Connection) -> dict[str, str]:
        parent = {"mlflow.parentRunId": self.parent.create(connection)} if self.parent else {}
        return self._tags | parent | {KEY_TAG: self.key}

    def _has(self, tag: str, value: str | None) -> bool:
        return self._found.data.tags.get(tag) == value

    def _search(self, connection: Connection) -> list[Any]:
        """Those that are not deleted, the fullest first."""
        if not self._may_exist:
            return []
        field, value = (
            ("attributes.run_id", self._old_id) if self._old_id else (f"tags.`{KEY_TAG}`", self.key)
        )
        home = connection.experiment_id(self.experiment)
        found = connection.client.search_runs([home], f"{field} = '{value}'")
        if self._old_id and not found:
            self._old_id = None
            return self._search(connection)
        return sorted(found, key=lambda run: -len(run.data.params))

    def _stored(self, client: Any, name: str) -> set[int]:
        """The steps of a metric that earlier processes logged."""
        if name not in self._stored_steps:
            is_there = self._found and name in self._found.data.metrics
            points = client.get_metric_history(self.run_id, name) if is_there else []
            self._stored_steps[name] = {point.step for point in points}
        return self._stored_steps[name]


def _now() -> int:
    return int(time.time() * 1000)


def _text(value: object) -> str:
    return redacted(value)[:MAX_VALUE_LENGTH]


def _has_plain_keys(settings: Mapping[str, Any]) -> bool:
    """MLflow refuses other names for its parameters."""
    return all(re.fullmatch(r"\w[\w .-]*", name) for name in settings)


def _typed(value: object) -> str:
    """As on the command line."""
    return json.dumps(value) if isinstance(value, bool | None) else _text(value)
