import pytest
import ray
from ray.cluster_utils import Cluster

FAKE_GPU = "99"
"""An id that no machine has, so that it is fake also beside real GPUs."""


@pytest.fixture(scope="package")
def two_nodes():
    """Two Ray nodes, each with a core, an object store and a fake GPU."""
    cluster = Cluster()
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("CUDA_VISIBLE_DEVICES", FAKE_GPU)
            for _ in range(2):
                cluster.add_node(num_cpus=1, num_gpus=1, include_dashboard=False)
        cluster.wait_for_nodes()
        ray.init(cluster.address, log_to_driver=False)
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()
