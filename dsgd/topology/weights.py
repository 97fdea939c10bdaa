"""From who is adjacent to a doubly stochastic matrix."""

from collections.abc import Sequence

import networkx as nx
import numpy as np
from scipy.sparse import coo_array, diags_array

from dsgd.topology.topology import Topology


def uniform(neighbours: Sequence[Sequence[int]]) -> Topology:
    """Equal weights on each worker's list, itself included. Coinciding neighbours add up."""
    workers, count = len(neighbours), len(neighbours[0])
    edges = np.repeat(np.arange(workers), count), np.ravel(neighbours)
    weights = np.full(workers * count, 1 / count)
    return Topology.fixed(coo_array((weights, edges), shape=(workers, workers)))


def metropolis(graph: nx.Graph) -> Topology:
    """1 / (1 + the larger degree) on each edge, and the remainder on the diagonal."""
    graph = nx.Graph(graph)
    graph.remove_edges_from(list(nx.selfloop_edges(graph)))
    numbered = set(graph) == set(range(len(graph)))
    order = sorted(graph) if numbered else list(graph)
    edges = nx.to_scipy_sparse_array(graph, order, weight=None, dtype=float, format="coo")
    degree = edges.sum(axis=1)
    edges.data = 1 / (1 + np.maximum(degree[edges.row], degree[edges.col]))
    return Topology.fixed(edges + diags_array(1 - edges.sum(axis=1)))
