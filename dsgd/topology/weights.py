"""From who is adjacent to a matrix whose columns sum to 1."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array

from dsgd.topology.links import adjacency, between
from dsgd.topology.topology import Topology


def equal(neighbours: Sequence[Sequence[int]]) -> Topology:
    """Equal weights on each worker's list, itself included. Coinciding neighbours add up."""
    workers, count = len(neighbours), len(neighbours[0])
    readers = np.repeat(np.arange(workers), count)
    return Topology.fixed(between(workers, neighbours, readers, 1 / count))


def metropolis(links: csr_array) -> csr_array:
    """1 / (1 + the larger degree) on each edge of an undirected graph."""
    edges = adjacency(links).tocoo()
    degree = edges.sum(axis=1)
    edges.data = 1 / (1 + np.maximum(degree[edges.row], degree[edges.col]))
    return with_remainder(edges)


def uniform(links: csr_array) -> csr_array:
    """1 / (1 + the graph's largest degree) on each edge."""
    edges = adjacency(links)
    return with_remainder(edges / (1 + edges.sum(axis=0).max()))


def push(links: csr_array) -> csr_array:
    """Each sender splits equally among itself and those it sends to (Nedić and Olshevsky 2015)."""
    edges = adjacency(links) + eye_array(links.shape[0])
    return edges @ diags_array(1 / edges.sum(axis=0))


def lazy(matrix: csr_array) -> csr_array:
    return (matrix + eye_array(matrix.shape[0])) / 2


def with_remainder(edges: csr_array) -> csr_array:
    """A worker that has no weight of its own keeps what it does not send."""
    remainder = 1 - edges.sum(axis=0)
    return csr_array(edges + diags_array(remainder * (remainder > 1e-14) * (edges.diagonal() == 0)))
