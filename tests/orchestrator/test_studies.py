"""Every study, small, on a real embedded cluster; and its verdicts on planted results."""

import json
import shutil
from functools import cache
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from scipy import stats

from actors.cluster import connected
from dsgd import train
from orchestrator import report, store, study
from orchestrator.config import load_experiment
from orchestrator.reports.stored import stored_runs
from orchestrator.studies.analysis import findings_of
from tests.orchestrator.conftest import dsgd
from tune_spaces import STUDIES

SHORT = {"steps": 20, "eval": {"every": 4, "max_examples": 64}, "seeds": [0, 1]}
TWINS = {"data.train_size": 64, "batch_size": 4, "stability.twins": 2, "model.args.hidden": 8}
SMALL = {
    "topology": SHORT | TWINS | {"workers": {"grid": [4, 9]}},
    "gaussianity": SHORT | TWINS | {"seeds": [0], "workers": 4},
    "control": SHORT | TWINS | {"workers": 4, "control.t_gamma": {"grid": [0, 0.5]}},
    "bounds": SHORT
    | {"eval.every": 20, "steps": 40, "stability": {"twins": 4, "gradient_examples": 2}},
    "sample-losses": SHORT,
    "batch-mix": SHORT | {"data.per_class": 20},
    "sampling": SHORT | {"steps": 64, "eval.every": 16},
    "sampling-gossip": SHORT | {"topology": {"grid": ["complete", "ring"]}},
    "phase-retrieval": {"workers": 4, "steps": 320, "data.args.noise_variance": {"grid": [0, 4]}},
    "quadratics": {"workers": 100, "variants.underdetermined.steps": 800},
}


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    results = tmp_path_factory.mktemp("studies")
    with connected("local"):
        yield cache(lambda name: study(name, SMALL[name], results=results, progress=False))


def verdicts(folder):
    return [finding.verdict for finding in findings_of(stored_runs(folder))]


def planted(found, tmp_path, columns):
    """A copy of the study in which `columns(run, steps)` gives metrics, plus a little noise."""
    copy, rng = shutil.copytree(found.folder, tmp_path / "copy"), np.random.default_rng(0)
    for run in stored_runs(copy):
        history = run.history.copy()
        for name, values in columns(run, history.index.to_numpy()).items():
            history[name] = values + rng.normal(0, 1e-6, len(history))
        history.to_csv(run.folder / "metrics.csv")
    return copy


@pytest.mark.parametrize("name", STUDIES)
@pytest.mark.manual
def test_each_study_tests_its_claims_and_draws_its_figures(done, name):
    found = done(name)
    assert {trial.status for trial in found.sweep.trials} <= {"finished", "diverged"}
    untested = [finding.claim for finding in found.findings if not finding.checks]
    assert untested == ["It does so by more for VGG-11 than for ResNet-18"] * (name == "topology")
    assert all("quick scale with overrides" in finding.protocol for finding in found.findings)
    stored = json.loads((found.folder / "findings.json").read_text())["findings"]
    assert [item["verdict"] for item in stored] == [finding.verdict for finding in found.findings]
    claims = import_module(f"orchestrator.studies.claims.{name.replace('-', '_')}")
    assert found.report.read_text().count("<figure") >= len(claims.CHARTS)
    assert len(list(found.folder.glob("figures/*.pdf"))) >= len(claims.CHARTS)


def test_a_figure_is_the_paired_interval_of_ordinary_runs(done):
    found, speeds = done("sampling"), {}
    for scheme in ("random", "reshuffle"):
        configs = sorted(found.folder.glob(f"trial-*={scheme}/seed-*/config.yaml"))
        histories = (train(load_experiment([str(path)])).history for path in configs)
        speeds[scheme] = [np.log([row["train/loss"] for row in h[-2:]]).mean() for h in histories]
    expected = stats.ttest_rel(speeds["random"], speeds["reshuffle"]).confidence_interval()
    assert found.findings[3].checks[0].interval() == pytest.approx(tuple(expected), abs=1e-4)
    client = MlflowClient(store.tracking_uri(found.folder.parent))
    logged = {item.path for item in client.list_artifacts(found.sweep.mlflow_run_id)}
    assert {"report.html", "findings.json", "figures"} <= logged


def test_the_theorems_hold_on_quadratics_and_the_papers_rate_diverges(done):
    proved = [f for f in done("quadratics").findings if "theorems" in f.source]
    assert {finding.verdict for finding in proved} == {"reproduced"}
    assert done("phase-retrieval").findings[0].verdict == "contradicted"
    assert done("gaussianity").findings[1].verdict == "contradicted"


@pytest.mark.parametrize(("sign", "verdict"), [(1, "reproduced"), (-1, "contradicted")])
def test_the_topology_verdicts_follow_the_results(done, tmp_path, sign, verdict):
    def columns(run, steps):
        rank = ["comp", "expo", "grid", "ring"].index(run.settings["topology.name"][:4])
        gap = sign * [0, 0.01, 1, 2][rank] * run.settings["workers"] * np.where(steps > 4, 1, -1)
        stability = dict.fromkeys(["stability/distributed", "stability/consensus"], 5 + sign * rank)
        return {"generalization/gap": gap + run.seed, "train/loss": 1 / (1 + steps)} | stability

    expected = [*[verdict] * 3, "inconclusive", *[verdict] * 4]
    assert verdicts(planted(done("topology"), tmp_path, columns)) == expected


def test_a_gap_that_only_reflects_training_further_vanishes_at_equal_loss(done, tmp_path):
    def columns(run, steps):
        progress = steps * (
            1 + ["comp", "expo", "grid", "ring"].index(run.settings["topology.name"][:4])
        )
        return {"generalization/gap": progress, "train/loss": np.exp(-progress / 100)}

    at_the_end, at_equal_loss, *_ = findings_of(
        stored_runs(planted(done("topology"), tmp_path, columns))
    )
    assert at_the_end.checks[3].mean == pytest.approx(20, abs=1e-3)
    assert [check.mean for check in at_equal_loss.checks] == pytest.approx([0] * 8, abs=1e-2)


@pytest.mark.parametrize(("sign", "verdict"), [(1, "reproduced"), (-1, "contradicted")])
def test_the_control_verdicts_follow_the_results(done, tmp_path, sign, verdict):
    def columns(run, steps):
        start = run.settings["control.t_gamma"]
        lateness = 50 + sign * (20 if start is None else start)
        return dict.fromkeys(
            ["generalization/gap", "stability/distributed", "val/accuracy"], lateness
        )

    assert set(verdicts(planted(done("control"), tmp_path, columns))) == {verdict}


def test_a_diverged_seed_is_not_dropped_and_a_missing_arm_is_named(done, tmp_path):
    def columns(run, steps):
        slower = run.settings["data.sampling"] == "random"
        return {"batches/loss": 1 + slower, "train/loss": 2 - slower}

    copy = planted(done("sampling"), tmp_path, columns)
    assert verdicts(copy) == [*["reproduced"] * 3, *["contradicted"] * 2, "reproduced"]
    (summary,) = copy.glob("trial-*=random/seed-1/summary.json")
    summary.write_text(summary.read_text().replace("finished", "diverged"))
    assert verdicts(copy)[0] == "inconclusive"
    shutil.rmtree(summary.parent.parent)
    report(copy)
    first, *_ = json.loads((copy / "findings.json").read_text())["findings"]
    assert first["note"] == "Not tested: no run with data.sampling=random has ended."


def test_a_claim_about_every_graph_stays_open_if_one_graph_failed(done, tmp_path):
    def columns(run, steps):
        return {"train/loss": 1 + (run.settings["data.sampling"] == "random")}

    copy = planted(done("sampling-gossip"), tmp_path, columns)
    assert verdicts(copy) == ["reproduced"] * 3
    for summary in copy.glob("trial-*=ring/seed-*/summary.json"):
        summary.write_text(summary.read_text().replace("finished", "failed"))
    first, *_ = findings_of(stored_runs(copy))
    assert (first.verdict, first.checks[0].verdict) == ("inconclusive", "reproduced")
    assert first.note.startswith("3 trials of the study did not end")


@pytest.mark.manual
def test_the_command_estimates_the_papers_scale_first_and_prints_one_object(tmp_path):
    words = "study", "phase-retrieval", "--scale", "paper", "workers=3", "steps=64", "--json"
    finished = dsgd(*words, "data.args.noise_variance=9", cwd=tmp_path)
    found = json.loads(finished.stdout)
    assert finished.stderr.index("memory") < finished.stderr.index("trial   0")
    assert (found["status"], found["report"]) == ("finished", f"{found['folder']}/report.html")
    assert found["findings"][5]["figures"][0]["count"] == 3
    assert len(pd.read_csv(f"{found['folder']}/figures/final-error.csv")) == 3
