import networkx as nx
import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st

from dsgd import Experiment, InputError, lookup
from dsgd.topology import build_topology
from tests.graphs import topology

PATH = np.array([[2, 1, 0], [1, 1, 1], [0, 1, 2]]) / 3
TRIANGLE = nx.DiGraph([(0, 1), (1, 2), (2, 0), (0, 2)])
PUSH = [[1 / 3, 0, 1 / 2], [1 / 3, 1 / 2, 0], [1 / 3, 1 / 2, 1 / 2]]
PAW = nx.Graph([(0, 1), (1, 2), (2, 0), (2, 3), (3, 4)])


@pytest.mark.parametrize("is_direct", [True, False])
@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (nx.Graph([(2, 1), (0, 1), (1, 1)]), PATH),
        (nx.Graph([("10", "9"), ("9", "8")]), PATH),
        (nx.Graph([("z", (1, 2)), ((1, 2), 0.5)]), PATH),
        (nx.MultiGraph([(0, 1), (0, 1), (1, 2)]), PATH),
        (TRIANGLE, PUSH),
        (nx.to_numpy_array(TRIANGLE), PUSH),
        (np.array(PUSH), PUSH),
        (PATH.tolist(), PATH),
        (PATH > 0, PATH),
        (scipy.sparse.csc_matrix(PATH), PATH),
        (torch.tensor(PATH, dtype=torch.float32, requires_grad=True), PATH),
    ],
)
def test_any_graph_or_matrix_gives_its_weights(value, expected, is_direct):
    graph = topology(value if is_direct else lambda: value, 3)
    np.testing.assert_allclose(graph.dense(), expected, atol=1e-7)
    np.testing.assert_allclose(graph.dense().sum(0), 1, rtol=1e-14)
    assert graph.is_balanced == (expected is PATH)


@pytest.mark.parametrize("is_direct", [True, False])
def test_a_list_is_a_period_whose_rounds_may_leave_workers_out(is_direct):
    graphs = [nx.Graph([("a", "b")]), nx.Graph([("c", "b")])]
    expected = np.array([[[1, 1, 0], [1, 1, 0], [0, 0, 2]], [[2, 0, 0], [0, 1, 1], [0, 1, 1]]]) / 2
    for value in (graphs, expected, tuple(expected), expected.tolist()):
        graph = topology(value if is_direct else lambda value=value: value, 3)
        assert np.array_equal([graph.dense(0), graph.dense(1)], expected)


@given(st.integers(1, 12), st.booleans(), st.integers(0, 999))
def test_a_graph_given_in_python_is_rebuilt_from_its_recorded_settings(workers, directed, seed):
    graph = nx.gnp_random_graph(workers, 0.3, seed, directed)
    if directed:
        nx.add_cycle(graph, range(workers))
    experiment = Experiment(topology=graph, workers=workers)
    again = Experiment.from_dict(lookup.plain(experiment.to_dict()))
    assert again == experiment
    assert np.array_equal(build_topology(again).dense(), topology(lambda: graph).dense())


def test_graphs_are_told_apart_by_short_names():
    graphs = nx.path_graph(200), nx.path_graph(200), nx.cycle_graph(200)
    first, second, other = (lookup.describe(Experiment(topology=g).topology.name) for g in graphs)
    assert first == second != other
    assert len(first) < 20


def test_networkx_functions_take_arguments():
    assert set(topology("networkx:petersen_graph", 10).degrees()) == {3}
    assert np.allclose(topology("networkx:cycle_graph", n=7).dense(), topology("ring", 7).dense())


@pytest.mark.parametrize(
    "function", ["networkx:gnp_random_graph", lambda n, p: nx.gnp_random_graph(n, p)]
)
def test_a_random_function_repeats_with_the_seed(function):
    first, again, other = (topology(function, run_seed=s, n=9, p=0.6).dense() for s in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_the_rules_for_weights():
    metropolis = topology(PAW).dense()
    assert (metropolis[0, 1], metropolis[2, 3], metropolis[4, 4]) == pytest.approx(
        [1 / 3, 1 / 4, 2 / 3]
    )
    laplacian = nx.laplacian_matrix(PAW).toarray()
    assert np.allclose(topology(PAW, weights="uniform").dense(), np.eye(5) - laplacian / 4)
    assert np.allclose(topology(PAW, weights="lazy").dense(), (np.eye(5) + metropolis) / 2)
    assert np.allclose(topology("complete", 2, "lazy").dense(), [[0.75, 0.25], [0.25, 0.75]])
    assert np.allclose(topology("ring", 2, "metropolis").dense(), 1 / 2)
    assert np.allclose(3 * topology(TRIANGLE, weights="uniform").dense()[:, 1], [0, 2, 1])
    assert topology("complete", 9, "uniform").is_average
    assert np.allclose(topology("base_k", 4, "lazy").dense(1)[0], [0.75, 0, 0.25, 0])


def test_edge_weights_are_used_on_request_and_never_dropped_silently(caplog):
    graph = nx.Graph([(0, 1, {"weight": 0.1}), (1, 2, {"weight": 0.25})])
    expected = [[0.9, 0.1, 0], [0.1, 0.65, 0.25], [0, 0.25, 0.75]]
    assert np.allclose(topology(graph, weights="given").dense(), expected)
    assert not caplog.text
    assert np.allclose(topology(graph).dense(), PATH)
    assert "topology.weights=given" in caplog.text


@given(
    st.sampled_from(["grid", "star", "erdos_renyi", "exponential", "hierarchical"]),
    st.integers(3, 40),
    st.sampled_from(["{:.3f}", "{:.5f}", "{:.3g}", "{:g}"]),
)
def test_rounded_weights_are_repaired_within_their_rounding(name, workers, form):
    exact = topology(name, workers)
    rounded = np.vectorize(lambda value: float(form.format(value)))(exact.dense())
    graph = topology(rounded)
    matrix = graph.dense()
    assert abs(np.array([matrix.sum(0), matrix.sum(1)]) - 1).max() < 1e-13
    assert abs(matrix - rounded).max() <= 1e-3
    assert np.array_equal(matrix > 0, rounded > 0)
    assert graph.is_symmetric == exact.is_symmetric


def test_a_large_rounded_matrix_stays_balanced():
    rounded = topology("erdos_renyi", 4096).sparse().copy()
    rounded.data = rounded.data.round(3)
    graph = topology(lambda: rounded)
    assert graph.is_balanced
    assert abs(graph.sparse() - rounded).max() <= 1e-3


def test_a_repair_is_reported_and_keeps_a_push_matrix_unbalanced(caplog):
    assert np.allclose(topology(np.round(PUSH, 3)).dense(), PUSH, atol=1e-15)
    assert "changed by at most 0.00033" in caplog.text


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("edges:0-1,2-3", "it has 2 parts, and workers 0 and 2"),
        ([[0, 0, 0.5, 0.5]] * 2 + [[0.5, 0.5, 0, 0]] * 2, "is periodic"),
    ],
)
def test_a_graph_that_cannot_agree_is_warned_about(value, message, caplog):
    assert topology(value).is_balanced
    assert message in caplog.text


@pytest.mark.parametrize(
    ("value", "weights", "message"),
    [
        (nx.petersen_graph(), "auto", "has 10 nodes, and workers is 3. Set workers=10"),
        (nx.Graph(), "auto", "has 0 nodes"),
        (nx.empty_graph(4097), "auto", "4,097 nodes"),
        (None, "auto", "gave a NoneType"),
        (nx.DiGraph([(0, 1), (1, 2)]), "auto", "not strongly connected"),
        ([[0, 1, 1], [0.5, 0, 0], [0.5, 0, 0]], "auto", "is periodic"),
        (TRIANGLE, "metropolis", "worker 0 sends to 1 but not the reverse"),
        (PAW, "given", "no edge weights"),
        (nx.Graph([(0, 1, {"weight": 2})]), "given", "row 0 sums to 2"),
        (nx.Graph([(0, 1, {"weight": -1})]), "auto", "from 0 to 1 has the weight -1"),
        (np.transpose(PUSH), "auto", "rows sum to 1 but column 0 sums to 0.8333"),
        ([[0.5, 0.5], [0.5, 0.4]], "auto", "row 1 sums to 0.9 and column 1"),
        ([[0.5, 0.5], [1.5, -0.5]], "auto", "row 1 has -0.5 in column 1"),
        ([np.eye(2), np.array([[1, np.nan], [0, 1]])], "auto", "round 1 of .* row 0 has nan"),
        (np.ones((2, 3)), "auto", "shape 2 × 3"),
        ([[1, 0], [1]], "auto", "row 1 has 1 of 2"),
        ([["a"]], "auto", "real numbers"),
        ([np.eye(2), np.eye(3)], "auto", "of 2 and of 3 rows"),
        ([PAW, np.eye(5)], "auto", "both graphs and matrices"),
    ],
)
def test_an_unfit_graph_is_refused_with_its_fault(value, weights, message):
    with pytest.raises(InputError, match=message):
        topology(lambda: value, 3, weights)


def test_an_error_in_a_function_names_its_line():
    with pytest.raises(InputError, match=r"test_own_graphs.py, line \d+\): ZeroDivisionError"):
        topology(lambda: 1 / 0)
