import math

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsgd import Experiment, InputError
from dsgd.catalog import BUILT_IN
from dsgd.topology import build_topology, eigenvalues, spectral_gap

NAMES = list(BUILT_IN["topology"])
GAPS = {
    "ring": [0.195262, 0.050747, 0.012810, 0.003210],
    "grid": [0.146447, 0.131359, 0.034222, 0.032295],
    "torus": [0.4, 0.4, 0.117157, 0.117157],
    "exponential": [0.5, 0.4, 0.333333, 0.285714],
    "exponential_undirected": [0.666667, 0.5, 0.4, 0.333333],
    "complete": [1, 1, 1, 1],
    "disconnected": [0, 0, 0, 0],
}


def topology(name, workers):
    return build_topology(Experiment(topology=name, workers=workers))


@pytest.mark.parametrize("name", GAPS)
def test_gaps_match_the_reference_values(name):
    gaps = [spectral_gap(topology(name, workers)) for workers in (8, 16, 32, 64)]
    assert gaps == pytest.approx(GAPS[name], abs=1e-6)


@pytest.mark.parametrize("workers", [4, 32, 1024])
@pytest.mark.parametrize(
    ("name", "closed_form"),
    [
        ("ring", lambda m: 2 / 3 * (1 - math.cos(2 * math.pi / m))),
        ("exponential", lambda m: 2 / (math.log2(m) + 1)),
        ("hypercube", lambda m: 2 / (math.log2(m) + 1)),
        ("star", lambda m: 1 / m),
    ],
)
def test_gaps_match_their_closed_forms(name, closed_form, workers):
    assert spectral_gap(topology(name, workers)) == pytest.approx(closed_form(workers), rel=1e-8)


def check_matrix(name, workers):
    if name == "hypercube" and workers & (workers - 1):
        with pytest.raises(InputError, match="power of two"):
            topology(name, workers)
        return
    graph = topology(name, workers)
    matrix = graph.dense()
    assert matrix.min() >= 0
    np.testing.assert_allclose([matrix.sum(0), matrix.sum(1)], np.ones((2, workers)))
    assert name == "exponential" or np.allclose(matrix, matrix.T)
    assert spectral_gap(graph) == pytest.approx(
        1 - np.linalg.norm(matrix - 1 / workers, 2), abs=1e-9
    )
    moduli = np.sort(np.abs(np.linalg.eigvals(matrix)))[::-1]
    np.testing.assert_allclose(np.abs(eigenvalues(graph)), moduli, atol=1e-7)
    assert list(graph.degrees()) == list(np.count_nonzero(matrix - np.diag(matrix.diagonal()), 1))


@pytest.mark.parametrize("workers", [1, 2, 3, 7, 307])
@pytest.mark.parametrize("name", NAMES)
def test_awkward_sizes_give_a_valid_matrix_or_a_refusal(name, workers):
    check_matrix(name, workers)


@given(st.sampled_from(NAMES), st.integers(1, 80))
def test_any_size_gives_a_valid_matrix_or_a_refusal(name, workers):
    check_matrix(name, workers)


def test_coinciding_neighbours_add_their_weights():
    np.testing.assert_allclose(topology("ring", 2).dense(), [[1 / 3, 2 / 3], [2 / 3, 1 / 3]])


def test_the_exponential_graph_reads_forwards():
    assert list(np.flatnonzero(topology("exponential", 8).dense()[0])) == [0, 1, 2, 4]


def test_a_users_graph_gets_metropolis_weights_in_the_order_of_its_numbers():
    matrix = topology(lambda: nx.Graph([(2, 0), (0, 1), (1, 1)]), 3).dense()
    np.testing.assert_allclose(3 * matrix, [[1, 1, 1], [1, 2, 0], [1, 0, 2]])


@pytest.mark.parametrize(
    ("function", "message"),
    [(nx.petersen_graph, "workers=10"), (lambda: nx.DiGraph([(0, 1)]), "undirected")],
)
def test_an_unfit_graph_is_refused(function, message):
    with pytest.raises(InputError, match=message):
        topology(lambda: function(), 2)
