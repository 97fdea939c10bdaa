"""Joining a cluster that is someone else's: a head with no cores, and nodes without dsgd."""

import json
import subprocess

import pytest
from ray.cluster_utils import Cluster

from tests.orchestrator.conftest import DSGD, ROOT, dsgd

pytestmark = pytest.mark.services

ABSENT = "mlflow optuna omegaconf typer tensorboard matplotlib sklearn joblib torchvision"
BARE_NODE = f"""
import sys
sys.path[:] = [path for path in sys.path if path != {str(ROOT)!r}]
sys.meta_path[:] = [f for f in sys.meta_path if "editable" not in getattr(f, "__module__", "")]
sys.modules.update(dict.fromkeys({ABSENT.split()}))
"""
WHERE = """
def from_package(outputs, targets):
    import dsgd
    return "py_modules" in dsgd.__file__
"""


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """Yields it with its head alone, and a function that adds a node."""
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(BARE_NODE)
    monkeypatch.chdir(site)
    cluster = Cluster()

    def add_node(cpus):
        with monkeypatch.context() as patch:
            patch.setenv("PYTHONPATH", str(site))
            cluster.add_node(num_cpus=cpus, include_dashboard=False)

    try:
        add_node(0)
        yield cluster, add_node
    finally:
        cluster.shutdown()


def test_a_sweep_waits_for_its_nodes_and_brings_its_own_code(cluster, tmp_path):
    cluster, add_node = cluster
    (tmp_path / "where.py").write_text(WHERE)
    (tmp_path / "space.yaml").write_text("space: {cluster.actors: {grid: [1, 2]}}")
    joining = [f"cluster.address={cluster.address}", "cluster.nodes=3", "steps=20"]
    command = [
        DSGD,
        "sweep",
        "space.yaml",
        *joining,
        "metrics.sent=where.py:from_package",
        "--json",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        assert "Waiting for nodes: 1 of 3 nodes have joined.\n" in process.stderr
        add_node(1)
        add_node(1)
        printed, errors = process.communicate(timeout=200)
    assert process.returncode == 0, errors
    one, two = json.loads(printed)["trials"]
    assert (one["status"], two["status"]) == ("finished", "finished"), errors
    assert one["metrics"]["val/sent"] == two["metrics"]["val/sent"] == 1
    assert one["scores"] == pytest.approx(two["scores"], rel=1e-5)

    late = dsgd(
        "run", *joining, "cluster.nodes=4", "cluster.wait_seconds=1", cwd=tmp_path, expect=1
    )
    assert "after 1 s, 3 of 4 nodes have joined" in late.stderr
