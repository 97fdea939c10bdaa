import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from dsgd import InputError
from dsgd.topology import Topology, effective_neighbours, rate, rounds_to
from dsgd.topology.links import is_primitive
from dsgd.topology.neighbours import is_estimated
from tests.graphs import product, topology

DECAYS = [0, 0.5, 0.99]


def test_effective_neighbours_at_the_extremes():
    assert effective_neighbours(topology("complete", 12), DECAYS) == pytest.approx([12] * 3)
    assert effective_neighbours(topology("disconnected", 12), DECAYS) == pytest.approx([1] * 3)
    assert effective_neighbours(topology("ring", 12), [0]) == pytest.approx([3])
    for name in ("ring", "star", "base_k", "random_directed"):
        assert effective_neighbours(topology(name, 12), [1 - 1e-8]) == pytest.approx([12], rel=1e-4)


@pytest.mark.parametrize(("name", "workers"), [("ring", 40), ("star", 40), ("grid", 576)])
def test_effective_neighbours_match_the_papers_formula(name, workers):
    graph = topology(name, workers)
    squares = np.linalg.eigvalsh(graph.dense()) ** 2
    expected = [1 / (1 - gamma) / np.mean(squares / (1 - gamma * squares)) for gamma in DECAYS]
    assert is_estimated(graph) == (name == "grid")
    tolerance = 0.03 if name == "grid" else 1e-9
    assert effective_neighbours(graph, DECAYS) == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize(
    ("name", "workers", "walks"),
    [
        ("exponential", 10, 3000),
        ("one_peer_exponential", 10, 3000),
        ("base_k", 7, 3000),
        ("random_directed", 10, 3000),
        ("random_directed", 520, 200),
        ("random_matching", 520, 200),
    ],
)
def test_effective_neighbours_match_a_simulated_random_walk(name, workers, walks):
    graph, rng, gamma = topology(name, workers), np.random.default_rng(0), 0.8
    values, weights, variances = np.zeros((workers, walks)), np.ones((workers, 1)), []
    for step in range(140):
        matrix = graph.sparse(step)
        values = matrix @ (math.sqrt(gamma) * values + rng.normal(size=values.shape))
        weights = matrix @ weights
        variances.append(np.mean((values / weights) ** 2))
    simulated = 1 / (1 - gamma) / np.mean(variances[-(96 // graph.period) * graph.period :])
    assert effective_neighbours(graph, [gamma]) == pytest.approx([simulated], rel=0.03)


@pytest.mark.parametrize("decay", [1, -0.1, math.nan])
def test_a_decay_lies_below_one(decay):
    with pytest.raises(InputError, match="decay: expected"):
        effective_neighbours(topology("ring", 4), [decay])


@pytest.mark.parametrize(
    ("name", "workers"),
    [("ring", 9), ("complete", 9), ("base_k", 11), ("random_matching", 8), ("base_k", 300)],
)
def test_rounds_to_a_share_are_the_fewest_that_reach_it(name, workers):
    graph = topology(name, workers)
    rounds = rounds_to(graph, 0.01)
    assert np.linalg.norm(product(graph, rounds) - 1 / workers, 2) <= 0.01
    assert rounds == 1 or np.linalg.norm(product(graph, rounds - 1) - 1 / workers, 2) > 0.01


def test_only_an_exact_mean_has_rate_zero():
    assert rate(topology("base_k", 1000)) == rate(topology("one_peer_exponential", 1024)) == 0
    star = topology("star", 4).matrices
    assert rate(Topology(4, star * 500)) == pytest.approx(3 / 4)  # its product is 1e-63 from exact


@given(st.integers(2, 4), st.integers(1, 3), st.integers(0, 10**6))
def test_a_period_is_primitive_if_a_power_of_it_is_positive(workers, period, seed):
    rng = np.random.default_rng(seed)
    for _ in range(4):
        links = [
            np.eye(workers)[rng.permutation(workers)] + (rng.random((workers, workers)) < 0.2)
            for _ in range(period)
        ]
        graph = Topology.of(map(csr_array, links))
        assert is_primitive(graph.matrices) == product(graph, 10 * period).all()
