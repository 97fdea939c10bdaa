"""A sweep that loses an actor, hangs, is interrupted and is killed, and ends all the same."""

import json
import signal
import subprocess
import time
from contextlib import suppress

import pandas as pd
import psutil
import pytest
import safetensors.torch
from mlflow import MlflowClient

from dsgd import train
from orchestrator.config import load_experiment
from tests.orchestrator.conftest import DSGD, dsgd
from tests.orchestrator.test_cli import assert_ended
from tests.reference import assert_same

pytestmark = pytest.mark.faults

RULE = """
import os, time
from pathlib import Path
from dsgd.algorithms.awc import AdaptWhileCommunicate

HERE = Path(__file__).parent

class Fated(AdaptWhileCommunicate):
    def step(self, cohort, gossip):
        experiment = cohort._experiment
        place = f"{experiment.optimizer.lr}-{experiment.seed}-{cohort.step}"
        with (HERE / "steps.log").open("a") as log:
            print(place, file=log)
        if (file := HERE / place).exists():
            fate = file.read_text()
            file.unlink()
            if fate == "die":
                os._exit(1)
            while fate == "hang" or (HERE / "wait").exists():
                time.sleep(0.05)
                sum(range(10**5 * (fate != "hang")))
        super().step(cohort, gossip)
"""
SPACE = """
base:
  workers: 4
  precision: float64
  steps: 60
  algorithm: rule.py:Fated
  topology: base_k
  optimizer: {momentum: 0.9}
  eval: {every: 10}
  cluster: {dashboard: false, hang_seconds: 8}
  checkpoints: {every_seconds: 0}
space:
  optimizer.lr: {grid: [0.1, 0.2, 0.3]}
seeds: [0, 1]
concurrent_trials: 1
"""


def stopped_at(place, command, stop, folder):
    """Signal the command while a trial is inside that step."""
    (folder / "wait").touch()
    (folder / place).write_text("wait")
    with subprocess.Popen(
        [DSGD, *command], cwd=folder, stderr=subprocess.PIPE, text=True
    ) as driver:
        while (folder / place).exists():
            assert driver.poll() is None, driver.stderr.read()
            time.sleep(0.1)
        family = psutil.Process(driver.pid).children(recursive=True)
        driver.send_signal(stop)
        time.sleep(2)  # the request reaches the trial
        (folder / "wait").unlink()
        said = driver.communicate(timeout=90)[1]
    for process in family if stop == signal.SIGKILL else ():  # Ray's agents would take a minute
        with suppress(psutil.NoSuchProcess):
            process.kill()
    assert_ended(family)
    return driver.returncode, said


def test_a_disturbed_sweep_ends_as_undisturbed_runs_do(tmp_path):
    (tmp_path / "rule.py").write_text(RULE)
    (tmp_path / "space.yaml").write_text(SPACE)
    (tmp_path / "0.1-0-25").write_text("die")
    (tmp_path / "0.1-1-35").write_text("hang")
    folder, first = tmp_path / "results/s", ["sweep", "space.yaml", "name=s"]

    code, said = stopped_at("0.2-1-25", first, signal.SIGTERM, tmp_path)
    assert code == 130, said
    assert said.count("lost an actor") == 2
    assert "dsgd resume s" in said
    assert "Traceback" not in said
    ids = json.loads((folder / "summary.json").read_text())
    # Saving seldom, so that the kill finds a run without a checkpoint.
    again = ["resume", "s", "checkpoints.every_seconds=auto"]
    assert stopped_at("0.3-0-45", again, signal.SIGKILL, tmp_path)[0] == -signal.SIGKILL
    done = json.loads(dsgd("resume", "s", "--json", cwd=tmp_path).stdout)

    assert [trial["status"] for trial in done["trials"]] == ["finished"] * 3
    assert done["mlflow_run_id"] == ids["mlflow_run_id"]
    for trial, earlier in zip(done["trials"], ids["trials"], strict=False):
        assert trial["mlflow_run_ids"] == earlier["mlflow_run_ids"]
    made = pd.Series((tmp_path / "steps.log").read_text().split()).value_counts()
    assert [made[f"{run}-15"] for run in ("0.1-0", "0.1-1", "0.2-0", "0.2-1", "0.3-0")] == [
        1,
        1,
        1,
        1,
        2,
    ]
    assert (made["0.1-0-25"], made["0.1-1-35"], made["0.2-1-25"]) == (2, 2, 1)

    client = MlflowClient(f"sqlite:///{tmp_path}/results/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("dsgd").experiment_id])
    assert [run.info.status for run in runs] == ["FINISHED"] * 7
    for run in folder.glob("trial-*/seed-*"):
        expected = train(load_experiment([str(run / "config.yaml"), "algorithm=awc"]))
        stored = safetensors.torch.load_file(run / "model.safetensors")
        assert_same(stored, expected.model.state_dict(), 1e-10)
        assert pd.read_csv(run / "metrics.csv")["step"].tolist() == [*range(0, 61, 10)]
        run_id = json.loads((run / "summary.json").read_text())["mlflow_run_id"]
        assert len(client.get_metric_history(run_id, "val/loss")) == 7
        assert not list(run.glob("checkpoints/*"))
