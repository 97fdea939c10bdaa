import math

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsgd import InputError
from dsgd.catalog import BUILT_IN
from dsgd.topology import eigenvalues, spectral_gap
from tests.graphs import product, topology

NAMES = list(BUILT_IN["topology"])
DIRECTED = {"exponential", "one_peer_exponential", "directed_ring", "random_directed"}
RANDOM = ["random_regular", "erdos_renyi", "small_world", "random_matching", "random_directed"]
GAPS = {
    "ring": [0.195262, 0.050747, 0.012810, 0.003210],
    "grid": [0.146447, 0.131359, 0.034222, 0.032295],
    "torus": [0.4, 0.4, 0.117157, 0.117157],
    "exponential": [0.5, 0.4, 0.333333, 0.285714],
    "exponential_undirected": [0.666667, 0.5, 0.4, 0.333333],
    "complete": [1, 1, 1, 1],
    "disconnected": [0, 0, 0, 0],
}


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
        ("directed_ring", lambda m: 1 - math.cos(math.pi / m)),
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
    for turn in range(graph.period):
        matrix = graph.dense(turn)
        assert matrix.min() >= 0
        np.testing.assert_allclose(matrix.sum(0), 1, rtol=1e-13)
        assert name in DIRECTED or np.array_equal(matrix, matrix.T)
        links = np.count_nonzero(matrix - np.diag(matrix.diagonal()), 1)
        assert list(graph.degrees(turn)) == list(links)
    assert graph.is_balanced == (name != "random_directed" or workers < 3)
    whole = product(graph)
    moduli = np.sort(np.abs(np.linalg.eigvals(whole)))[::-1]
    left = np.linalg.norm(whole - 1 / workers, 2) if graph.is_balanced else moduli[1]
    assert spectral_gap(graph) == pytest.approx(1 - left, abs=1e-7 if workers < 9 else 1e-9)
    assert name == "disconnected" or spectral_gap(graph) > 1e-6
    np.testing.assert_allclose(np.abs(eigenvalues(graph)), moduli, atol=1e-6)


@pytest.mark.parametrize("workers", [1, 2, 3, 4, 5, 7, 263])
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


@pytest.mark.parametrize("name", RANDOM)
def test_a_random_graph_follows_the_seed_unless_its_own_is_set(name):
    def drawn(run_seed, **args):
        return topology(name, 30, run_seed=run_seed, **args).dense()

    assert np.array_equal(drawn(1), drawn(1))
    assert not np.array_equal(drawn(1), drawn(2))
    assert np.array_equal(drawn(2, seed=1), drawn(1))


@given(st.integers(2, 20), st.data())
def test_a_random_regular_graph_is_regular_and_connected(half, data):
    degree = data.draw(st.integers(2, 2 * half - 1))
    graph = topology("random_regular", 2 * half, degree=degree)
    assert set(graph.degrees()) == {degree}
    assert nx.is_connected(nx.from_numpy_array(graph.dense()))


def test_erdos_renyi_has_binomial_degrees():
    degrees = topology("erdos_renyi", 1000, p=0.2).degrees()
    assert degrees.mean() == pytest.approx(999 * 0.2, rel=0.015)
    assert degrees.var() == pytest.approx(999 * 0.2 * 0.8, rel=0.15)


def test_a_small_world_is_a_ring_lattice_whose_rewiring_speeds_it_up():
    lattice, rewired = (topology("small_world", 100, p=p) for p in (0, 0.2))
    assert list(np.flatnonzero(lattice.dense()[0])) == [0, 1, 2, 98, 99]
    assert rewired.rows_sent() == lattice.rows_sent()
    assert spectral_gap(rewired) > 3 * spectral_gap(lattice)


def test_hierarchical_is_a_ring_of_cliques():
    links = topology("hierarchical", 20, clique_size=5).dense() * (1 - np.eye(20))
    assert nx.is_isomorphic(nx.from_numpy_array(links), nx.ring_of_cliques(4, 5))


@pytest.mark.parametrize("workers", [8, 9])
def test_a_matching_pairs_all_but_an_odd_one(workers):
    graph = topology("random_matching", workers, period=5)
    assert graph.period == 5
    for turn in range(5):
        assert sorted(graph.degrees(turn)) == [0] * (workers % 2) + [1] * 8
        assert set(graph.matrices[turn].data) <= {0.5, 1}


@pytest.mark.parametrize("power", range(1, 8))
def test_one_peer_exponential_averages_a_power_of_two_from_any_round(power):
    graph = topology("one_peer_exponential", 2**power)
    assert graph.period == power
    for turn in range(power):
        assert set(graph.degrees(turn)) == {1}
        assert (product(graph.starting_at(turn)) == 2.0**-power).all()


@pytest.mark.parametrize("k", [1, 2, 3, 5])
def test_base_k_averages_any_number_of_workers_exactly(k):
    for workers in [*range(1, 101 if k < 3 else 51), 1000, 4095]:
        graph = topology("base_k", workers, k=k)
        values = start = np.random.default_rng(0).normal(size=workers)
        for turn, matrix in enumerate(graph.matrices):
            assert matrix.data.min() > 0
            assert graph.degrees(turn).max() <= k
            values = matrix @ values
        assert graph.is_symmetric
        assert graph.period <= 2 * math.log(workers, k + 1) + 2
        np.testing.assert_allclose(values, start.mean(), atol=1e-14)


@pytest.mark.parametrize(
    ("workers", "k", "period"),
    [(5, 1, 5), (6, 1, 4), (7, 2, 4), (12, 2, 3), (64, 1, 6), (9, 99, 1)],
)
def test_base_k_is_as_short_as_its_construction_allows(workers, k, period):
    assert topology("base_k", workers, k=k).period == period


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("random_regular", {"degree": 3}, "degree: 99 workers cannot each have 3.*Use 2 or 4"),
        ("random_regular", {"degree": 99}, "degree: expected a whole number from 2 to 98"),
        ("erdos_renyi", {"p": 0.001}, "p: 0.001 gave no connected graph.*use 0.093"),
        ("erdos_renyi", {"p": 2}, "p: expected a probability"),
        ("erdos_renyi", {"seed": "x"}, "args.seed: expected"),
        ("small_world", {"degree": 3}, "degree: expected an even number"),
        ("hierarchical", {"clique_size": 0}, "clique_size: expected"),
        ("random_matching", {"period": 1}, "period: 1 gave no connected graph"),
        ("base_k", {"k": 0}, "args.k: expected"),
        ("base_k", {"degree": 2}, "takes k"),
    ],
)
def test_a_bad_argument_is_named(name, args, message):
    with pytest.raises(InputError, match=message):
        topology(name, 99, **args)
