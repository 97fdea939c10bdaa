"""Tracked runs, checked through the files and through MLflow's own client."""

import csv
import json
import math
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mlflow import MlflowClient
from safetensors.torch import load_file
from sklearn.datasets import load_digits
from torch import nn

from dsgd import InputError
from orchestrator import run, store
from orchestrator.config import load_experiment
from orchestrator.ui import serving
from tests import user_models
from tests.reference import assert_same


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return tmp_path_factory.mktemp("runs") / "my résults? 100%"


@pytest.fixture(scope="module")
def finished(results):
    settings = {"name": "first", "workers": 4, "steps": 120, "tracking.tags.team": "a"}
    return run(settings | {"model.args.dropout": 0.1}, results=results, local=True)


@pytest.fixture
def client(results, finished):
    return MlflowClient(store.tracking_uri(results))


def test_the_folder_holds_the_whole_record(finished, results):
    assert finished.folder == results / "first"
    assert (results / "mlflow.db").exists()
    with (finished.folder / "metrics.csv").open() as file:
        rows = [{name: float(value) for name, value in row.items()} for row in csv.DictReader(file)]
    assert rows == finished.history
    assert next(iter(rows[0])) == "step"
    summary = json.loads((finished.folder / "summary.json").read_text())
    assert (summary["status"], summary["step"]) == ("finished", 120)
    assert summary["metrics"] == finished.metrics
    matrix = np.loadtxt(finished.folder / "mixing_matrix.csv", delimiter=",")
    assert matrix[0].tolist() == [1 / 3, 1 / 3, 0, 1 / 3]


def test_the_model_works_in_plain_pytorch_from_the_folder_alone(finished):
    model = nn.Sequential(
        nn.Flatten(), nn.Linear(64, 128), nn.ReLU(), nn.Dropout(), nn.Linear(128, 10)
    )
    model.eval().load_state_dict(load_file(finished.folder / "model.safetensors"))
    scaling = json.loads((finished.folder / "summary.json").read_text())["normalization"]
    digits = load_digits()
    inputs = torch.tensor((digits.images[:, None] - scaling["mean"]) / scaling["std"]).float()
    hits = (model(inputs).argmax(1).numpy() == digits.target).sum()
    assert hits == round(
        1437 * finished.metrics["train/accuracy"] + 360 * finished.metrics["val/accuracy"]
    )


def test_its_config_repeats_the_run(finished, results):
    experiment = load_experiment([str(finished.folder / "config.yaml")])
    assert (experiment.name, experiment.optimizer.milestones) == (None, (48, 96))
    again = run(experiment, results=results, local=True)
    assert again.folder != finished.folder
    assert_same(again.model.state_dict(), finished.model.state_dict(), tolerance=0)


def test_mlflow_has_the_parameters_metrics_versions_matrix_and_model(finished, client, tmp_path):
    tracked = client.get_run(finished.mlflow_run_id)
    assert (tracked.info.status, tracked.info.run_name) == ("FINISHED", "first")
    expected = {"workers": "4", "topology.name": "ring", "model.args.dropout": "0.1"}
    assert expected.items() <= tracked.data.params.items()
    assert {"team": "a"}.items() <= tracked.data.tags.items()
    assert torch.__version__.startswith(tracked.data.tags["version.torch"])
    for name in finished.metrics:
        points = client.get_metric_history(finished.mlflow_run_id, name)
        assert [(p.step, p.value) for p in points] == [
            (r["step"], r[name]) for r in finished.history
        ]
    copies = Path(client.download_artifacts(finished.mlflow_run_id, "", str(tmp_path)))
    for name in ("model.safetensors", "mixing_matrix.csv", "config.yaml", "summary.json"):
        assert (copies / name).read_bytes() == (finished.folder / name).read_bytes()


def test_a_copied_results_folder_keeps_its_artifacts_to_itself(finished, results, tmp_path):
    copy = shutil.copytree(results, tmp_path / "copy")
    later = run({"steps": 1}, results=copy, local=True)
    client = MlflowClient(store.tracking_uri(copy))
    for run_id in (finished.mlflow_run_id, later.mlflow_run_id):
        assert client.get_run(run_id).info.artifact_uri.startswith(copy.as_uri())
        assert "model.safetensors" in [file.path for file in client.list_artifacts(run_id)]


def test_an_existing_name_is_never_overwritten(finished, results):
    before = (finished.folder / "summary.json").read_bytes()
    with pytest.raises(InputError, match="already exists"):
        run({"name": "first"}, results=results, local=True)
    assert (finished.folder / "summary.json").read_bytes() == before


def test_tied_weights_load_strictly(results):
    done = run({"model": user_models.Odd, "steps": 2}, results=results, local=True)
    fresh = user_models.Odd()
    fresh.load_state_dict(load_file(done.folder / "model.safetensors"))
    assert_same(fresh.state_dict(), done.model.state_dict(), tolerance=0)


def test_a_diverged_run_is_a_result(results, client):
    done = run({"loss": "mse", "optimizer.lr": 100}, results=results, local=True)
    summary = json.loads((done.folder / "summary.json").read_text(), parse_constant=pytest.fail)
    assert (summary["status"], summary["metrics"]["val/loss"]) == ("diverged", None)
    tracked = client.get_run(done.mlflow_run_id).data
    assert tracked.tags["dsgd.status"] == "diverged"
    assert math.isnan(tracked.metrics["val/loss"])


def test_a_failed_run_is_marked_and_keeps_its_metrics(results, client):
    class Failing:
        def step(self, cohort, gossip):
            raise ArithmeticError

    with pytest.raises(ArithmeticError):
        run({"name": "failing", "algorithm": Failing}, results=results, local=True)
    summary = json.loads((results / "failing/summary.json").read_text())
    assert (summary["status"], summary["step"]) == ("failed", 0)
    assert client.get_run(summary["mlflow_run_id"]).info.status == "FAILED"


@pytest.mark.services
def test_a_server_is_used_and_its_loss_does_not_stop_training(
    finished, results, tmp_path, monkeypatch, caplog
):
    with serving(results, None, None) as servers:
        address, server = servers["MLflow"].address, servers["MLflow"].process
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        done = run({"steps": 2}, results=tmp_path, local=True)
        assert MlflowClient(address).get_run(done.mlflow_run_id).data.metrics == done.metrics

        def stopping(outputs, targets):
            if server.poll() is None:
                os.killpg(server.pid, 9)
                server.wait()
            return 0

        done = run({"steps": 2, "metrics.stop": stopping}, results=tmp_path, local=True)
    assert done.status == "finished"
    assert (done.folder / "model.safetensors").exists()
    assert "MLflow failed" in caplog.text
    assert not (tmp_path / "mlflow.db").exists()
