"""`ray up`, `ray submit` and `ray down` for real, from a laptop to two hosts that share no disk.

The tests use one cluster, and run in order: the last one takes it down.
"""

import json
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass

import numpy as np
import pytest
from mlflow import MlflowClient

from dsgd import train
from tests.deploy.machines import HOME, ROOT, USER, Machine, Network, require, wait_until

pytestmark = pytest.mark.cluster

CORES = 2
WIDTH, FEATURES, CLASSES, STEPS = 2048, 20, 2, 40
CLONE = ["actors", "deploy", "dsgd", "orchestrator", "tune_spaces"]
CLONE += ["README.md", "cluster.yaml", "pyproject.toml", "requirements.txt"]

MODEL = f"""
import socket
from pathlib import Path

from torch import nn

import dsgd

Path("/tmp/imported-" + socket.gethostname()).write_text(dsgd.EDIT)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.out = nn.Linear({FEATURES}, {WIDTH}), nn.Linear({WIDTH}, {CLASSES})

    def forward(self, x):
        return self.out(self.hidden(x).relu())
"""
SPACE = f"""
base:
  workers: 4
  steps: {STEPS}
  model: net.py:Net
  data: points.npz
  eval: {{every: 20}}
  cluster: {{actors: 2, cpus_per_actor: {CORES}}}
space:
  optimizer.lr: {{grid: [0.01, 0.02]}}
seeds: [0]
"""


@dataclass
class Cluster:
    laptop: Machine
    head: Machine
    worker: Machine

    @property
    def clone(self):
        return self.laptop.home / "clone"

    def run(self, command, **options):
        return self.laptop.run(f"cd clone; {command}", **options)


def prepare_host(host, public_key):
    """An sshd, and an environment that already has dsgd's libraries, so pip downloads nothing."""
    (host.home / ".ssh").mkdir()
    (host.home / ".ssh/authorized_keys").write_text(public_key)
    (host.home / "dsgd").mkdir()  # must not be taken for the package
    (host.home / ".bash_profile").touch()
    (host.home / ".bashrc").write_text(
        "export PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0\n"  # pip reads the second backwards
        f"export RAY_OVERRIDE_RESOURCES='{json.dumps({'CPU': CORES, 'GPU': 0})}'\n"
    )
    venv = host.home / "dsgd-cluster/venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    # Python skips the .pth files of a folder added this way, and so our own editable install.
    (next(venv.glob("lib/*/site-packages")) / "libraries.pth").write_text(
        sysconfig.get_path("purelib")
    )
    (venv / "bin/ray").write_text(
        f"#!{HOME}/dsgd-cluster/venv/bin/python\nfrom ray.scripts.scripts import main\nmain()\n"
    )
    (venv / "bin/ray").chmod(0o755)
    host.run(
        "mkdir /run/sshd; ssh-keygen -q -t ed25519 -N '' -f /run/host_key; /usr/sbin/sshd "
        "-f /dev/null -h /run/host_key -o PasswordAuthentication=no -o StrictModes=no"
    )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    require("sshd", "ssh", "ssh-keygen", "rsync")
    with Network(tmp_path_factory.mktemp("hosts"), ["laptop", "head", "worker"]) as network:
        cluster = Cluster(*network.machines)
        cluster.clone.mkdir()
        subprocess.run(["cp", "-a", *CLONE, cluster.clone], cwd=ROOT, check=True)
        cluster.laptop.run("ssh-keygen -q -t ed25519 -N '' -f key")
        for host in (cluster.head, cluster.worker):
            prepare_host(host, (cluster.laptop.home / "key.pub").read_text())

        file = cluster.clone / "cluster.yaml"
        file.write_text(
            file.read_text()
            .replace("CHANGE_ME_HEAD_ADDRESS", cluster.head.address)
            .replace("CHANGE_ME_WORKER_ADDRESS", cluster.worker.address)
            .replace("CHANGE_ME_USER", USER)
            .replace("CHANGE_ME_KEY_FILE", "~/key")
        )
        cluster.run("ray up --yes cluster.yaml")
        yield cluster


@pytest.fixture
def joined(cluster):
    wait_until(lambda: "raylet" in cluster.worker.processes(), 120, "the worker to join")


def summaries(folder):
    return [json.loads(path.read_text()) for path in folder.glob("trial-*/seed-*/summary.json")]


def test_the_readme_command_uses_both_hosts_right_after_ray_up(cluster):
    cluster.run("ray submit cluster.yaml orchestrator/main.py")
    (table,) = cluster.head.home.glob("results/*/trials.csv")
    runs = summaries(table.parent)
    assert {run["status"] for run in runs} <= {"finished", "diverged"}
    hosts = {host for run in runs for host in run["hosts"]}
    assert hosts == {cluster.head.address, cluster.worker.address}


def test_a_sweep_of_the_users_files_gossips_across_hosts_and_comes_back(cluster, joined):
    points = np.random.default_rng(0).normal(size=(600, FEATURES)).astype("float32")
    labels = (points[:, 0] > 0).astype("int64")
    mine = cluster.clone / "mine"
    mine.mkdir()
    split = {"x_train": points[:400], "y_train": labels[:400]}
    np.savez(mine / "points.npz", **split, x_test=points[400:], y_test=labels[400:])
    (mine / "net.py").write_text(MODEL)
    (mine / "space.yaml").write_text(SPACE)
    cluster.run("ray rsync-up cluster.yaml mine/ ./")
    cluster.run("echo 'EDIT = \"edited\"' >>dsgd/__init__.py; ray rsync-up cluster.yaml")

    before = cluster.worker.bytes_sent()
    cluster.run("ray submit cluster.yaml orchestrator/main.py -- sweep space.yaml name=mine")
    # In a ring of four, both of the other host's workers have a neighbour on the head.
    row_bytes = 4 * (WIDTH * (FEATURES + 1) + CLASSES * (WIDTH + 1))
    assert cluster.worker.bytes_sent() - before > 2 * STEPS * 2 * row_bytes

    for host in (cluster.head, cluster.worker):  # ran the model, on the laptop's edit of dsgd
        assert (host.tmp / f"imported-{host.name}").read_text() == "edited"
    assert not any((cluster.worker.home / n).exists() for n in ("net.py", "points.npz", "results"))

    cluster.run("mkdir -p results && ray rsync-down cluster.yaml results/ results/cluster/")
    results = cluster.clone / "results/cluster"
    runs = summaries(results / "mine")
    assert len(runs) == 2
    client = MlflowClient(f"sqlite:///{results}/mlflow.db")
    parent = json.loads((results / "mine/summary.json").read_text())["mlflow_run_id"]
    for run in runs:
        assert sorted(run["hosts"]) == [cluster.head.address, cluster.worker.address]
        assert run["metrics"]["val/accuracy"] > 0.8
        assert client.get_run(run["mlflow_run_id"]).data.tags["mlflow.parentRunId"] == parent
        curve = client.get_metric_history(run["mlflow_run_id"], "val/loss")
        assert sorted(point.step for point in curve) == [0, 20, STEPS]


def test_the_ddp_baseline_spans_both_hosts_and_equals_allreduce(cluster, joined):
    settings = {"workers": 4, "steps": 20, "precision": "float64"}
    words = " ".join(f"{key}={value}" for key, value in settings.items())
    words += f" cluster.actors=2 cluster.cpus_per_actor={CORES}"
    cluster.run(f"ray submit cluster.yaml orchestrator/main.py -- baseline name=ddp {words}")
    summary = json.loads((cluster.head.home / "results/ddp/summary.json").read_text())
    assert sorted(summary["hosts"]) == [cluster.head.address, cluster.worker.address]
    expected = train(settings | {"algorithm": "allreduce"}).metrics["val/loss"]
    assert summary["metrics"]["val/loss"] == pytest.approx(expected, abs=1e-10)


def test_mlflow_and_tensorboard_reach_the_laptop_through_ssh(cluster):
    cluster.run("ray submit cluster.yaml orchestrator/main.py -- run --local steps=1 name=shown")
    serve = "ray exec cluster.yaml -p 5000 -p 6006 'dsgd ui --port 5000 --no-browser'"
    cluster.laptop.start(f"cd clone; {serve}", log="ui.log")

    def page(address):
        fetch = f"import requests; print(requests.get('http://127.0.0.1:{address}').text)"
        return cluster.laptop.run(f'python -c "{fetch}"', check=False).stdout

    experiment = "5000/api/2.0/mlflow/experiments/get-by-name?experiment_name=dsgd"
    wait_until(lambda: "experiment_id" in page(experiment), 90, "MLflow")
    wait_until(lambda: f"{HOME}/results" in page("6006/data/logdir"), 60, "TensorBoard")
    ours = {a for a in cluster.head.listeners() if a.endswith((":5000", ":6006"))}
    assert ours == {"127.0.0.1:5000", "127.0.0.1:6006"}


def test_a_job_ships_the_edited_tree_through_the_forwarded_dashboard(cluster, joined):
    edited = cluster.laptop.home / "edited"
    shutil.copytree(cluster.clone, edited, ignore=shutil.ignore_patterns("results", "mine"))
    with (edited / "dsgd/__init__.py").open("a") as file:
        file.write("\nopen('/tmp/edited', 'w').close()\n")
    cluster.laptop.start("cd clone; ray dashboard cluster.yaml", log="dashboard.log")
    wait_until(lambda: "127.0.0.1:8265" in cluster.laptop.listeners(), 60, "the forwarded port")

    cluster.laptop.run(
        "cd edited; ray job submit --address http://127.0.0.1:8265 --working-dir . -- "
        "python -m orchestrator.main run name=job steps=20 "
        f"cluster.actors=2 cluster.cpus_per_actor={CORES} --results '~/results'"
    )
    assert (cluster.worker.tmp / "edited").exists()
    summary = json.loads((cluster.head.home / "results/job/summary.json").read_text())
    assert summary["status"] == "finished"


def test_the_dashboard_is_on_loopback_and_ray_wants_the_token(cluster, joined):
    assert {a for a in cluster.head.listeners() if a.endswith(":8265")} == {"127.0.0.1:8265"}
    status = f"ray status --address {cluster.head.address}:6379"
    assert "Active" in cluster.run(status).stdout
    refused = cluster.run(f"RAY_AUTH_TOKEN=another {status}", check=False)
    assert refused.returncode and "authentication" in refused.stdout.lower()


def test_setting_up_again_changes_nothing(cluster, joined):
    files = [cluster.head.home / name for name in (".bashrc", "dsgd-cluster/versions.txt")]
    before = [file.read_text() for file in files]
    cluster.head.run("bash --login -ic 'source .bashrc; bash dsgd-cluster/node/install.sh head'")
    assert [file.read_text() for file in files] == before
    assert (cluster.worker.home / "dsgd-cluster/versions.txt").read_text() == before[1]


def test_ray_down_stops_ray_on_both_hosts(cluster, joined):
    cluster.run("ray down --yes cluster.yaml")
    assert not {"raylet", "gcs_server"} & set(cluster.head.processes())
    wait_until(lambda: "raylet" not in cluster.worker.processes(), 120, "the worker to stop")
