"""Where MLflow keeps its runs, and how it is started. Imports no MLflow."""

import json
import os
import re
import sqlite3
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock

ARTIFACTS = ".mlflow-artifacts"
DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # MLflow's own limits would stall a run for minutes when its server is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}


def apply_defaults() -> None:
    for name, value in DEFAULTS.items():
        os.environ.setdefault(name, value)


def database(results: Path) -> Path | None:
    """The sqlite file, unless the user has named another store."""
    return None if os.environ.get("MLFLOW_TRACKING_URI") else results / "mlflow.db"


def tracking_uri(results: Path) -> str:
    path = database(results)
    return f"sqlite:///{quote(path.as_posix())}" if path else os.environ["MLFLOW_TRACKING_URI"]


def locked(results: Path) -> AbstractContextManager[object]:
    """Creating a database twice at once breaks it."""
    if is_server(tracking_uri(results)):
        return nullcontext()
    return FileLock(results / ".mlflow.lock")


def comparison_page(experiment_id: str, run_ids: Sequence[str]) -> str:
    """To follow the UI's address."""
    runs, experiments = (
        quote(json.dumps(ids, separators=(",", ":")), safe="")
        for ids in (list(run_ids), [experiment_id])
    )
    return f"/#/compare-runs?runs={runs}&experiments={experiments}"


def artifact_root(results: Path) -> str:
    """No run can have this name, since names do not start with a dot."""
    return (results / ARTIFACTS).as_uri()


def follow_move(results: Path) -> None:
    """MLflow stores absolute paths, so point those of a moved or copied folder at its new place."""
    path = database(results)
    if path is None or not path.exists():
        return
    with closing(sqlite3.connect(path, timeout=30)) as connection, connection:
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            start = f"instr({column}, '{ARTIFACTS}')"
            moved = f":root || substr({column}, {start} + {len(ARTIFACTS)})"
            connection.execute(
                f"UPDATE {table} SET {column} = {moved} WHERE {start} AND {column} != {moved}",
                {"root": artifact_root(results)},
            )


def is_server(uri: str) -> bool:
    return uri.startswith(("http:", "https:", "databricks"))


def redacted(message: object) -> str:
    """The text without the user names and passwords of its URIs."""
    return re.sub(r"(?<=://)[^/\s]*@", "", str(message))
