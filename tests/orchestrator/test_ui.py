"""`dsgd ui`, in a real browser."""

import json
import re
import shutil
import signal
import subprocess

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.orchestrator.conftest import DSGD, dsgd

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.mark.browser
def test_a_run_its_metrics_and_its_files_are_in_the_mlflow_ui(tmp_path):
    chromium = shutil.which("chromium")
    assert chromium, "this test needs Chromium on PATH"
    done = dsgd("run", "--local", "--json", "name=seen-in-browser", "topology=torus", cwd=tmp_path)
    run_id = json.loads(done.stdout)["mlflow_run_id"]
    with subprocess.Popen([DSGD, "ui"], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as ui:
        try:
            link = ui.stdout.readline().split()[-1]
            (origin,) = re.findall(r"^http://127\.0\.0\.1:\d+", link)
            family = psutil.Process(ui.pid).children(recursive=True)
            with sync_playwright() as playwright:
                page = playwright.chromium.launch(executable_path=chromium, args=OFFLINE).new_page()
                page.route(lambda url: not url.startswith(origin), lambda route: route.abort())
                expect.set_options(timeout=60_000)
                page.goto(link)
                page.get_by_role("link", name="seen-in-browser").click(timeout=60_000)
                for text in (run_id, "consensus/distance_sq", "torus"):
                    expect(page.get_by_text(text).first).to_be_visible()
                page.get_by_role("tab", name="Model metrics").click()
                expect(page.locator(".scatterlayer .js-line").first).to_be_attached()
                page.get_by_role("tab", name="Artifacts").click()
                page.get_by_text("config.yaml").first.click()
                expect(page.get_by_text("batch_size").first).to_be_visible()
        finally:
            ui.send_signal(signal.SIGINT)
    assert ui.returncode == 0
    assert psutil.wait_procs(family, timeout=20)[1] == []
