import pytest
from hypothesis import given
from hypothesis import strategies as st

from actors.layout import Layout, Node, plan_layout
from tests.reference import problem_of


def planned(nodes, gpus=False, **settings):
    actors = settings.pop("actors", "auto")
    return plan_layout(problem_of({"workers": 32, "cluster.actors": actors}, settings), nodes, gpus)


@pytest.mark.parametrize(
    ("nodes", "actors", "expected"),
    [
        ([Node(2)], "auto", Layout(1, 2)),
        ([Node(0), Node(64), Node(64)], "auto", Layout(1, 64)),
        ([Node(8), Node(4)], 3, Layout(3, 4)),
        ([Node(2)], 5, Layout(5, 0.3333)),
        ([Node(0.5)], 1, None),
    ],
)
def test_cores_are_divided_among_the_actors(nodes, actors, expected):
    assert planned(nodes, actors=actors) == expected


def test_only_a_heavy_model_is_spread_over_nodes():
    nodes = [Node(8)] * 4
    assert planned(nodes, model="lenet").actors == 1
    assert planned(nodes, model="resnet18", batch_size=256) == Layout(4, 8)


@pytest.mark.parametrize(
    ("nodes", "actors", "expected"),
    [
        ([Node(4), Node(16, 2)], "auto", Layout(2, 4, 1)),
        ([Node(16, 8)] * 8, "auto", Layout(32, 2, 1)),
        ([Node(2, 2)], 5, Layout(5, 0.3333, 0.3333)),
    ],
)
def test_gpus_are_divided_among_the_actors(nodes, actors, expected):
    assert planned(nodes, gpus=True, actors=actors) == expected


@given(
    st.lists(st.builds(Node, st.integers(1, 9), st.integers(1, 3)), min_size=1, max_size=4),
    st.integers(1, 32),
    st.booleans(),
)
def test_every_layout_fits_its_nodes(nodes, actors, gpus):
    layout = planned(nodes, gpus, actors=actors)

    def room(node):
        on_cores = int(node.cpus / layout.cpus + 1e-9)
        return min(on_cores, node.gpus * int(1 / layout.gpus + 1e-9)) if gpus else on_cores

    assert sum(map(room, nodes)) >= layout.actors == actors
