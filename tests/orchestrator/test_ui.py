"""`dsgd ui`, in a real browser."""

import json
import re
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.orchestrator.conftest import DSGD, dsgd

pytestmark = pytest.mark.browser
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
GRAPHS = ("ring", "torus", "star")


@contextmanager
def started(*arguments, cwd, ends_with):
    """Until Ctrl-C, which must leave no process behind."""
    with subprocess.Popen(
        [DSGD, *arguments], cwd=cwd, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
            family = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == ends_with
    assert psutil.wait_procs(family, timeout=20)[1] == []


@pytest.fixture(scope="module")
def ui(tmp_path_factory):
    """The UIs on a run and a sweep, with the links that they print."""
    folder = tmp_path_factory.mktemp("ui")
    run = dsgd("run", "--local", "--json", "name=seen-in-browser", "topology=torus", cwd=folder)
    space = {"space": {"topology": {"grid": GRAPHS}}, "seeds": [0, 1], "base": {"steps": 100}}
    (folder / "space.yaml").write_text(json.dumps(space))
    with started("ui", cwd=folder, ends_with=0) as server:
        links = dict(re.split(r"  +", server.stdout.readline().strip()) for _ in range(3))
        settings = ["name=graphs", "cluster.address=local", "cluster.dashboard=false"]
        sweep = dsgd("sweep", "space.yaml", *settings, "--json", cwd=folder)
        reports = {"run": json.loads(run.stdout), "sweep": json.loads(sweep.stdout)}
        yield SimpleNamespace(folder=folder, links=links, server=server, **reports)


@pytest.fixture
def page():
    chromium = shutil.which("chromium")
    assert chromium, "this test needs Chromium on PATH"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        page = browser.new_page(viewport={"width": 1600, "height": 1000})
        page.route(lambda url: not url.startswith("http://127.0.0.1:"), lambda route: route.abort())
        page.set_default_timeout(60_000)
        expect.set_options(timeout=60_000)
        yield page


def eventually(found):
    deadline = time.monotonic() + 90
    while not (value := found()):
        assert time.monotonic() < deadline
        time.sleep(0.5)
    return value


def test_a_run_its_metrics_and_its_files_are_in_the_mlflow_ui(ui, page):
    page.goto(ui.links["MLflow"])
    page.get_by_role("link", name="seen-in-browser").click()
    for text in (ui.run["mlflow_run_id"], "consensus/distance_sq", "torus"):
        expect(page.get_by_text(text).first).to_be_visible()
    page.get_by_role("tab", name="Model metrics").click()
    expect(page.locator(".scatterlayer .js-line").first).to_be_attached()
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("config.yaml").first.click()
    expect(page.get_by_text("batch_size").first).to_be_visible()


def test_the_sweeps_link_opens_the_comparison_of_its_best_trials(ui, page):
    page.goto(ui.sweep["comparison"])
    expect(page.get_by_text("Comparing 3 Runs")).to_be_visible()
    for graph, trial in zip(GRAPHS, ui.sweep["trials"], strict=True):
        expect(page.get_by_text(f"topology={graph} seed=0").first).to_be_attached()
        expect(page.get_by_role("link", name=trial["mlflow_run_ids"][0]).first).to_be_attached()


def test_tensorboard_has_the_curves_and_a_row_for_each_trial_with_its_mean(ui, page):
    address = ui.links["TensorBoard"].partition("?")[0]
    eventually(lambda: len(page.request.get(f"{address}data/runs").json()) >= 7)
    page.goto(ui.links["TensorBoard"])
    expect(page.get_by_text("graphs/trial-002_topology=star/seed-1").first).to_be_visible()
    expect(
        page.locator("scalar-card", has_text="val/loss").locator("line-chart").first
    ).to_be_visible()
    page.get_by_role("tab", name="hparams").click()
    for graph, trial in zip(GRAPHS, ui.sweep["trials"], strict=True):
        cells = page.locator("vaadin-grid-cell-content")
        expect(cells.get_by_text(graph, exact=True)).to_be_visible()
        expect(cells.get_by_text(f"{trial['metrics']['val/loss']:.5g}"[:5]).first).to_be_visible()


def test_a_running_sweep_is_live_in_tensorboard_and_named_in_the_ray_dashboard(ui, page):
    board = ui.links["TensorBoard"].partition("?")[0]
    settings = ["name=live", "steps=1e9", "eval.every=50", "cluster.actors=2", "max_trials=1"]
    with started("sweep", "space.yaml", *settings, cwd=ui.folder, ends_with=130):
        query = urlencode({"run": "live/trial-000_topology=ring/seed-0", "tag": "val/loss"})

        def points():
            answer = page.request.get(f"{board}data/plugin/scalars/scalars?{query}")
            return len(answer.json()) if answer.ok else 0

        first = eventually(points)
        eventually(lambda: points() > first)
        page.goto(f"{board}#hparams")
        expect(page.get_by_text("000 live")).to_be_visible()

        lines = iter(ui.server.stdout.readline, "")
        dashboard = next(line for line in lines if "Ray dashboard  http" in line).split()[-1]
        page.goto(f"{dashboard}/#/actors")
        page.get_by_role("dialog").locator("input").fill(
            (Path.home() / ".ray/auth_token").read_text()
        )
        page.keyboard.press("Enter")
        for name in (
            "dsgd trials of live",
            "live trial 0: workers 0-7",
            "live trial 0: workers 8-15",
        ):
            expect(page.get_by_text(name).first).to_be_attached()
