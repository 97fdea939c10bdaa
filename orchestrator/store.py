"""Where MLflow keeps its runs, and how it is started. Imports no MLflow."""

import json
import os
import sqlite3
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock

ARTIFACTS = ".mlflow-artifacts"
MAX_COMPARED = 12
DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # MLflow's own retries take minutes, and create a run twice if only the answer was lost.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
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
    return sqlite_uri(path) if path else os.environ["MLFLOW_TRACKING_URI"]


def sqlite_uri(path: Path) -> str:
    return f"sqlite:///{quote(path.as_posix())}"


def locked(results: Path) -> AbstractContextManager[object]:
    """Creating a database twice at once breaks it."""
    if is_server(tracking_uri(results)):
        return nullcontext()
    return FileLock(results / ".mlflow.lock")


def comparison_page(experiment_id: str | None, run_ids: Sequence[str | None]) -> str | None:
    """To follow the UI's address. Of the first runs, as far as MLflow has them."""
    taken = [run_id for run_id in run_ids[:MAX_COMPARED] if run_id]
    if not (taken and experiment_id):
        return None
    runs, experiments = (
        quote(json.dumps(ids, separators=(",", ":")), safe="") for ids in (taken, [experiment_id])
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
