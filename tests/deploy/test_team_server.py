"""Tracking on the compose file's own `mlflow server` command, over a real PostgreSQL."""

import csv
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import requests
import yaml
from mlflow import MlflowClient

from tests.deploy.machines import ROOT, require, wait_until

pytestmark = pytest.mark.cluster

FOLDER = ROOT / "deploy/mlflow"
PASSWORDS = {name: f"{name}-phrase-7c41e09b" for name in ("admin", "writer", "reader")}
DOT_ENV = {
    "DATABASE_PASSWORD": "database/phrase@5d2a",
    "ADMIN_PASSWORD": PASSWORDS["admin"],
    "SESSION_SECRET": "session-phrase-90fe",
    "SERVER_NAME": "mlflow.example.com",
}
SPACE = """
base: {workers: 4, steps: 40, eval: {every: 10}}
space:
  topology.name: {grid: [ring, complete]}
seeds: [0, 1]
"""


def services():
    text = (FOLDER / "compose.yaml").read_text()
    filled = re.sub(r"\$\{(\w+):[?-]([^}]*)\}", lambda m: DOT_ENV.get(m[1], m[2]), text)
    return yaml.safe_load(filled)["services"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def start_postgres(stack, folder, settings):
    """Does what the postgres image does with those settings. Gives the port."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if programs is None:
        pytest.skip("needs Debian's postgresql")
    shutil.chown(folder, "postgres")
    (folder / "password").write_text(settings["POSTGRES_PASSWORD"])
    user, port = settings["POSTGRES_USER"], free_port()

    def run(name, *arguments):
        environment = {"PGPASSWORD": settings["POSTGRES_PASSWORD"]}
        command = [programs.parent / name, *arguments]
        subprocess.run(command, user="postgres", cwd=folder, env=environment, check=True)

    run("initdb", "data", "-U", user, "--pwfile=password", "--auth=scram-sha-256", "-E", "UTF8")
    run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder}")
    stack.callback(run, "pg_ctl", "stop", "-D", "data", "--mode=immediate")
    run("createdb", "-h", "127.0.0.1", "-p", str(port), "-U", user, settings["POSTGRES_DB"])
    return port


@pytest.fixture(scope="module")
def server():
    require()
    pytest.importorskip("psycopg2")
    pytest.importorskip("flask_wtf", reason="needs mlflow[auth]")
    compose = services()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        database_port = start_postgres(stack, folder, compose["database"]["environment"])
        port, log = free_port(), folder / "mlflow.log"
        # What differs outside a container. Of two equal options, the last one counts.
        command = [sys.executable, "-m", *compose["mlflow"]["command"], "--host=127.0.0.1"]
        command += [f"--port={port}", f"--artifacts-destination={folder}/artifacts"]
        environment = compose["mlflow"]["environment"] | {
            "PGHOST": "127.0.0.1",
            "PGPORT": str(database_port),
            "MLFLOW_AUTH_CONFIG_PATH": str(FOLDER / "auth.ini"),
        }
        process = subprocess.Popen(
            command,
            env=os.environ | environment,
            cwd=folder,
            stdout=stack.enter_context(log.open("w")),
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        stack.callback(stop, process)
        uri = f"http://127.0.0.1:{port}"

        def healthy():
            assert process.poll() is None, log.read_text()
            with suppress(requests.RequestException):
                return requests.get(f"{uri}/health", timeout=5).ok

        wait_until(healthy, 120, "MLflow")
        for name in ("writer", "reader"):
            call(uri, "admin", "users/create", username=name, password=PASSWORDS[name])
        assert not list(folder.glob("*.db"))  # the users are in PostgreSQL too
        yield uri


def stop(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def call(uri, user, path, **body):
    url = f"{uri}/api/2.0/mlflow/{path}"
    response = requests.post(url, json=body, auth=(user, PASSWORDS[user]), timeout=30)
    assert response.ok, response.text
    return response.json()


@pytest.fixture
def dsgd(server, tmp_path):
    (tmp_path / "space.yaml").write_text(SPACE)

    def run(command, user, password):
        login = {"MLFLOW_TRACKING_USERNAME": user, "MLFLOW_TRACKING_PASSWORD": password}
        return subprocess.run(
            [sys.executable, ROOT / "orchestrator/main.py", *command.split()],
            env=os.environ | login | {"MLFLOW_TRACKING_URI": server},
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )

    return run


def test_a_sweep_arrives_whole_in_the_chosen_experiment(server, dsgd, tmp_path, monkeypatch):
    command = "sweep space.yaml tracking.experiment=graphs tracking.tags.team=vision --json"
    done = dsgd(command, "writer", PASSWORDS["writer"])
    assert done.returncode == 0, done.stderr
    sweep = json.loads(done.stdout)
    assert not (tmp_path / "results/mlflow.db").exists()

    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "reader")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORDS["reader"])
    client = MlflowClient(server)
    found = client.search_runs([client.get_experiment_by_name("graphs").experiment_id])
    runs = {run.info.run_id: run for run in found}
    children = {run_id for trial in sweep["trials"] for run_id in trial["mlflow_run_ids"]}
    assert len(children) == 4
    assert set(runs) == children | {sweep["mlflow_run_id"]}
    assert {(run.info.status, run.data.tags["team"]) for run in found} == {("FINISHED", "vision")}
    kept = {file.path for file in client.list_artifacts(sweep["mlflow_run_id"])}
    assert {"trials.csv", "best.yaml"} <= kept

    for run_id in children:
        assert runs[run_id].data.tags["mlflow.parentRunId"] == sweep["mlflow_run_id"]
        assert runs[run_id].info.artifact_uri.startswith("mlflow-artifacts:")
        (tmp_path / run_id).mkdir()
        copy = Path(client.download_artifacts(run_id, "", str(tmp_path / run_id)))
        assert (copy / "model.safetensors").stat().st_size
        rows = csv.DictReader((copy / "metrics.csv").read_text().splitlines())
        written = {int(row["step"]): float(row["val/loss"]) for row in rows}
        curve = client.get_metric_history(run_id, "val/loss")
        assert sorted(point.step for point in curve) == [0, 10, 20, 30, 40]
        assert {point.step: point.value for point in curve} == pytest.approx(written)


@pytest.mark.parametrize("command", ["run", "sweep space.yaml"])
@pytest.mark.parametrize(
    ("user", "password"), [("writer", "mistyped-phrase-31"), ("reader", PASSWORDS["reader"])]
)
def test_a_refused_login_stops_the_command_at_the_start(
    server, dsgd, tmp_path, command, user, password
):
    experiment = tmp_path.name
    call(server, "writer", "experiments/create", name=experiment)
    done = dsgd(f"{command} tracking.experiment={experiment}", user, password)
    assert done.returncode == 2, done.stderr
    assert "MLFLOW_TRACKING_" in done.stderr or "tracking.experiment" in done.stderr
    assert "Traceback" not in done.stderr
    assert password not in done.stdout + done.stderr
    assert not [path for path in tmp_path.glob("results/*") if path.is_dir()]


def test_the_server_wants_a_login_and_one_of_its_own_names(server):
    def status(path, **options):
        return requests.get(f"{server}/api/2.0/{path}", timeout=30, **options).status_code

    experiment, login = "mlflow/experiments/get?experiment_id=0", ("reader", PASSWORDS["reader"])
    assert status(experiment) == status("mlflow-artifacts/artifacts?path=0") == 401
    assert status(experiment, auth=login, headers={"Host": DOT_ENV["SERVER_NAME"]}) == 200
    assert status(experiment, auth=login, headers={"Host": "other.example.com"}) == 403
