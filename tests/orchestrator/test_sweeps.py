"""Sweeps on a real embedded cluster, checked through their files, MLflow and TensorBoard."""

import csv
import json
import math
import os
import time

import numpy as np
import psutil
import pytest
import ray
from mlflow import MlflowClient
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from actors.cluster import connected
from dsgd import Experiment, InputError, train
from dsgd.preparation import prepare
from orchestrator import baseline, store, sweep
from orchestrator.config import load_experiment
from orchestrator.sweeps.checks import rankable
from tests import user_models
from tests.reference import EXACT, SMALL, assert_same, untimed

GRAPHS = {"topology": {"grid": ["ring", "complete"]}}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("joblib.cpu_count", lambda **_: 2)  # the same division on any machine
        with connected("local"):
            yield tmp_path_factory.mktemp("sweeps")


@pytest.fixture(scope="module")
def done(results):
    space = {
        "name": "first",
        "base": EXACT | SMALL | {"model.args.dropout": 0.2, "data.val_fraction": 0.2},
        "space": GRAPHS | {"optimizer.lr": {"grid": [0.05, 0.2]}},
        "variants": {"=1+1": {}},
        "compare": "topology",
        "seeds": [3, 1],
    }
    return sweep(
        space, {"tracking": {"experiment": "ours", "tags": {"team": "a"}}}, results=results
    )


def alive_actors():
    """All but the one coordinator that Ray Train keeps on a cluster."""
    every = ray._private.state.actors().values()
    return [a for a in every if a["State"] != "DEAD" and a["Name"] != "AutoscalingCoordinator"]


def assert_nothing_is_left():
    deadline = time.monotonic() + 30
    while alive_actors() or ray.available_resources().get("CPU") != 2:
        assert time.monotonic() < deadline, alive_actors()
        time.sleep(0.1)


def assert_like_runs(trial, seeds):
    runs = [train(trial.experiment.override({"seed": seed})) for seed in seeds]
    for seed, run in zip(seeds, runs, strict=True):
        assert_same(
            load_file(trial.folder / f"seed-{seed}/model.safetensors"), run.model.state_dict()
        )
    assert trial.scores == pytest.approx([run.metrics["val/loss"] for run in runs], abs=1e-10)
    return runs


def test_a_trial_is_the_mean_of_the_runs_that_train_gives(done):
    assert [trial.status for trial in done.trials] == ["finished"] * 4
    for trial in done.trials:
        runs = assert_like_runs(trial, [3, 1])
        for name in ("val/accuracy", "test/loss", "stability/distributed", "gossip/bytes"):
            assert trial.metrics[name] == pytest.approx(np.mean([r.metrics[name] for r in runs]))
    assert done.best == min(done.trials, key=lambda trial: sum(trial.scores))
    assert {trial.params["topology.name"] for trial in done.leaders} == {"ring", "complete"}
    assert_nothing_is_left()


def test_the_folder_ranks_the_trials_and_its_best_yaml_repeats_the_winner(done):
    with (done.folder / "trials.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["rank"] for row in rows] == ["1", "2", "3", "4"]
    assert [float(row["score"]) for row in rows] == sorted(
        t.metrics["val/loss"] for t in done.trials
    )
    assert rows[0]["variant"] == "'=1+1"
    assert (done.folder / rows[0]["folder"] / "seed-3/twins.csv").exists()
    best = train(load_experiment([str(done.folder / "best.yaml")]))
    assert best.metrics["val/loss"] == pytest.approx(done.best.scores[0], abs=1e-10)
    summary = json.loads((done.folder / "summary.json").read_text())
    assert (summary["status"], summary["best"]["params"]) == ("finished", done.best.params)


def test_mlflow_has_a_parent_and_a_child_with_full_curves_for_each_trial_and_seed(done, results):
    client = MlflowClient(store.tracking_uri(results))
    runs = client.search_runs([client.get_experiment_by_name("ours").experiment_id])
    children = [r for r in runs if r.data.tags.get("mlflow.parentRunId") == done.mlflow_run_id]
    assert len(children) == len(runs) - 1 == 8
    assert {(run.info.status, run.data.tags["team"]) for run in runs} == {("FINISHED", "a")}
    assert {run.info.run_id for run in children} == {
        i for t in done.trials for i in t.mlflow_run_ids
    }
    run_id, history = done.best.mlflow_run_ids[0], train(done.best.experiment).history
    curve = client.get_metric_history(run_id, "stability/distributed")
    assert [point.step for point in curve] == [0, 4, 8, 12]
    assert [p.value for p in curve] == pytest.approx([r["stability/distributed"] for r in history])
    assert client.get_run(run_id).data.params["seed"] == "3"
    assert "trials.csv" in [file.path for file in client.list_artifacts(done.mlflow_run_id)]
    assert (
        client.get_run(done.mlflow_run_id).data.metrics["val/loss"] == done.best.metrics["val/loss"]
    )
    assert all(trial.mlflow_run_ids[0] in done.comparison for trial in done.leaders)


def test_tensorboard_has_each_runs_curve_once(done, results):
    assert len(list(results.rglob("*tfevents*"))) == len(
        list(results.glob("**/seed-*/metrics.csv"))
    )
    curve = EventAccumulator(str(done.best.folder / "seed-3")).Reload().Scalars("val/loss")
    assert [point.step for point in curve] == [0, 4, 8, 12]
    assert curve[-1].value == pytest.approx(done.best.scores[0])


def test_a_trials_actors_share_its_placement_group_and_serve_each_seed(results):
    def seat(outputs, targets):
        if ray.get_runtime_context().get_actor_id():
            assert ray.util.get_current_placement_group().bundle_specs == [{"CPU": 1}] * 2
        return os.getpid()

    base = EXACT | {"cluster.actors": 2, "optimizer.momentum": 0.9, "metrics.pid": seat}
    (trial,) = sweep({"base": base, "seeds": [0, 1]}, results=results).trials
    assert_like_runs(trial, [0, 1])
    summaries = [json.loads(path.read_text()) for path in trial.folder.glob("*/summary.json")]
    assert [summary["actors"] for summary in summaries] == [2, 2]
    assert len({summary["metrics"]["val/pid"] for summary in summaries}) == 1
    assert_nothing_is_left()


@pytest.mark.services
def test_diverged_failed_and_dead_trials_are_marked_and_the_rest_go_on(results):
    class Fated:
        def __init__(self, fate):
            self.fate = fate

        def step(self, cohort, gossip):
            if self.fate == "dies":
                os._exit(1)
            if self.fate == "raises":
                raise ArithmeticError("the user's own bug")
            cohort.apply(cohort.local_update())
            cohort.weights.mul_(math.inf if self.fate == "diverges" else 1)

    fates = {"algorithm.args.fate": {"grid": ["diverges", "raises", "dies", "lives"]}}
    space = {"base": EXACT | {"algorithm": Fated}, "space": fates, "metric": "gossip/bytes"}
    done = sweep(space, results=results)
    assert [trial.status for trial in done.trials] == ["diverged", "failed", "failed", "finished"]
    assert (done.status, done.best.number) == ("finished", 3)
    assert (
        "ArithmeticError: the user's own bug" in (done.trials[1].folder / "error.txt").read_text()
    )
    child = MlflowClient(store.tracking_uri(results)).get_run(done.trials[1].mlflow_run_ids[0])
    assert child.info.status == "FAILED"
    errors = {row["trial"]: row["error"] for row in done.rows}
    assert errors[1] == "ArithmeticError: the user's own bug"
    assert "died" in errors[2]
    assert done.trials[1].metrics == {}
    assert "Of 4 trials, 1 diverged and 2 failed." in done.notes
    for words in ("diverged at step", "failed at step", "ArithmeticError: the user&#39;s own bug"):
        assert words in done.report.read_text("utf-8")
    assert_nothing_is_left()


def test_asha_stops_the_laggards_of_each_group_and_keeps_each_groups_best(results):
    space = {
        "base": EXACT | {"steps": 40, "eval.every": 19},
        "space": GRAPHS | {"optimizer.lr": {"grid": [0.3, 0.01, 0.001, 1e30]}},
        "metric": "val/accuracy",
        "seeds": [0, 1],
        "early_stopping": "asha",
        "concurrent_trials": 1,
    }
    done = sweep(space, results=results)
    assert [trial.status for trial in done.trials[:6]] == ["finished"] * 2 + ["stopped"] * 4
    assert {trial.status for trial in done.trials[6:]} <= {"stopped", "diverged"}
    assert [trial.params["optimizer.lr"] for trial in done.leaders] == [0.3, 0.3]
    stopped = json.loads((done.trials[2].folder / "seed-0/summary.json").read_text())
    assert (stopped["status"], stopped["step"]) == ("stopped", 10)


def test_a_failure_at_a_later_seed_keeps_the_earlier_ones_and_never_wins(results):
    class Failing:
        def step(self, cohort, gossip):
            assert cohort._experiment.seed == 0

    done = sweep({"base": EXACT | {"algorithm": Failing}, "seeds": [0, 1, 2]}, results=results)
    (trial,) = done.trials
    assert (done.status, done.best, trial.status, len(trial.scores)) == (
        "failed",
        None,
        "failed",
        1,
    )
    summaries = [json.loads(p.read_text()) for p in sorted(trial.folder.glob("*/summary.json"))]
    assert [summary["status"] for summary in summaries] == ["finished", "failed"]
    assert [summary["mlflow_run_id"] for summary in summaries] == trial.mlflow_run_ids


def test_artifacts_that_mlflow_cannot_store_cost_no_run_its_curves(results, tmp_path, caplog):
    client = MlflowClient(store.tracking_uri(results))
    (tmp_path / "file").touch()
    client.create_experiment("no room", (tmp_path / "file/artifacts").as_uri())
    space = {"base": EXACT | {"tracking.experiment": "no room"}, "space": GRAPHS, "seeds": [0, 1]}
    done = sweep(space, results=results)
    for trial in done.trials:
        runs = list(map(client.get_run, trial.mlflow_run_ids))
        assert [run.data.metrics["val/loss"] for run in runs] == trial.scores
        assert {run.info.status for run in runs} == {"FINISHED"}
    assert "does not have in full: 5" in caplog.text


def test_optuna_is_told_the_scores_with_their_sign(results):
    space = {"base": EXACT, "space": {"optimizer.lr": {"loguniform": [1e-6, 0.3]}}, "samples": 24}
    options = {"search": "optuna", "metric": "train/accuracy", "concurrent_trials": 1}
    done = sweep(space | options, results=results)
    assert len(done.trials) == 24
    assert np.median([trial.params["optimizer.lr"] for trial in done.trials[12:]]) > 0.01


def test_a_time_budget_stops_what_runs_and_keeps_what_finished(results):
    space = {"base": EXACT, "space": {"steps": {"grid": [5, 10**9, 10**8]}}, "max_seconds": 6}
    done = sweep(space | {"concurrent_trials": 1}, results=results)
    assert [trial.status for trial in done.trials] == ["finished", "stopped"]
    assert "max_seconds ended the sweep when 2 of 3 trials had begun." in done.notes
    assert_nothing_is_left()


def test_a_hundred_trials_share_processes_and_data_and_leave_memory_flat(results):
    def pid(outputs, targets):
        return os.getpid()

    def resident(outputs, targets):
        return psutil.Process().memory_info().rss

    reads = []

    def data():
        reads.append(1)
        inputs, labels = np.random.rand(2000, 1000).astype(np.float32), np.arange(2000) % 2
        return list(zip(inputs, labels, strict=True)), list(zip(inputs[:50], labels, strict=False))

    base = {"data": data, "workers": 8, "steps": 2, "metrics": {"pid": pid, "rss": resident}}
    before = psutil.Process().memory_info().rss
    space = {"base": base, "space": {"optimizer.lr": {"grid": np.arange(1, 101) / 1e4}}}
    done = sweep(space, results=results)
    assert len(reads) == 1
    processes = {trial.metrics["val/pid"] for trial in done.trials}
    assert len(processes) <= 2
    for process in processes:  # a trial's weights and gradients take 8 MB, and its data as much
        sizes = [t.metrics["val/rss"] for t in done.trials if t.metrics["val/pid"] == process]
        assert max(sizes[10:], default=0) - max(sizes[:10]) < 50e6
    assert psutil.Process().memory_info().rss - before < 150e6
    assert_nothing_is_left()


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (
            {"space": {"workers": {"grid": [8, 12]}}, "base": {"topology": "hypercube"}},
            r"power of two.*\(At workers=12.\)",
        ),
        ({"space": {"model": {"grid": ["mlp", nn.Identity]}}}, "no parameter to train"),
        ({"space": GRAPHS, "metric": "val/acc"}, "Did you mean val/accuracy"),
        ({"space": {"stability.twins": {"grid": [2, 0]}}, "metric": "stability/gap"}, "twins=0"),
        ({"space": GRAPHS, "base": {"metrics.m": lambda o, t: 0}, "metric": "val/m"}, "mode: say"),
        (
            {"space": {"cluster.cpus_per_actor": {"grid": [1, 3]}}},
            "never be room for 1 actor on 3 cores. The cluster has 1 node with 2 cores",
        ),
        ({"space": GRAPHS, "base": {"cluster.nodes": 2}}, "an embedded cluster has 1 node"),
    ],
)
def test_one_bad_point_stops_the_sweep_before_it_starts(results, space, message):
    with pytest.raises(InputError, match=message):
        sweep(space | {"name": "never"}, results=results)
    assert not (results / "never").exists()


@pytest.mark.parametrize(
    "settings", [{}, {"loss": "mse", "eval.workers": True, "metrics.m": lambda o, t: 0, **SMALL}]
)
def test_every_metric_that_may_rank_is_one_that_a_run_has(settings):
    experiment = Experiment.from_dict(EXACT, settings)
    assert set(rankable(prepare(experiment))) <= set(train(experiment).metrics)


def test_ddp_on_ray_train_equals_allreduce(results):
    """Five workers on two processes, with twins, and parameters that only some batches use."""

    def model():
        noisy = nn.Sequential(nn.BatchNorm2d(1), nn.Dropout(0.1))
        return nn.Sequential(noisy, user_models.Branching(), nn.Linear(10, 64), user_models.Odd())

    optimizer = {"momentum": 0.9, "weight_decay": 0.01, "clip_norm": 1.0}
    settings = EXACT | SMALL | {"model": model, "optimizer": optimizer}
    ddp = baseline(settings | {"cluster.actors": 2, "control.t_gamma": 0}, results=results)
    ours = train(settings | {"algorithm": "allreduce"})
    assert_same(ddp.model.state_dict(), ours.model.state_dict())
    for theirs, expected in zip(untimed(ddp.history), untimed(ours.history), strict=True):
        assert theirs == pytest.approx(expected, abs=1e-10)
    tracked = MlflowClient(store.tracking_uri(results)).get_run(ddp.mlflow_run_id).data
    assert (tracked.tags["dsgd.path"], ddp.actors, tracked.metrics) == ("ddp", 2, ddp.metrics)
    assert_nothing_is_left()
