"""MLflow through resumes, outages and killed drivers."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from filelock import FileLock
from mlflow import MlflowClient

from dsgd import InputError
from orchestrator import owed, report, run, store
from orchestrator.backfill import catch_up, fill_in
from orchestrator.folder import summary_of
from orchestrator.tracking import Tracker
from tests.orchestrator.conftest import DSGD
from tests.orchestrator.servers import Server, until

SMALL = {"workers": 4, "steps": 4, "eval.every": 2}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return tmp_path_factory.mktemp("results")


@pytest.fixture
def client(results):
    Tracker(results, "dsgd")
    return MlflowClient(store.tracking_uri(results))


@pytest.fixture(scope="module")
def mlflow_server(tmp_path_factory):
    command = "mlflow server --backend-store-uri sqlite:///store.db --workers 1 --host"
    off = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_ENABLE_AI_GATEWAY": "false"}
    server = Server(tmp_path_factory.mktemp("server"), *command.split(), **off)
    yield server
    server.kill()


@pytest.fixture
def server(mlflow_server, monkeypatch):
    login = mlflow_server.address.replace("://", "://me:hun@ter2@")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", login)
    return mlflow_server


def curve(client, run_id, name="loss"):
    return sorted((point.step, point.value) for point in client.get_metric_history(run_id, name))


def named(client, name):
    homes = [experiment.experiment_id for experiment in client.search_experiments()]
    return client.search_runs(homes, f"attributes.run_name = '{name}'")


def stored(folder, tracked, losses, **summary):
    """A folder as a driver leaves it."""
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text("steps: 9\n")
    rows = "".join(f"{step},{loss}\n" for step, loss in enumerate(losses))
    (folder / "metrics.csv").write_text(f"step,loss\n{rows}")
    summary = {"status": "finished", "mlflow_run_id": None, "tracking": tracked.record()} | summary
    (folder / "summary.json").write_text(json.dumps(summary))


def test_a_resumed_run_goes_on_with_one_point_for_each_step(results, client, tmp_path):
    (tmp_path / "checkpoints").mkdir()
    for name in ("kept.txt", ".lock", "checkpoints/part"):
        (tmp_path / name).touch()
    with Tracker(results, "dsgd") as tracker:
        first = tracker.start("resumed", {"steps": 2, "seed": 0}, {})
        for step in (0, 1, 0, 1, 2):  # an actor died
            first.log_metrics(step, {"loss": step / 2})
            time.sleep(0.002)
        first.finish("interrupted", lambda: tmp_path)
    earlier = json.loads(json.dumps(first.record()))
    with Tracker(results, "dsgd") as tracker:
        again = tracker.start("resumed", {"steps": 4, "seed": 0}, {}, earlier=earlier)
        for step in range(5):
            again.log_metrics(step, {"loss": step / 2})
        assert tracker.flush()
        assert client.get_run(first.run_id).info.status == "RUNNING"
        again.finish("finished", lambda: tmp_path)
    (found,) = named(client, "resumed")
    assert (found.info.status, found.data.params["steps"]) == ("FINISHED", "2")
    assert {k: v for k, v in found.data.tags.items() if "resumed." in k} == {
        "dsgd.resumed.steps": "4"
    }
    assert curve(client, first.run_id) == [(step, step / 2) for step in range(5)]
    assert [file.path for file in client.list_artifacts(first.run_id)] == ["kept.txt"]


def test_a_deleted_run_is_made_again_from_its_folder(results, client):
    done = run(SMALL | {"name": "deleted"}, results=results, local=True)
    before = client.get_run(done.mlflow_run_id)
    client.delete_run(done.mlflow_run_id)
    for _ in range(2):
        with Tracker(results, "other") as tracker:
            fill_in(done.folder, tracker)
    (found,) = named(client, "deleted")
    assert found.info.run_id == summary_of(done.folder)["mlflow_run_id"] != done.mlflow_run_id
    assert found.info.experiment_id == before.info.experiment_id
    assert (found.data.params, found.data.metrics) == (before.data.params, before.data.metrics)
    losses = [(row["step"], row["val/loss"]) for row in done.history]
    assert curve(client, found.info.run_id, "val/loss") == losses


def test_a_killed_sweep_is_filled_in_unless_its_folder_is_in_use(results, client):
    dead, home = Tracker(results, "dsgd"), results / "swept"
    parent = dead.start("swept", {}, {})
    trial = {"number": 0, "folder": "trial-000", "mlflow_run_ids": [None, None], "metrics": {}}
    sweep = {"kind": "sweep", "trials": [trial], "best": trial, "leaders": [0], "comparison": None}
    stored(home, parent, [], status="running", **sweep)
    (home / "space.yaml").write_text("base: {steps: 9}\nseeds: [9, 10]\n")
    owed.mark(home, "mlflow.db")
    for seed, status in ((9, "finished"), (10, "running")):
        time.sleep(0.002)
        child = dead.start(f"seed={seed}", {}, {}, parent)
        stored(home / f"trial-000/seed-{seed}", child, [seed, 1], status=status)
    with (home / "trial-000/seed-10/metrics.csv").open("a") as file:
        file.write("2,0.")  # the kill cut this row short

    with FileLock(home / ".lock"), Tracker(results, "dsgd") as tracker:
        catch_up(tracker)
    assert client.get_run(parent.run_id).info.status == "RUNNING"
    with Tracker(results, "dsgd") as tracker:
        catch_up(tracker)
    summary = summary_of(home)
    assert summary["mlflow_run_id"] == parent.run_id
    assert client.get_run(parent.run_id).info.status == "KILLED"
    ids = summary["best"]["mlflow_run_ids"]
    assert ids[0] in summary["comparison"]
    assert [curve(client, one) for one in ids] == [[(0, 9), (1, 1)], [(0, 10), (1, 1)]]
    runs = list(map(client.get_run, ids))
    assert [one.info.status for one in runs] == ["FINISHED", "KILLED"]
    assert {one.data.tags["mlflow.parentRunId"] for one in runs} == {parent.run_id}
    assert not (home / owed.MARKER).exists()


@pytest.mark.faults
def test_secrets_in_settings_reach_no_parameter_tag_artifact_or_report(results, client, tmp_path):
    tags = {"tracking.tags.data": "s3://me:a/hunter2@bucket/x?X-Amz-Signature=hunter2"}

    def model(source):
        from torch import nn

        return nn.Sequential(nn.Flatten(), nn.Linear(64, 10))

    settings = {"model.name": model, "model.args.source": "https://host/w?token=hunter2"}
    done = run(SMALL | tags | settings, results=results, local=True)
    data = client.get_run(done.mlflow_run_id).data
    assert data.params["model.args.source"] == "https://host/w?token=***"
    assert data.tags["data"] == "s3://bucket/x?X-Amz-Signature=***"
    copies = Path(client.download_artifacts(done.mlflow_run_id, "", str(tmp_path)))
    assert "token=***" in (copies / "config.yaml").read_text()
    for file in [*copies.iterdir(), results / "mlflow.db", report(done.folder).report]:
        assert b"hunter2" not in file.read_bytes(), file
    assert "hunter2" in (done.folder / "config.yaml").read_text()  # or it could not be resumed


@pytest.mark.parametrize(
    "uri",
    [
        "http://me:hun/ter2@127.0.0.1:1",
        "http://127.0.0.1:1/ter2@127.0.0.1",
        "http://127.0.0.1:1?token=hunter2",
        "http://",
        "htp://me:hunter2@127.0.0.1:1",
        "me:hun ter2@127.0.0.1:1",
        "postgresql+nodriver://me:hunter2@127.0.0.1:1/db",
    ],
)
def test_a_malformed_uri_is_refused_without_its_password(uri, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="MLFLOW_TRACKING_URI: ") as refusal:
        Tracker(tmp_path, "dsgd")
    assert "ter2" not in str(refusal.value)


@pytest.mark.faults
def test_what_a_stopped_server_missed_is_filled_in(server, tmp_path, caplog):
    server.kill()
    done = run(SMALL | {"name": "missed"}, results=tmp_path, local=True, verbose=True)
    assert (done.status, done.mlflow_run_id) == ("finished", None)
    assert "resume missed --results" in caplog.text
    assert "ter2" not in caplog.text

    with Tracker(tmp_path, "dsgd") as tracker:  # the next command, which sees the server return
        catch_up(tracker)
        live = tracker.start("live", {}, {})
        live.log_metrics(0, {"loss": 1.0})
        server.start()
        until(lambda: not (done.folder / owed.MARKER).exists())
        client = MlflowClient(server.address)
        assert curve(client, live.run_id) == [(0, 1.0)]
    found = client.get_run(summary_of(done.folder)["mlflow_run_id"])
    assert (found.info.status, found.data.metrics) == ("FINISHED", done.metrics)
    assert "model.safetensors" in [file.path for file in client.list_artifacts(found.info.run_id)]


@pytest.mark.faults
def test_a_frozen_server_delays_a_command_by_seconds(server, tmp_path):
    server.start()
    with server.frozen():
        began = time.monotonic()
        with Tracker(tmp_path, "dsgd") as tracker:
            tracker.start("waiting", {}, {}).finish("finished", lambda: tmp_path)
            assert not tracker.flush()
        assert time.monotonic() - began < 13  # 4 s at the start, and 6 s at the end


@pytest.mark.faults
def test_requests_that_timed_out_and_were_served_leave_no_doubles(server, tmp_path, monkeypatch):
    server.start()
    with Tracker(tmp_path, "dsgd") as tracker:
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
        with server.frozen():
            tracked = tracker.start("slow", {}, {})
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")
        until(tracker.flush)
        tracked.log_metrics(0, {"loss": 1.0})
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
        with server.frozen():
            assert not tracker.flush()
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")
        tracked.finish("finished", lambda: tmp_path)
    client = MlflowClient(server.address)
    assert [found.info.status for found in named(client, "slow")] == ["FINISHED"]
    assert curve(client, tracked.run_id) == [(0, 1.0)]


@pytest.mark.faults
def test_commands_that_start_together_share_one_new_experiment(server, tmp_path):
    server.start()
    with ThreadPoolExecutor(4) as threads:
        ids = set(threads.map(lambda _: Tracker(tmp_path, "new").experiment_id, range(4)))
    assert ids == {MlflowClient(server.address).get_experiment_by_name("new").experiment_id}


@pytest.mark.faults
def test_two_commands_create_one_store_and_a_killed_one_does_not_stay_running(tmp_path):
    def started(name, steps):
        words = f"run --local workers=4 name={name} steps={steps} eval.every=100"
        return subprocess.Popen([DSGD, *words.split(), "--results", tmp_path / "new"])

    short, endless = started("short", 2), started("endless", 10**8)
    try:
        assert short.wait() == 0
        until((tmp_path / "new/endless/metrics.csv").exists)
    finally:
        endless.kill()
        endless.wait()
    client = MlflowClient(store.tracking_uri(tmp_path / "new"))
    assert [one.info.status for one in named(client, "endless")] == ["RUNNING"]
    run(SMALL, results=tmp_path / "new", local=True)
    found = [*named(client, "short"), *named(client, "endless")]
    assert [one.info.status for one in found] == ["FINISHED", "KILLED"]
