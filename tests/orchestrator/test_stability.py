"""Twins, control and bounds through the command, the run folder and MLflow."""

import csv
import json
import re

import numpy as np
import pandas
import pytest
from mlflow import MlflowClient
from PIL import Image

from dsgd import InputError, train
from dsgd.stability import Twins, compare, uniform
from orchestrator import run, store
from orchestrator.config import load_experiment
from tests.orchestrator.conftest import dsgd

SETTINGS = ["workers=8", "steps=60", "eval.every=30", "stability.twins=3", "stability.seed=7"]
EVERYTHING = ["stability.bounds=true", "stability.gaussian=1", "eval.workers=true"]
CONTROL = ["control.t_gamma=0.5", "control.max_rounds=2"]


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    cwd = tmp_path_factory.mktemp("stability")
    words = ["name=all", *SETTINGS, *EVERYTHING, *CONTROL]
    return dsgd("run", "--local", *words, cwd=cwd), cwd / "results" / "all"


def test_the_command_reports_stability_failed_conditions_and_the_cap(done):
    output, _ = done
    assert re.search(r"distributed on-average ε² +[1-9][\d.e-]+ +[\d.e-]+ *\n", output.stdout)
    for text in ("workers' worst accuracy", "in layer 1", "not guarantees", "constant η"):
        assert text in output.stdout
    assert re.search(r"extra rounds in 30 steps\nabove the target +\d+ steps", output.stdout)
    assert "Control ended above its target at steps 31," in output.stderr


def test_the_folder_repeats_the_run_and_holds_every_value(done):
    _, folder = done
    experiment = load_experiment([str(folder / "config.yaml")])
    assert experiment.control.t_gamma == 30
    result, stored = train(experiment), Twins.load(folder)
    np.testing.assert_equal(vars(stored), vars(result.twins))
    with (folder / "control.csv").open() as file:
        rows = list(csv.DictReader(file))
    np.testing.assert_equal({k: [float(row[k]) for row in rows] for k in rows[0]}, result.control)
    conditions = json.loads((folder / "bounds.json").read_text())["conditions"]
    assert [c["holds"] for c in conditions] == [c.holds for c in result.bounds.conditions]
    assert np.load(folder / "gaussian.npz")["values"].std() == pytest.approx(1, abs=0.05)
    assert np.asarray(Image.open(folder / "gaussian.png")).std() > 0


def test_mlflow_has_the_curves_and_the_files(done):
    _, folder = done
    client = MlflowClient(store.tracking_uri(folder.parent))
    summary = json.loads((folder / "summary.json").read_text())
    run_id = summary["mlflow_run_id"]
    assert set(client.get_run(run_id).data.metrics) == set(summary["metrics"])
    curve = client.get_metric_history(run_id, "stability/distributed")
    twins = Twins.load(folder)
    expected = [(step, twins.at(step)["distributed"].mean()) for step in (0, 30, 60)]
    assert [(point.step, point.value) for point in curve] == expected
    assert {"twins.csv", "gaussian.png"} <= {file.path for file in client.list_artifacts(run_id)}


def test_folders_and_results_compare_alike(done):
    _, folder = done
    settings = load_experiment([*SETTINGS, *CONTROL, "seed=1"])
    other = run(settings, results=folder.parent, local=True, progress=False)
    assert compare(folder, other) == compare(str(folder), other.folder)
    assert uniform([folder, other]) == uniform([folder, other.folder])


def test_a_table_that_pandas_has_edited_still_compares(done, tmp_path):
    table = pandas.read_csv(done[1] / "twins.csv")
    table = table[table.twin != 1].assign(note="mine", gap=np.nan).sort_values("distributed")
    table.to_csv(tmp_path / "twins.csv", encoding="utf-8-sig", lineterminator="\r\n")
    found = compare(tmp_path, done[1], "stability/distributed")
    assert (found.twins, found.difference) == pytest.approx((2, 0))
    with pytest.raises(InputError, match="diverged"):
        compare(tmp_path, done[1], "gap")


def test_a_dry_run_counts_the_disk_and_checks_the_folder(tmp_path):
    words = ["run", "--dry-run", "--json", "stability.twins=3", "stability.memory_gb=0"]
    plan = json.loads(dsgd(*words, cwd=tmp_path).stdout)
    assert plan["disk_bytes"] == 4 * 16 * 9610 * 4
    assert (
        "cannot wait in" in dsgd(*words, "stability.folder=absent", cwd=tmp_path, expect=2).stderr
    )


def test_a_damaged_table_is_explained(done, tmp_path):
    (tmp_path / "twins.csv").write_bytes((done[1] / "twins.csv").read_bytes()[:-30])
    with pytest.raises(InputError, match=r"twins\.csv is not as dsgd wrote it: line 10 has no"):
        Twins.load(tmp_path)
    with pytest.raises(InputError, match="Name the folder of a run that had twins"):
        Twins.load(tmp_path / "absent")
