"""Ray's own autoscaler, launching nodes as processes of one machine that is made of namespaces."""

import json

import pytest
from ray.autoscaler._private.monitor import BASE_READONLY_CONFIG

from tests.deploy.machines import ROOT, Network

pytestmark = pytest.mark.cluster

CLUSTER = BASE_READONLY_CONFIG | {
    "cluster_name": "growing",
    "provider": {
        "type": "external",
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
    },
    "max_workers": 2,
    "idle_timeout_minutes": 10,
    "head_node_type": "head",
    "available_node_types": {
        "head": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "worker": {"resources": {"CPU": 1}, "node_config": {}, "min_workers": 0, "max_workers": 2},
    },
}


def test_a_sweep_grows_a_cluster_from_no_cores_and_refuses_more_than_it_can_reach(tmp_path):
    with Network(tmp_path, ["head"], visible=[ROOT]) as network:
        (head,) = network.machines
        (head.home / "cluster.yaml").write_text(json.dumps(CLUSTER))
        (head.home / "space.yaml").write_text("seeds: [0, 1]\nbase: {steps: 20}")
        quiet = "export RAY_USAGE_STATS_ENABLED=0 RAY_AUTH_MODE=disabled"
        head.run(
            f"{quiet} RAY_FAKE_CLUSTER=1 AUTOSCALER_UPDATE_INTERVAL_S=3; ray start --head "
            "--num-cpus=0 --include-dashboard=false --autoscaling-config=cluster.yaml >log 2>&1"
        )
        sweep = f"{quiet}; dsgd sweep space.yaml cluster.cpus_per_actor=1 cluster.wait_seconds=60"

        refused = head.run(f"{sweep} cluster.actors=3", check=False)
        assert refused.returncode == 2, refused.stdout
        assert "never be room for 3 actors, each on 1 core" in refused.stdout
        assert "can grow to 2 nodes with 1 core" in refused.stdout

        grown = head.run(f"{sweep} cluster.actors=2 name=grown")
        assert "Waiting up to 60 s for room for 2 actors, each on 1 core" in grown.stdout
        summary = json.loads((head.home / "results/grown/summary.json").read_text())
        assert summary["best"]["status"] == "finished"
