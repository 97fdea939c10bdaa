"""Serving the MLflow UI on loopback."""

import json
import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from dsgd import InputError
from orchestrator import store

log = logging.getLogger(__name__)

HOST = "127.0.0.1"
USUAL_PORT = 5000
START_SECONDS = 120


@contextmanager
def mlflow_ui(
    results: Path, port: int | None, verbose: bool = False
) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Yields the address once it answers, and the server, which ends with the block."""
    database = store.database(results)
    if database and not database.exists():
        raise InputError(f"--results: {results} holds no runs. Train one with: dsgd run")
    port = _free_port(port)
    log.info("Starting the MLflow UI ...")
    store.apply_defaults()
    environment = os.environ | {
        # Not an argument, which would show a password to every user of the machine.
        "MLFLOW_BACKEND_STORE_URI": store.tracking_uri(results),
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # saves a dozen processes and 2 GB
    }
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1", "--no-serve-artifacts"]
    command += ["--host", HOST, "--port", str(port)]
    command += ["--default-artifact-root", store.artifact_root(results)]
    with tempfile.TemporaryFile("w+") as captured:
        output = None if verbose else captured
        server = subprocess.Popen(
            command, env=environment, stdout=output, stderr=output, start_new_session=True
        )
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _answers(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    captured.seek(0)
                    reason = store.redacted(captured.read())
                    raise ChildProcessError(f"MLflow did not start.\n{reason}")
                time.sleep(0.2)
            store.follow_move(results)
            yield f"http://{HOST}:{port}", server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)  # the server has children of its own
            server.wait()


def latest_runs_page(address: str) -> str:
    """The table of runs of the experiment that was last trained in, or else the home page."""

    def search(kind: str, **query: Any) -> list[dict[str, Any]]:
        connection = HTTPConnection(urlsplit(address).netloc, timeout=START_SECONDS)
        with closing(connection):
            path, headers = f"/api/2.0/mlflow/{kind}/search", {"Content-Type": "application/json"}
            connection.request("POST", path, json.dumps(query), headers)
            return json.load(connection.getresponse()).get(kind, [])

    experiments = [found["experiment_id"] for found in search("experiments", max_results=1000)]
    latest = search("runs", experiment_ids=experiments, max_results=1)
    if not latest:
        return address
    experiment = latest[0]["info"]["experiment_id"]
    return f"{address}/#/experiments/{experiment}/runs?workflowType=machine_learning"


def _free_port(wanted: int | None) -> int:
    """macOS keeps port 5000 for itself, so the default gives way to any free one."""
    for port in [wanted] if wanted else [USUAL_PORT, 0]:
        with suppress(OSError), socket.create_server((HOST, port)) as probe:
            return int(probe.getsockname()[1])
    raise InputError(f"--port: {wanted} is in use. Choose another, or leave it out.")


def _answers(port: int) -> bool:
    with suppress(OSError), socket.create_connection((HOST, port), timeout=1):
        return True
    return False
