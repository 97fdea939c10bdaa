"""What can be placed now, later or never, and how trials divide it."""

from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actors.capacity import Capacity, from_cluster_file
from actors.layout import Layout, Node, divide
from dsgd import Experiment, InputError
from orchestrator.sweeps.division import Division

HEAD, GPU_HOST = Node(0), Node(8, 2)
CLOUD = {
    "max_workers": 3,
    "head_node_type": "head",
    "available_node_types": {
        "head": {"resources": {"CPU": 0}, "max_workers": 0},
        "gpu": {"resources": {"CPU": 8, "GPU": 2}, "min_workers": 1, "max_workers": 5},
    },
}


def required(capacity, device="auto", **cluster):
    experiment = Experiment(device=device, cluster=cluster)
    return capacity.required(experiment, partial(divide, experiment))


def test_a_cluster_file_says_what_the_cluster_starts_with_and_can_grow_to():
    found = from_cluster_file(CLOUD, [HEAD])
    assert (found.promised, found.full, found.unbounded) == (2, [HEAD, *[GPU_HOST] * 3], False)


def test_own_hosts_are_unknown_until_they_have_joined():
    kinds = {"host": {"resources": {}, "min_workers": 2, "max_workers": 2}}
    hosts = {"max_workers": 2, "head_node_type": "host", "available_node_types": kinds}
    assert from_cluster_file(hosts, [Node(4)]) == Capacity([Node(4)], unbounded=True, promised=3)
    assert not from_cluster_file(hosts, [Node(4)] * 3).unbounded


def test_gpus_are_used_if_the_cluster_has_them_or_can_get_them():
    assert required(Capacity([HEAD, GPU_HOST])) == Layout(2, 4, 1)
    assert required(Capacity([HEAD, GPU_HOST]), "cpu") == Layout(1, 8)
    assert required(from_cluster_file(CLOUD, [HEAD])) == Layout(1, 0, 1)
    assert required(Capacity([Node(4)], unbounded=True), "cuda") == Layout(1, 0, 1)


def test_actors_share_a_gpu_only_if_the_cluster_cannot_grow():
    assert required(from_cluster_file(CLOUD, [HEAD, GPU_HOST]), actors=4).gpus == 1
    assert required(Capacity([HEAD, GPU_HOST]), actors=4).gpus == 0.5


@pytest.mark.parametrize(
    ("capacity", "asked", "message"),
    [
        (Capacity([Node(4)]), {"device": "cuda"}, "has no GPU. It has 1 node with 4 cores"),
        (Capacity([Node(4)]), {"gpus_per_actor": 0.5}, "gpus_per_actor: a GPU was asked for"),
        (
            Capacity([Node(4), Node(4)]),
            {"cpus_per_actor": 6},
            "never be room for 1 actor on 6 cores. The cluster has 2 nodes with 4 cores",
        ),
        (
            from_cluster_file(CLOUD, [HEAD]),
            {"actors": 7, "gpus_per_actor": 1},
            "7 actors, each on 1 GPU. .* can grow to 3 nodes with 8 cores and 2 GPUs.* hold 6",
        ),
    ],
)
def test_what_can_never_be_placed_is_refused_with_the_numbers(capacity, asked, message):
    with pytest.raises(InputError, match=message):
        required(capacity, **asked)


@pytest.mark.parametrize(
    ("nodes", "trials", "wanted", "cluster", "expected"),
    [
        ([Node(8)], 100, "auto", {}, (8, Layout(1, 1))),
        ([Node(8)], 2, "auto", {}, (2, Layout(1, 4))),
        ([Node(8)], 100, "auto", {"actors": 3}, (2, Layout(3, 1))),
        ([Node(8)], 100, "auto", {"cpus_per_actor": 4}, (2, Layout(1, 4))),
        ([Node(8, memory_bytes=5e9)], 100, "auto", {}, (2, Layout(1, 4))),
        ([HEAD, GPU_HOST, GPU_HOST], 100, "auto", {}, (4, Layout(1, 4, 1))),
        ([HEAD, GPU_HOST, GPU_HOST], 2, "auto", {}, (2, Layout(2, 4, 1))),
        ([HEAD, GPU_HOST], 100, 8, {}, (8, Layout(1, 1, 0.25))),
        ([HEAD, GPU_HOST], 100, "auto", {"gpus_per_actor": 0.5}, (4, Layout(1, 2, 0.5))),
        ([Node(2, 1)], 100, "auto", {"gpus_per_actor": 0.25}, (4, Layout(1, 0.5, 0.25))),
        ([Node(64, 8)], 8, "auto", {"gpus_per_actor": 0.25}, (8, Layout(1, 2, 0.25))),
    ],
)
def test_trials_divide_the_cluster(nodes, trials, wanted, cluster, expected):
    division = Division(Capacity(nodes), wanted, trials, state_bytes=2 * 10**9)
    experiment = Experiment(cluster=cluster)
    assert (division.at_once(experiment), division.layout(experiment)) == expected


def test_a_sweep_asks_an_autoscaler_for_all_it_may_launch():
    division = Division(from_cluster_file(CLOUD, [HEAD]), "auto", 100, 0)
    assert (division.at_once(Experiment()), division.layout(Experiment())) == (6, Layout(1, 0, 1))


@given(
    st.lists(st.builds(Node, st.integers(1, 9), st.integers(0, 3)), min_size=1, max_size=4),
    st.integers(1, 40),
    st.sampled_from(["auto", 1, 3, 16]),
    st.sampled_from(["auto", 1, 5]),
)
def test_the_trials_that_run_at_once_fit_together(nodes, trials, actors, wanted):
    division = Division(Capacity(nodes), wanted, trials, 0)
    experiment = Experiment(cluster={"actors": actors})
    layout = division.layout(experiment)
    assert layout.room(nodes) >= layout.actors * division.at_once(experiment)
