"""The installed command, in processes of its own."""

import json
import math
import os
import pty
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from mlflow import MlflowClient
from PIL import Image

from tests.orchestrator.conftest import DSGD, ROOT, dsgd


def parsed(done):
    return json.loads(done.stdout, parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "wrokers=4"], "Did you mean workers?"),
        (["run", "workers=many"], "workers: expected a whole number"),
        (["run", "absent.yaml"], "absent.yaml: there is no such config file"),
        (["run", "data=absent.npz"], "absent.npz does not exist"),
        (["run", "workers=2000"], "2000 workers cannot share 1437 training examples"),
        (["run", "workers=2", "cluster.actors=3"], "3 actors cannot share 2 workers"),
        (["run", "device=cuda"], "no GPU"),
        (["run", "--local", "device=cuda:7"], "device: expected"),
        (["run", "cluster.address=auto", "--dry-run", "model=vgg"], "Did you mean vgg11?"),
        (["topology", "hypercube", "--workers", "12"], "Use 8 or 16"),
        (["ui"], "holds no runs"),
        (["sweep", "quikstart"], "Did you mean quickstart?"),
        (["sweep", "quickstart", "seeds=3"], "seeds: expected a list"),
        (["sweep", "quickstart", "workers=2000"], "cannot share 1437 training examples"),
        (["sweep", "quickstart", "device=cuda"], "no GPU"),
        (["baseline", "stability.twins=2", "stability.bounds=true"], "each worker's own gradient"),
    ],
)
def test_bad_input_exits_2_with_one_line_and_leaves_nothing(arguments, message, tmp_path):
    ray_folder = tmp_path / "ray"
    done = dsgd(*arguments, cwd=tmp_path, env={"RAY_TMPDIR": str(ray_folder)}, expect=2)
    assert done.stdout == ""
    (line,) = done.stderr.splitlines()
    assert line.startswith("error: ")
    assert message in line
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "arguments",
    [["--help"], ["run", "--help"], ["run", "topology=rnig"], ["sweep", "paper", "steps=0"]],
)
def test_help_and_config_errors_import_nothing_slow(arguments, tmp_path):
    env = {"PYTHONPROFILEIMPORTTIME": "1"}
    done = dsgd(*arguments, cwd=tmp_path, env=env, expect=0 if "--help" in arguments else 2)
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "typer" in imported
    assert not imported & {"torch", "ray", "mlflow", "numpy", "matplotlib"}


def test_topology_reports_and_draws(tmp_path):
    report = parsed(dsgd("topology", "Ring", "--workers", 4, "--json", cwd=tmp_path))
    assert (report["workers"], report["period"]) == (4, 1)
    assert report["spectral_gap"] == pytest.approx(2 / 3 * (1 - math.cos(math.pi / 2)))
    assert report["matrices"][0][0] == pytest.approx([1 / 3, 1 / 3, 0, 1 / 3])
    assert np.asarray(Image.open(report["picture"])).std() > 0
    text = dsgd(
        "topology", "exponential", "--workers", 128, "--picture", "g.pdf", cwd=tmp_path
    ).stdout
    assert re.search(r"spectral gap +0\.25\ndegree +7\n", text)
    assert (tmp_path / "g.pdf").read_bytes().startswith(b"%PDF")


def test_a_run_on_an_embedded_cluster_prints_only_json_and_its_own_lines(tmp_path):
    (tmp_path / "net.py").write_text(
        "from torch import nn\nprint(open(__file__.replace('net.py', 'beside.txt')).read())\n"
        "def build(classes): return nn.Sequential(nn.Flatten(), nn.Linear(64, classes))"
    )
    (tmp_path / "beside.txt").write_text("chatter")
    settings = ["model=net.py:build", "workers=3", "cluster.actors=3", "steps=60"]
    done = dsgd("run", *settings, "--json", cwd=tmp_path)
    report = parsed(done)
    assert (report["status"], report["actors"], report["step"]) == ("finished", 3, 60)
    assert report["metrics"]["val/accuracy"] > 0.8
    assert re.fullmatch("[0-9a-f]{32}", report["mlflow_run_id"])
    assert Path(report["folder"]).parent == tmp_path / "results"
    starts = [line.split()[0] for line in done.stderr.splitlines()]
    assert sorted(starts) == sorted(["chatter", "Run", "net.py:build", "3", "step", "step"])
    assert {path.name for path in tmp_path.iterdir()} <= {
        "net.py",
        "beside.txt",
        "results",
        "__pycache__",
    }


@pytest.mark.services
def test_the_embedded_cluster_is_private_and_ctrl_c_leaves_nothing_running(tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    command = [DSGD, "run", "steps=100000000", "name=long", "cluster.actors=2"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        env=os.environ | {"HOME": str(home)},
        stderr=subprocess.PIPE,
        text=True,
    ) as driver:
        try:
            assert any(line.startswith("step") for line in driver.stderr)
            family = [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(True)]
            listening = []
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    listening += [
                        c.laddr for c in process.net_connections() if c.status == "LISTEN"
                    ]
            assert len(listening) > 4
            assert {address.ip.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}

            (head,) = (process for process in family if process.name() == "gcs_server")
            environment = head.environ()
            assert environment["RAY_USAGE_STATS_ENABLED"] == "0"
            assert environment["HOME"] != str(home)
            assert Path(environment["HOME"], "ray_bootstrap_config.yaml").exists()
            assert (home / ".ray/auth_token").stat().st_mode & 0o077 == 0
            (port,) = (c.laddr.port for c in head.net_connections() if c.status == "LISTEN")
            arguments = ["run", f"cluster.address=127.0.0.1:{port}"]
            stranger = dsgd(*arguments, cwd=tmp_path, env={"RAY_AUTH_TOKEN": "wrong"}, expect=2)
            assert "refused" in stranger.stderr
        finally:
            driver.send_signal(signal.SIGINT)
        assert "Traceback" not in driver.communicate(timeout=60)[1]
    assert driver.returncode == 130
    assert (
        json.loads((tmp_path / "results/long/summary.json").read_text())["status"] == "interrupted"
    )
    assert_ended(family[1:])


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.services
def test_a_signal_to_the_whole_group_ends_the_run_cleanly(stop, tmp_path):
    """As `timeout`, a scheduler or a closed terminal sends it, to Ray's daemons too."""
    command = [DSGD, "run", "steps=100000000", "name=long"]
    options = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(command, cwd=tmp_path, **options) as driver:
        try:
            assert any(line.startswith("step") for line in driver.stderr)
            family = psutil.Process(driver.pid).children(recursive=True)
        finally:
            os.killpg(driver.pid, stop)
        assert "Run interrupted" in driver.communicate(timeout=40)[1]
    assert driver.returncode == 130
    assert_ended(family)


def assert_ended(processes):
    _, alive = psutil.wait_procs(processes, timeout=20)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []


def test_an_error_on_an_actor_shows_the_users_own_line_once(tmp_path):
    (tmp_path / "rule.py").write_text("class Rule:\n  def step(self, cohort, gossip): 1 / 0")
    errors = dsgd("run", "algorithm=rule.py:Rule", cwd=tmp_path, expect=1).stderr
    assert errors.count(f'"{tmp_path}/rule.py", line 2') == 1
    assert "\x1b" not in errors
    assert "orchestrator" not in errors


def test_a_file_that_would_hide_our_package_is_refused(tmp_path):
    (tmp_path / "actors.py").touch()
    assert "Rename it" in dsgd("run", cwd=tmp_path, expect=2).stderr


def test_a_cluster_that_does_not_answer_is_refused(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"cluster.address=127.0.0.1:{closed.getsockname()[1]}"
        assert "nothing answers" in dsgd("run", address, cwd=tmp_path, expect=2).stderr


def on_a_terminal(*command, cwd):
    reader, terminal = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(command, cwd=cwd, env=env, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        screen = b""
        with suppress(OSError):
            while chunk := os.read(reader, 65536):
                screen += chunk
    text = re.sub(r"\x1b\[[0-9;?]*\w", "", screen.decode())
    assert process.returncode == 0, text
    return text


def test_a_run_shows_a_live_bar_and_a_closing_table(tmp_path):
    text = on_a_terminal(DSGD, "run", "--local", "optimizer.lr=0.3", cwd=tmp_path)
    assert re.search(r"step +\d+/500 .*━.* loss [\d.]+ .* \d:\d\d:\d\d", text)
    assert re.search(r"accuracy +9\d\.\d\d% +9\d\.\d\d%", text)


@pytest.mark.manual
def test_the_bare_script_sweeps_and_ends_with_each_topology_at_its_best(tmp_path):
    text = on_a_terminal(sys.executable, ROOT / "orchestrator/main.py", cwd=tmp_path)
    assert re.search(r"\d+/24 trials .*━", text)
    assert re.search(r"topology +lr +t_gamma +val/loss +val acc +stability +sent", text)
    for name in ("ring", "grid", "exponential", "complete"):
        assert re.search(rf"\n {name} +[\d.]+ +\S+ +[\d.]+ ± [\d.]+ +9\d\.\d\d% +\S+ +\S+ MB", text)
    assert re.search(r"next +\S*dsgd ui\s*$", text)


def test_a_sweeps_dry_run_lists_its_trials_and_writes_nothing(tmp_path):
    words = ["quickstart", "topology=ring", "concurrent_trials=1", "--dry-run", "--json"]
    plan = json.loads(dsgd("sweep", *words, cwd=tmp_path).stdout)
    assert len(plan["trials"]) == 6
    assert plan["layout"].startswith("6 trials of 3 seeds, 1 at a time")
    assert plan["seconds"] > 0
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.services
def test_an_interrupted_sweep_keeps_its_trials_and_leaves_no_process(stop, tmp_path):
    (tmp_path / "s.yaml").write_text("space: {steps: {grid: [5, 1e9]}}\nconcurrent_trials: 1")
    command = [DSGD, "sweep", "s.yaml", "name=cut", "cluster.dashboard=false", "eval.every=100"]
    options = {"cwd": tmp_path, "start_new_session": True, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **options) as process:
        while not list(tmp_path.glob("results/cut/trial-001*/seed-0/metrics.csv")):
            assert process.poll() is None
            time.sleep(0.2)
        family = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, stop)
        assert b"interrupted when 2 of 2 trials had begun" in process.stdout.read()
    assert process.returncode == 130
    assert psutil.wait_procs(family, timeout=20)[1] == []
    summary = json.loads((tmp_path / "results/cut/summary.json").read_text())
    assert summary["status"] == "interrupted"
    assert [trial["status"] for trial in summary["trials"]] == ["finished", "interrupted"]
    assert (tmp_path / "results/cut/best.yaml").exists()
    assert "interrupted at step" in (tmp_path / "results/cut/report.html").read_text("utf-8")
    client = MlflowClient(f"sqlite:///{tmp_path}/results/mlflow.db")
    for run_id in (summary["mlflow_run_id"], summary["trials"][1]["mlflow_run_ids"][0]):
        assert client.get_run(run_id).info.status == "KILLED"


@pytest.mark.manual
def test_the_readmes_python_runs(tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    accuracy, folder = done.stdout.split()
    assert float(accuracy) > 0.94
    assert Path(folder, "model.safetensors").exists()


def test_the_example_learns_its_own_data(tmp_path):
    done = dsgd(
        "run", "examples/own_model.yaml", "--local", "--json", "--results", tmp_path, cwd=ROOT
    )
    assert parsed(done)["metrics"]["val/recall"] > 0.9


def test_a_dry_run_estimates_and_writes_nothing(tmp_path):
    plan = parsed(dsgd("run", "--dry-run", "--json", "cluster.actors=4", cwd=tmp_path))
    assert (plan["actors"], plan["config"]["eval"]["every"]) == (4, 50)
    assert plan["seconds"] > 0
    assert plan["memory_bytes"] > 16 * 9610 * 4
    assert "this process" in dsgd("run", "--dry-run", "--local", cwd=tmp_path).stdout
    assert list(tmp_path.iterdir()) == []


def test_two_first_runs_may_start_together_on_one_results_folder(tmp_path):
    command = [DSGD, "run", "--local", "--json", "steps=2"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    runs = [subprocess.Popen(command, cwd=tmp_path, **pipes) for _ in range(2)]
    reports = [json.loads(run.communicate(timeout=120)[0]) for run in runs]
    assert len({report["folder"] for report in reports}) == 2
    assert all(report["mlflow_run_id"] for report in reports)
