"""Charts against scipy, and reports on real runs and a real sweep."""

import base64
import csv
import io
import json
import math
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from mlflow import MlflowClient
from scipy import stats

from actors.cluster import connected
from dsgd import InputError
from orchestrator import report, run, store, sweep
from orchestrator.reports import charts
from orchestrator.reports.front import on_front
from orchestrator.reports.labels import labels
from orchestrator.reports.stored import stored_runs
from orchestrator.reports.style import ALGORITHMS, looks
from tests.orchestrator.conftest import dsgd
from tests.orchestrator.test_ui import page  # noqa: F401

NAMES = ["<script>alert(1)</script>", r"$x_1$ $\frac{$", "=1+1", "_first"]
TINY = {"workers": 4, "steps": 6, "eval.every": 2, "model": "linear", "data.train_size": 128}
SAMPLE = np.random.default_rng(0).lognormal(size=(2, 3, 5))  # hue, x, unit


def tidy(sample=SAMPLE, hues=("ring", "grid")):
    cells = np.ndenumerate(sample)
    return pd.DataFrame([(hues[h], x + 1, y) for (h, x, _), y in cells], columns=["h", "x", "y"])


def t_interval(values):
    return stats.t.interval(0.95, len(values) - 1, np.mean(values), stats.sem(values))


def drawn(chart):
    chart.draw(figure := Figure())
    return figure.axes


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text("utf-8"))
        self.text = " ".join(self.texts)
        self.figures = [attributes["id"] for tag, attributes in self.tags if tag == "figure"]

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    with connected("local"):
        yield tmp_path_factory.mktemp("reports")


@pytest.fixture(scope="module")
def done(results):
    space = {
        "name": "swept",
        "base": TINY | {"stability.twins": 2, "batch_size": 16, "tracking.tags.note": "a"},
        "variants": {
            NAMES[0]: {"topology": "ring"},
            NAMES[1]: {"topology": "complete"},
            NAMES[2]: {"topology": "star", "space": {"optimizer.lr": {"grid": [0.01, 0.1]}}},
        },
        "seeds": [10, 2, 3],
    }
    return sweep(space, results=results, progress=False)


@pytest.fixture(scope="module")
def runs(results):
    changes = {
        "a": {"tracking.tags.text": r"\${kept}"},
        "b": {"seed": 1},
        "again": {},
        "star": {"topology": "star"},
        "less": {"data.val_fraction": 0.3},
        "less-star": {"data.val_fraction": 0.3, "topology": "star"},
        "wild": {"optimizer.lr": 1e38},
        "alone": {"workers": 1},
    }
    return {
        name: run(TINY | {"name": name} | change, results=results, local=True, progress=False)
        for name, change in changes.items()
    }


@pytest.mark.parametrize("build", [charts.lines, charts.points])
@pytest.mark.parametrize("log", [False, True])
def test_intervals_are_students_and_geometric_on_a_log_axis(build, log):
    chart = build("n", "T", tidy(), x="x", y="y", hue="h", log_y=log)
    forth, back = (np.log, np.exp) if log else (np.asarray, np.asarray)
    units = forth(SAMPLE.reshape(6, 5))
    expected = back([[values.mean(), *t_interval(values)] for values in units])
    table = pd.read_csv(io.BytesIO(chart.render().csv))
    assert table[["mean", "ci95_low", "ci95_high"]].to_numpy() == pytest.approx(expected)
    assert list(table["h"]) == ["ring"] * 3 + ["grid"] * 3 and set(table["count"]) == {5}
    assert ("Geometric" in chart.caption) == log


def test_the_line_and_the_band_are_those_of_the_table():
    chart = charts.lines("n", "T", tidy(SAMPLE[:1]).assign(b=7.0), x="x", y="y", dashed="b")
    (axes,) = drawn(chart)
    assert axes.lines[0].get_ydata() == pytest.approx(SAMPLE[0].mean(1))
    assert list(axes.lines[1].get_ydata()) == [7] * 3
    band = set(axes.collections[0].get_paths()[0].vertices[:, 1])
    assert band == {*chart.table["ci95_low"], *chart.table["ci95_high"]}


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_value_that_is_not_finite_leaves_no_mean_and_is_named(bad):
    data = tidy()
    data.loc[5, "y"] = bad
    table = charts.lines("n", "T", data, x="x", y="y", hue="h").table
    assert list(table["mean"].isna()) == list(table["not_finite"] == 1) == [0, 1, 0, 0, 0, 0]
    for build in (charts.lines, charts.points, charts.boxes):
        assert "1 non-finite value" in build("n", "T", data, x="x", y="y").caption
    assert "1 non-finite value" in charts.histogram("n", "T", data, x="y").caption


def test_a_log_axis_with_nothing_finite_is_still_drawn():
    diverged = pd.DataFrame({"step": [1, 2], "loss": math.nan})
    chart = charts.lines("loss", "Loss", diverged, x="step", y="loss", log_y=True)
    assert chart.render().pdf.startswith(b"%PDF")


def test_boxes_have_the_quartiles():
    table = charts.boxes("n", "T", tidy(), x="x", y="y", hue="h").table
    quartiles = np.percentile(SAMPLE.reshape(6, 5), [25, 50, 75], axis=1).T
    assert table[["q1", "median", "q3"]].to_numpy() == pytest.approx(quartiles)


def test_histograms_lose_no_value():
    data = tidy()
    bins = charts.histogram("n", "T", data, x="y", gaussian=True).table
    assert bins["density"].to_numpy() == pytest.approx(np.histogram(data["y"], 8, density=True)[0])
    data = pd.DataFrame({"y": [0, 0, 1e-3, 0.02, 7.0]})
    shares = charts.histogram("n", "T", data, x="y", log_x=True, mark=1).table["share"]
    assert (shares[0], shares.sum()) == pytest.approx((0.6, 1))


@pytest.mark.parametrize("build", [charts.lines, charts.points, charts.boxes])
def test_names_stay_text_in_a_figure_and_its_csv(build):
    data = tidy(np.ones((4, 1, 2)), NAMES).rename(columns={"h": "@h"})
    files = build("n", "T", data, x="x", y="y", hue="@h").render()
    column = [row[0] for row in csv.reader(io.StringIO(files.csv.decode()))]
    assert column == ["'@h", NAMES[0], NAMES[1], "'=1+1", NAMES[3]]
    assert not [node for node in ElementTree.fromstring(files.svg).iter() if "script" in node.tag]
    assert b"x_1$" in files.svg and b"<!-- _first -->" in files.svg
    assert b"/FontFile2" in files.pdf and b"/Type3" not in files.pdf


def test_a_topology_keeps_its_colour_and_no_two_series_look_alike():
    first, second = looks(["ring", "complete"]), looks(["star", "x", "ring, lr=1", "ring, lr=2"])
    assert first["ring"].colour == second["ring, lr=1"].colour == second["ring, lr=2"].colour
    for names in (second, [f"ring {n}" for n in range(9)] + ["grid"], range(30)):
        assert len({(look.colour, look.dash) for look in looks(list(names)).values()}) == len(names)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1))
def test_the_front_is_what_nothing_dominates(pairs):
    expected = [not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in pairs) for p in pairs]
    assert list(on_front(*np.array(pairs, float).T)) == expected


def test_labels_name_what_differs_and_not_what_follows():
    one = {"seed": 0, "steps": 10, "optimizer.milestones": (4, 8), "topology.name": "ring"}
    other = {"seed": 1, "steps": 20, "optimizer.milestones": (8, 16), "topology.name": "grid"}
    assert labels([one, other | {"tracking.tags.a": "b"}]) == ["ring, steps=10", "grid, steps=20"]
    assert labels([{"data.name": "/a/x.npz"}, {"data.name": "/a/y.npz"}]) == ["x.npz", "y.npz"]
    usual = {"topology.name": "ring"} | dict.fromkeys("abcde", 0)
    changes = [{}, {"topology.name": "grid", "a": 1}, {"b": 1, "c": 1}, {"d": 1}, {"e": 1}]
    expected = ["ring", "grid, a=1", "ring, b=1, c=1", "ring, d=1", "ring, e=1"]
    assert labels([usual | change for change in changes]) == expected


def test_labels_speak_of_algorithms_as_the_field_does():
    plain = {"topology.name": "ring", "algorithm.name": "awc", "algorithm.local_steps": 1}
    choco = {"algorithm.name": "choco", "algorithm.args.compressor": "top_k"}
    changes = {
        "ring, awc": {},
        "ring, awc, local_steps=4": {"algorithm.local_steps": 4, "network.gbps": 5},
        "allreduce": {"topology.name": "complete", "algorithm.name": "allreduce"},
        "ring, choco top_k 0.01": choco | {"algorithm.args.fraction": 0.01},
        "ring, choco qsgd 4-bit": choco
        | {"algorithm.args.compressor": "qsgd", "algorithm.args.bits": 4},
    }
    assert labels([plain | change for change in changes.values()]) == list(changes)
    steps = [plain, plain | {"algorithm.local_steps": 4}]
    assert labels(steps) == ["local_steps=1", "local_steps=4"]


def test_an_algorithm_keeps_its_colour_among_a_dozen_variants():
    dozen = [*ALGORITHMS, "choco top_k 0.01", *"abcdef"]
    found = looks(dozen)
    assert len({(look.colour, look.dash) for look in found.values()}) == len(dozen)
    assert found["choco top_k 0.01"].colour == found["choco"].colour
    assert looks(["x", "all-reduce", "choco"])["all-reduce"].colour == found["allreduce"].colour


def test_stored_runs_of_a_sweep_a_trial_and_a_run(done, runs):
    found = stored_runs(done.folder)
    expected = [(trial.params["variant"], seed) for trial in done.trials for seed in (2, 3, 10)]
    assert [(one.variant, one.seed) for one in found] == expected
    assert [one.variant for one in stored_runs(done.trials[0].folder)] == [NAMES[0]] * 3
    assert set(found[0].table("twins")["twin"]) == {0, 1} and found[0].table("control").empty
    (alone,) = stored_runs(runs["a"].folder)
    losses = [row["val/loss"] for row in runs["a"].history]
    assert list(alone.history["val/loss"]) == pytest.approx(losses, rel=1e-14)
    assert (alone.status, alone.variant) == ("finished", None)
    assert alone.settings["optimizer.betas"] == (0.9, 0.999)
    assert alone.settings["tracking.tags.text"] == r"\${kept}"


def test_a_sweep_ends_with_its_report_in_its_folder_and_in_mlflow(done, results):
    assert done.report == done.folder / "report.html"
    client = MlflowClient(store.tracking_uri(results))
    assert "report.html" in [file.path for file in client.list_artifacts(done.mlflow_run_id)]
    logged = {file.path for file in client.list_artifacts(done.mlflow_run_id, "figures")}
    stems = Page(done.report).figures
    assert {"val_loss", "graphs", "stability_against_spectral_gap", "loss_against_bytes"} < {*stems}
    assert logged == {f"figures/{stem}.{kind}" for stem in stems for kind in ("pdf", "csv")}


def test_the_page_holds_its_files_and_keeps_names_as_text(done):
    html = Page(done.report)
    assert {NAMES[0], NAMES[1], "=1+1, lr=0.01", "=1+1, lr=0.1"} < set(html.texts)
    for tag, attributes in html.tags:
        address = attributes.get("href") or attributes.get("src") or "data:"
        assert tag != "script" and address.startswith("data:")
        if name := attributes.get("download"):
            content = base64.b64decode(address.partition(",")[2])
            assert content == (done.folder / "figures" / name).read_bytes()


def test_the_figures_have_the_sweeps_numbers(done):
    def table(name):
        return pd.read_csv(done.folder / "figures" / f"{name}.csv")

    front = table("loss_against_bytes").set_index("series")
    curve = table("val_loss").query("step == 6").set_index("series")
    names = [NAMES[0], NAMES[1], "'=1+1, lr=0.01", "'=1+1, lr=0.1"]
    for trial, name in zip(sorted(done.trials, key=by_variant), names, strict=True):
        assert list(front.loc[name, ["ci95_low", "ci95_high"]]) == pytest.approx(
            t_interval(trial.scores)
        )
        assert front.loc[name, "bytes"] == trial.metrics["gossip/bytes"]
        assert curve.loc[name, "mean"] == pytest.approx(stats.gmean(trial.scores))
    gaps = table("stability_against_spectral_gap").groupby("topology")["spectral gap"].first()
    assert gaps.to_dict() == pytest.approx({"ring": 2 / 3, "complete": 1, "star": 1 / 4})
    ring = table("graphs").query("graph == 'ring'")
    assert ring[["sender", "reader"]].to_numpy().tolist() == [[0, 1], [0, 3], [1, 2], [2, 3]]
    assert list(ring["weight"]) == pytest.approx([1 / 3] * 4)


def by_variant(trial):
    return NAMES.index(trial.params["variant"]), trial.params.get("optimizer.lr")


def test_several_runs_pool_their_seeds_and_keep_other_data_apart(runs, results):
    written = report(*(name for name in runs if name != "alone"), results=results)
    assert written.report.parent == results
    curves = pd.read_csv(written.figures / "val_loss.csv")
    counts = curves.groupby("series")["count"].max()
    assert sorted(counts) == [1, 1, 1, 1, 1, 2]  # a repeated seed is no new sample
    assert counts.idxmax().endswith("(a)") and any("(diverged)" in name for name in counts.index)
    front = pd.read_csv(written.figures / "loss_against_bytes.csv")
    sizes = front.groupby("data and loss").size().to_dict()
    assert sizes == {"val_fraction=null": 3, "val_fraction=0.3": 2}
    text = Page(written.report).text
    assert "2 different data sets or losses" in text and "diverged at step" in text


def test_one_worker_has_no_sections_on_gossip(runs, results):
    written = report("alone", results=results)
    html = Page(written.report)
    assert html.figures == ["val_loss", "train_loss", "val_accuracy", "generalization_gap"]
    assert "sent" not in html.texts and written.findings is None


def test_a_moved_unfinished_sweep_needs_nothing_but_its_folder(done, tmp_path):
    moved = shutil.copytree(done.folder, tmp_path / "moved")
    for path in moved.glob("*/*/config.yaml"):
        path.write_text(path.read_text().replace("name: linear", "name: /gone/net.py:build"))
    first, second, third = sorted(moved.glob("trial-000*/seed-*"))
    for folder in (first, second):
        summary = json.loads((folder / "summary.json").read_text())
        summary |= {"status": "running", "metrics": {}}
        (folder / "summary.json").write_text(json.dumps(summary))
    (first / "metrics.csv").unlink()
    (third / "config.yaml").unlink()
    printed = json.loads(dsgd("report", "moved", "--json", cwd=tmp_path).stdout)
    paths = {"report": moved / "report.html", "figures": moved / "figures"}
    assert printed.pop("network")["comparisons"][0]["target_from"] == "chosen"
    assert printed == {name: str(path) for name, path in paths.items()} | {"findings": None}
    assert "running at step 6" in Page(paths["report"]).text


def test_a_report_that_cannot_be_written_does_not_fail_its_sweep(results, caplog):
    def block(outputs, targets):
        (results / "blocked" / "figures").touch()
        return outputs.sum(1)

    space = {"name": "blocked", "base": TINY | {"metrics": {"blocking": block}}}
    blocked = sweep(space | {"space": {"batch_size": {"grid": [8]}}}, results=results)
    assert (blocked.status, blocked.report) == ("finished", None)
    assert re.search(r"dsgd report blocked", caplog.text)


def test_bad_input_is_refused_and_no_file_of_the_user_is_replaced(runs, results, tmp_path):
    (own := tmp_path / "own.html").write_text("mine")
    broken = shutil.copytree(runs["a"].folder, tmp_path / "broken")
    (broken / "config.yaml").write_text("a: [")
    for names, output, message in [
        (["stra"], None, "no such folder.*star"),
        ([], None, "name one or more"),
        ([tmp_path], None, "not the folder of a run"),
        ([broken], None, r"config.yaml: not valid YAML \(line 2"),
        (["a"], own, "exists and is no report"),
        (["a"], tmp_path / "page.pdf", "ends in .html"),
    ]:
        with pytest.raises(InputError, match=message):
            report(*names, results=results, output=output)
    assert own.read_text() == "mine"


def test_the_command_line_loads_no_plotting_library():
    code = "import sys, orchestrator.cli; assert not {'pandas', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.browser
def test_the_page_opens_from_a_lone_file_with_no_request(done, page, tmp_path):  # noqa: F811
    lone, requests = shutil.copy(done.report, tmp_path / "lone.html"), []
    page.unroute_all()
    page.context.set_offline(True)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(lone.as_uri())
    assert page.get_by_role("rowheader", name=NAMES[0]).first.is_visible()
    widths = page.locator("img").evaluate_all("images => images.map(image => image.naturalWidth)")
    assert len(widths) >= 8 and min(widths) > 100
    with page.expect_download() as download:
        page.locator("#graphs").get_by_role("link", name="PDF").click()
    assert download.value.path().read_bytes() == (done.folder / "figures/graphs.pdf").read_bytes()
    assert [url for url in requests if not url.startswith("data:")] == [lone.as_uri()]
