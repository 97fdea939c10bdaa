import pytest
from hypothesis import given
from hypothesis import strategies as st

from actors.capacity import Capacity
from actors.layout import Layout, Node, divide
from actors.placement import planned
from actors.spreading import Spreading
from dsgd import Experiment, InputError
from dsgd.footprint import Footprint, Part
from orchestrator.sweeps.division import Division, Needs
from tests.reference import problem_of

GB = 10**9
NEED = Footprint(32, (Part("the weights", "use fewer workers", each_worker=GB),))


def node(cpus, gb, gpus=0, **more):
    """As Ray reports it, with 30% of the memory set aside."""
    return Node(cpus, gpus, 0.7 * gb * GB, 0.3 * gb * GB, **more)


def spread(cluster, gpus=False, runs=1, **settings):
    experiment = Experiment(workers=32, cluster=settings)
    layout = divide(experiment, cluster.present, gpus, runs)
    return Spreading(NEED, experiment.cluster, runs).required(layout, cluster)


def test_a_run_may_take_more_than_rays_share_of_a_node():
    assert spread(Capacity([node(8, 33)])) == Layout(1, 8)


def test_a_run_that_fits_only_on_several_nodes_is_spread():
    assert spread(Capacity([node(8, 10)] * 6)) == Layout(4, 8)


def test_actors_are_kept_off_a_node_that_is_too_small():
    small, large = node(64, 8), node(4, 64)
    layout = spread(Capacity([small, large]))
    assert (layout.room([small]), layout.room([large]), layout.actors) == (0, 1, 1)
    assert layout.bundles[0]["memory"] > small.memory_bytes


def test_an_autoscaler_is_asked_for_the_nodes_that_are_needed():
    assert spread(Capacity([node(8, 10)], unbounded=True)) == Layout(4, 8)
    assert spread(Capacity([node(8, 10)], full=[Node(8)] * 4)) == Layout(4, 8)


def test_trials_that_would_overfill_a_node_take_turns():
    assert spread(Capacity(nodes := [node(8, 70)]), runs=8).room(nodes) == 2


@pytest.mark.parametrize(
    ("nodes", "settings", "message"),
    [
        ([node(8, 10)] * 3, {}, "has 30.0 GB on 3 nodes. Add nodes"),
        ([node(8, 10)] * 6, {"actors": 2}, "With cluster.actors=2, each takes 16.3 GB"),
        ([node(8, 99, 2, gpu_bytes=15 * GB)], {"gpus": True}, "15.0 GB on a GPU"),
    ],
)
def test_what_fits_nowhere_is_refused(nodes, settings, message):
    with pytest.raises(InputError, match=message):
        spread(Capacity(nodes), **settings)


def test_weights_on_gpus_do_not_count_against_the_node():
    assert spread(Capacity([node(8, 4, 2, gpu_bytes=17 * GB)]), gpus=True) == Layout(2, 4, 1)


@given(st.lists(st.builds(node, st.integers(1, 9), st.integers(1, 40)), min_size=1, max_size=5))
def test_ray_cannot_overfill_any_node(nodes):
    experiment = Experiment(workers=32)
    found = Spreading(NEED, experiment.cluster).over(divide(experiment, nodes, False), nodes)
    assert found or all(own.ram_bytes < NEED.total_bytes() for own in nodes)
    for own in nodes if found else ():
        actors = min(found.room([own]), found.actors)
        assert actors * NEED.actor_bytes(found.actors, False) <= own.ram_bytes
        assert found.room(nodes) >= found.actors


def test_runs_and_sweeps_are_both_placed_by_their_memory():
    problem = problem_of({"workers": 256, "model": "mlp", "model.args.hidden": [1024, 1024]})
    (needs := Needs()).add(problem)

    def trial(problem, cluster):
        return Division(cluster, "auto", 1, 0, needs).layout(problem.experiment)

    for place in (planned, trial):
        assert place(problem, Capacity([node(1, 3)] * 2)).actors == 2
        with pytest.raises(InputError, match="memory: the run needs about"):
            place(problem, Capacity([node(1, 3)]))
