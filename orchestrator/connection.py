"""The way to an MLflow store, and telling a store that is down from one that says no."""

import logging
import re
import threading
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from dsgd import InputError
from orchestrator import store
from orchestrator.redaction import reason, redacted_uri

EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
"""Without this, the UI opens on its pages for language-model traces."""
DATABASE_SERVERS = ("postgresql", "mysql", "mssql")
LOGIN_HINT = (
    "Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN, "
    "and that this user may write to tracking.experiment."
)
URI_HINT = (
    "Write it as https://host:port or postgresql://user:password@host/database, with / ? # in a "
    "password as %2F %3F %23. A token belongs in MLFLOW_TRACKING_TOKEN."
)


class Connection:
    """Making one asks the store nothing. Every other call may hang, so it belongs in a thread."""

    def __init__(self, results: Path, verbose: bool) -> None:
        store.apply_defaults()
        self.results, self.uri = results, store.tracking_uri(results)
        self._database = store.database(results)
        self.is_own = self._database is not None
        self.name = self._database.name if self._database else redacted_uri(self.uri)
        """Says which store it is, also after the results folder has moved."""
        self._key = "--results" if self.is_own else "MLFLOW_TRACKING_URI"
        if self.uri.startswith(("http:", "https:")) and not _is_address(self.uri):
            raise InputError(f"{self._key}: {self.name} is not a server's address. {URI_HINT}")
        import mlflow  # noqa: F401  # takes seconds, which must not count as the store's silence

        for name in ("mlflow", "alembic", "urllib3"):
            logging.getLogger(name).setLevel(logging.INFO if verbose else logging.CRITICAL)
        self.is_closed = False
        """Set when the command stops waiting, after which a late thread may write no folder."""
        self.experiment_ids: dict[str, str] = {}
        self._client: Any = None
        self._opening = threading.RLock()

    @property
    def client(self) -> Any:
        with self._opening:
            if self._client is None:
                self._client = self._open()
            return self._client

    def experiment_id(self, name: str) -> str:
        with self._opening:
            if name not in self.experiment_ids:
                found = self.client.get_experiment_by_name(name) or self._create_experiment(name)
                if found.lifecycle_stage != "active":
                    raise InputError(
                        f"tracking.experiment: {name!r} was deleted in MLflow. Choose another "
                        "name, or run: mlflow experiments restore "
                        f"--experiment-id {found.experiment_id}"
                    )
                self.experiment_ids[name] = found.experiment_id
            return self.experiment_ids[name]

    def answers(self) -> bool:
        with suppress(Exception):
            self._client.search_experiments(max_results=1)
            return True
        return False

    def refusal(self, error: BaseException) -> InputError | None:
        """None if waiting may help."""
        from sqlalchemy.exc import ArgumentError

        if isinstance(error, InputError):
            return error
        status, said = getattr(error, "get_http_status_code", lambda: 0)(), reason(error, self.uri)
        if status in (401, 403):
            return InputError(f"{self._key}: {self.name} refused the login. {LOGIN_HINT}")
        if re.search("authentication failed|no password supplied|Access denied|Login failed", said):
            return InputError(f"{self._key}: {self.name} refused the login. Check its password.")
        if (
            status == 400
            or isinstance(error, ArgumentError | ImportError | ValueError)
            or "out-of-date database schema" in said
        ):
            hint = "" if self.is_own or self._client else f" {URI_HINT}"
            return InputError(f"{self._key}: cannot open {self.name}: {said}.{hint}")
        return None

    def _open(self) -> Any:
        from mlflow import MlflowClient
        from sqlalchemy import NullPool, create_engine

        if self.uri.startswith(DATABASE_SERVERS):  # MLflow would try a wrong password for 100 s
            if self.uri.partition("?")[0].count("@") > 1:  # the rest of it would become the host
                raise ValueError("an @ in the password must be written as %40")
            create_engine(self.uri, poolclass=NullPool).connect().close()
        with store.locked(self.results):
            if self._database and not self._database.exists():
                _create_database(self._database)
            client = MlflowClient(self.uri)
            store.follow_move(self.results)
        return client

    def _create_experiment(self, name: str) -> Any:
        artifacts = None if store.is_server(self.uri) else store.artifact_root(self.results)
        try:
            self.client.create_experiment(name, artifacts, EXPERIMENT_TAGS)
        except Exception:
            if not self.client.get_experiment_by_name(name):  # or another command was quicker
                raise
        return self.client.get_experiment_by_name(name)


def _create_database(path: Path) -> None:
    """Under another name, since MLflow cannot open a database whose creation was cut short."""
    from mlflow import MlflowClient

    for leftover in path.parent.glob(f".{path.name}.*"):
        leftover.unlink()
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")  # MLflow remembers each URI
    MlflowClient(store.sqlite_uri(draft)).search_experiments(max_results=1)
    draft.replace(path)


def _is_address(uri: str) -> bool:
    try:
        parts = urlsplit(uri)
        _ = parts.port
    except ValueError:
        return False
    return bool(parts.hostname) and not (parts.query or parts.fragment or "@" in parts.path)
