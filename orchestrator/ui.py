"""Serving the MLflow UI and TensorBoard on loopback, and finding the Ray dashboard."""

import json
import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import webbrowser
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

from dsgd import InputError
from orchestrator import store, tables
from orchestrator.redaction import redacted

log = logging.getLogger(__name__)

HOST = "127.0.0.1"
MLFLOW_PORT, TENSORBOARD_PORT, DASHBOARD_PORT = 5000, 6006, 8265
START_SECONDS = 120
DASHBOARD_FILE, MLFLOW_FILE = ".ray-dashboard", ".mlflow-ui"
"""In the results folder, each with the address that was last in use."""


@dataclass(frozen=True)
class Server:
    name: str
    address: str
    process: subprocess.Popen[str]
    output: IO[str]

    def check(self) -> None:
        if self.process.poll() is not None:
            self.output.seek(0)
            reason = redacted(self.output.read()[-4000:])
            raise ChildProcessError(
                f"{self.name} stopped with code {self.process.poll()}.\n{reason}"
            )

    def await_start(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not answers(self.address):
            self.check()
            if time.monotonic() > deadline:
                raise ChildProcessError(f"{self.name} did not start in {START_SECONDS} s.")
            time.sleep(0.2)


def show(
    results: Path, port: int | None, tensorboard_port: int | None, browser: bool, verbose: bool
) -> None:
    """Serve until Ctrl-C. A Ray dashboard that appears meanwhile is announced."""
    with serving(results, port, tensorboard_port, verbose) as servers, suppress(KeyboardInterrupt):
        pages = {"MLflow": redacted(store.tracking_uri(results))}
        if "MLflow" in servers:
            pages = latest_pages(servers["MLflow"].address)
        pages["TensorBoard"] = f"{servers['TensorBoard'].address}/?smoothing=0"
        known = dashboard_address(results)
        tables.print_facts(pages | {"Ray dashboard": known or "none; a sweep starts one"})
        log.info("The Ray dashboard's token comes from: ray get-auth-token. Ctrl-C stops this.")
        for page in [pages["TensorBoard"], pages.get("Best trials", pages["MLflow"])] * browser:
            webbrowser.open(page)
        while True:
            time.sleep(1)
            for server in servers.values():
                server.check()
            if (address := dashboard_address(results)) and address != known:
                tables.print_facts({"Ray dashboard": address})
            known = address


@contextmanager
def serving(
    results: Path, mlflow_port: int | None, tensorboard_port: int | None, verbose: bool = False
) -> Iterator[dict[str, Server]]:
    """Yields the servers by name once they answer. MLflow is left out if it has its own."""
    database, uri = store.database(results), store.tracking_uri(results)
    if not (database or results).exists():
        train = tables.command("run", results=results)
        raise InputError(f"--results: {results} holds no runs. Train one with: {train}")
    log.info("Starting the UIs ...")
    with ExitStack() as stack:
        servers = []
        if not store.is_server(uri):
            store.apply_defaults()
            environment = {
                "MLFLOW_BACKEND_STORE_URI": uri,  # an argument would show a password to all users
                "MLFLOW_ENABLE_AI_GATEWAY": "false",
                "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # saves a dozen processes and 2 GB
            }
            command = ["mlflow", "server", "--workers", "1", "--no-serve-artifacts"]
            command += ["--default-artifact-root", store.artifact_root(results)]
            port = _free_port("--port", mlflow_port, MLFLOW_PORT)
            servers.append(
                stack.enter_context(_started("MLflow", command, port, environment, verbose))
            )
        # Without the second option, of runs that are written side by side only one stays live.
        command = ["tensorboard.main", "--logdir", str(results), "--reload_multifile", "true"]
        port = _free_port("--tensorboard-port", tensorboard_port, TENSORBOARD_PORT)
        servers.append(stack.enter_context(_started("TensorBoard", command, port, {}, verbose)))
        for server in servers:
            server.await_start()
        if not store.is_server(uri):
            store.follow_move(results)
            with suppress(OSError):  # a colleague's folder can be viewed without being written
                (results / MLFLOW_FILE).write_text(servers[0].address)
        yield {server.name: server for server in servers}


def mlflow_address(results: Path) -> str:
    """Where the MLflow UI is, or will be after `dsgd ui`."""
    if (uri := store.tracking_uri(results)).startswith("http"):
        return redacted(uri).rstrip("/")
    return _recorded(results / MLFLOW_FILE) or f"http://{HOST}:{MLFLOW_PORT}"


def dashboard_address(results: Path) -> str | None:
    """That of the cluster last used with these results, or of a head on this machine."""
    usual = f"http://{HOST}:{DASHBOARD_PORT}"
    return _recorded(results / DASHBOARD_FILE) or (usual if answers(usual) else None)


def latest_pages(address: str) -> dict[str, str]:
    """The runs of the experiment that was last trained in, and its latest sweep's best trials."""

    def search(kind: str, **query: Any) -> list[dict[str, Any]]:
        connection = HTTPConnection(urlsplit(address).netloc, timeout=START_SECONDS)
        with closing(connection):
            path, headers = f"/api/2.0/mlflow/{kind}/search", {"Content-Type": "application/json"}
            connection.request("POST", path, json.dumps(query), headers)
            return json.load(connection.getresponse()).get(kind, [])

    experiments = [found["experiment_id"] for found in search("experiments", max_results=1000)]
    if not (latest := search("runs", experiment_ids=experiments, max_results=1)):
        return {"MLflow": address}
    experiment = latest[0]["info"]["experiment_id"]
    pages = {"MLflow": f"{address}/#/experiments/{experiment}/runs?workflowType=machine_learning"}
    ranked = "tags.`dsgd.comparison` LIKE '/#/compare-runs%'"
    for sweep in search("runs", experiment_ids=[experiment], filter=ranked, max_results=1):
        tags = {tag["key"]: tag["value"] for tag in sweep["data"]["tags"]}
        pages["Best trials"] = address + tags["dsgd.comparison"]
    return pages


def answers(address: str) -> bool:
    parts = urlsplit(address)
    with (
        suppress(OSError, ValueError),
        socket.create_connection((parts.hostname, parts.port or 80), 1),
    ):
        return True
    return False


def _recorded(file: Path) -> str | None:
    address = file.read_text().strip() if file.is_file() else ""
    return address if address and answers(address) else None


@contextmanager
def _started(
    name: str, module: Sequence[str], port: int, environment: Mapping[str, str], verbose: bool
) -> Iterator[Server]:
    with tempfile.TemporaryFile("w+") as captured:
        process = subprocess.Popen(
            [sys.executable, "-m", *module, "--host", HOST, "--port", str(port)],
            env={**os.environ, **environment},
            stdout=subprocess.PIPE if verbose else captured,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            errors="replace",
        )
        if verbose:
            threading.Thread(target=_pass_on, args=[process.stdout], daemon=True).start()
        try:
            yield Server(name, f"http://{HOST}:{port}", process, captured)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)  # the server has children of its own
            process.wait()


def _pass_on(lines: Iterable[str]) -> None:
    for line in lines:
        print(redacted(line), end="", file=sys.stderr)


def _free_port(option: str, wanted: int | None, usual: int) -> int:
    """macOS keeps port 5000 for itself, so the default gives way to any free one."""
    for port in [wanted] if wanted else [usual, 0]:
        with suppress(OSError), socket.create_server((HOST, port)) as probe:
            return int(probe.getsockname()[1])
    raise InputError(f"{option}: {wanted} is in use. Choose another, or leave it out.")
