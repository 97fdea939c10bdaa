"""Interrupting, resuming and extending runs in this process."""

import json
import signal

import pandas as pd
import pytest
import safetensors.torch
from mlflow import MlflowClient
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dsgd import InputError, train
from dsgd.algorithms.awc import AdaptWhileCommunicate
from orchestrator import resume, run, store
from orchestrator.config import load_experiment
from orchestrator.folder import locked
from tests import user_models
from tests.reference import EXACT, SMALL, assert_same, untimed

QUIET = {"progress": False}
SETTINGS = EXACT | SMALL | {"model": user_models.normed, "optimizer.momentum": 0.9, "steps": 20}
SETTINGS |= {"stability.twins": 2, "topology": "base_k", "control.t_gamma": 3}
FATE = {}


class Fated(AdaptWhileCommunicate):
    def step(self, cohort, gossip):
        FATE.pop(cohort.step, lambda: None)()
        super().step(cohort, gossip)


def interrupt():
    signal.raise_signal(signal.SIGINT)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return tmp_path_factory.mktemp("results")


def stored_model(folder):
    return safetensors.torch.load_file(folder / "model.safetensors")


@pytest.mark.parametrize(
    ("fate", "error", "status"),
    [(interrupt, KeyboardInterrupt, "interrupted"), (lambda: 1 / 0, ZeroDivisionError, "failed")],
)
def test_a_stopped_run_ends_as_an_undisturbed_one(results, caplog, fate, error, status):
    caplog.set_level("INFO")
    FATE[9], folder = fate, results / status
    with pytest.raises(error):
        run(SETTINGS | {"algorithm": Fated, "name": status}, results=results, local=True, **QUIET)
    first = json.loads((folder / "summary.json").read_text())
    assert first["status"] == status
    assert f"resume {status} --results" in caplog.text
    assert any(folder.glob("checkpoints/0*")) == (status == "interrupted")

    done, expected = resume(status, results=results, **QUIET), train(SETTINGS)
    assert (done.status, done.mlflow_run_id) == ("finished", first["mlflow_run_id"])
    assert_same(stored_model(folder), expected.model.state_dict(), 0)
    steps = [0, 4, 8, 12, 16, 20]
    assert pd.read_csv(folder / "metrics.csv")["step"].tolist() == steps
    assert pd.read_csv(folder / "control.csv")["step"].tolist() == [*range(4, 21)]
    assert len(pd.read_csv(folder / "twins.csv")) == 2 * len(steps)
    assert [p.step for p in EventAccumulator(str(folder)).Reload().Scalars("val/loss")] == steps
    client = MlflowClient(store.tracking_uri(results))
    points = client.get_metric_history(done.mlflow_run_id, "val/loss")
    assert sorted((p.step, p.value) for p in points) == [
        (row["step"], row["val/loss"]) for row in expected.history
    ]
    assert client.get_run(done.mlflow_run_id).info.status == "FINISHED"


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("milestones", {"optimizer.warmup": 0.1}),
        ("cosine", {"optimizer.schedule": "cosine"}),
        ("pilot", {"control.peak_fraction": 0.3}),
    ],
)
def test_a_longer_run_keeps_its_past_and_its_config_repeats_it(results, name, settings):
    short = run(
        SETTINGS | settings | {"steps": 10, "name": name}, results=results, local=True, **QUIET
    )
    long = resume(name, {"steps": 17}, results=results, **QUIET)
    assert [row["step"] for row in long.history] == [0, 4, 8, 10, 12, 16, 17]
    for row, before in zip(untimed(long.history), untimed(short.history), strict=False):
        assert row == pytest.approx(before, rel=0, abs=0, nan_ok=True)
    assert long.metrics["optimizer/lr"] == short.metrics["optimizer/lr"]
    again = train(load_experiment([str(long.folder / "config.yaml")]))
    assert_same(stored_model(long.folder), again.model.state_dict(), 0)
    assert len([*long.folder.glob("checkpoints/*")]) == 1


def test_what_would_change_the_run_is_refused_and_nothing_is_lost(results, tmp_path, npz):
    code = tmp_path / "net.py"
    code.write_text("from torch import nn\ndef build(): return nn.Linear(1, 2)\n")
    (other := tmp_path / "other.py").write_text(code.read_text().replace("2)", "2, False)"))
    data = npz([[0.0], [1.0]] * 5, [0, 1] * 5)
    settings = {"model": f"{code}:build", "data": data, "workers": 2, "steps": 3, "name": "own"}
    folder = run(settings, results=results, local=True, **QUIET).folder
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    def refused(message, overrides=None, name="own"):
        with pytest.raises(InputError, match=message):
            resume(name, {"steps": 5} if overrides is None else overrides, results=results, **QUIET)

    refused("optimizer.lr: it cannot change", {"optimizer.lr": 1})
    refused("cannot end before step 3", {"steps": 2})
    refused("Did you mean own", name="owm")
    refused("not directly in", name="../own")
    with locked(folder):
        refused("in use by another command")
    npz([[0.0], [2.0]] * 5, [0, 1] * 5)
    refused("data: the examples are not what")
    npz([[0.0], [1.0]] * 5, [0, 1] * 5)
    refused("topology: the graph is not", {"steps": 5, "topology": "disconnected"})
    with pytest.raises(InputError, match="model: its names"):
        resume("own", {"steps": 5, "model": f"{other}:build"}, results=results, changed_code=True)
    code.write_text(code.read_text() + "# a note\n")
    refused(r"net\.py.*--changed-code")
    assert {path: path.read_bytes() for path in before} == before
    assert resume("own", results=results).step == 3
    assert resume("own", {"steps": 5}, results=results, changed_code=True, **QUIET).step == 5


def test_a_function_without_a_file_is_passed_again(results):
    def model():
        return user_models.Odd()

    run(EXACT | {"model": model, "name": "notebook"}, results=results, local=True, **QUIET)
    assert resume("notebook", {"model": model, "steps": 14}, results=results, **QUIET).step == 14


def test_a_mistyped_length_can_be_taken_back(results):
    settings = SETTINGS | {"algorithm": Fated, "name": "typo", "steps": 6}
    run(settings, results=results, local=True, **QUIET)
    FATE[7] = interrupt
    with pytest.raises(KeyboardInterrupt):
        resume("typo", {"steps": 2_000_000}, results=results, **QUIET)
    done = resume("typo", {"steps": 20}, results=results, **QUIET)
    again = train(load_experiment([str(done.folder / "config.yaml")]))
    assert_same(stored_model(done.folder), again.model.state_dict(), 0)


def test_a_stale_folder_leaves_newer_work_in_the_mirror_alone(results, tmp_path):
    mirror = {"mirror": str(tmp_path / "mirror"), **QUIET}
    run(EXACT | {"name": "moved"}, results=results, local=True, **mirror)
    resume("moved", {"steps": 20}, results=tmp_path / "elsewhere", **mirror)
    for overrides in ({}, {"steps": 15}):
        with pytest.raises(InputError, match="has gone on elsewhere"):
            resume("moved", overrides, results=results, **mirror)
    assert json.loads((tmp_path / "mirror/moved/summary.json").read_text())["step"] == 20
    assert json.loads((results / "moved/summary.json").read_text())["status"] == "finished"
