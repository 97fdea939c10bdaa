"""What earlier versions stored. The fixtures are never written again: add one for a new format."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
from mlflow import MlflowClient

from dsgd import InputError, train
from orchestrator import report, resume, store
from orchestrator.config import load_experiment
from tests.reference import assert_same


@pytest.fixture
def results(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1", tmp_path / "results")


def test_format_1_is_reported_tracked_and_trained_on(results, capsys):
    assert "base_k" in report("run", "sweep", results=results).report.read_text("utf-8")
    stored = pd.read_csv(results / "run/metrics.csv")
    ended = resume("run", results=results)
    client = MlflowClient(store.tracking_uri(results))
    points = client.get_metric_history(ended.mlflow_run_id, "val/loss")
    assert [point.value for point in points] == pytest.approx(stored["val/loss"].tolist())

    longer = resume("run", {"steps": 10}, results=results)
    assert "Going on from the checkpoint at step 6" in capsys.readouterr().err
    assert [row["val/loss"] for row in longer.history[:3]] == pytest.approx([*stored["val/loss"]])
    again = train(load_experiment([str(results / "run/config.yaml")]))
    model = safetensors.torch.load_file(results / "run/model.safetensors")
    assert_same(model, again.model.state_dict())
    stability = "stability/distributed"
    assert longer.metrics[stability] == pytest.approx(again.metrics[stability], rel=1e-9)


@pytest.mark.faults
def test_a_sweep_of_format_1_goes_on_without_its_finished_trial(results):
    shutil.rmtree(results / "sweep/trial-001_lr=0.2")
    kept = results / "sweep/trial-000_lr=0.1/seed-0/model.safetensors"
    scores, written = pd.read_csv(results / "sweep/trials.csv")["score"], kept.stat().st_mtime_ns
    done = resume("sweep", results=results, progress=False)
    assert [row["score"] for row in done.rows] == pytest.approx(scores.tolist(), rel=1e-5)
    assert kept.stat().st_mtime_ns == written
    assert all(trial.mlflow_run_ids[0] for trial in done.trials)


def test_a_sweep_is_not_resumed_on_other_data(results, npz):
    space = results / "sweep/space.yaml"
    other = npz([[0.0], [1.0]] * 5, [0, 1] * 5)
    space.write_text(space.read_text().replace("base:\n", f"base:\n  data: {other}\n"))
    with pytest.raises(InputError, match="data: the examples are not what"):
        resume("sweep", results=results, progress=False)
