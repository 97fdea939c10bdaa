"""Who is adjacent, as a sparse matrix with a row for each reader and a column for each sender."""

from collections.abc import Sequence

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import block_diag, coo_array, csr_array
from scipy.sparse.csgraph import connected_components, shortest_path

from dsgd.graph_text import edge_weight, worker_numbers


def between(
    workers: int, senders: ArrayLike, readers: ArrayLike, weights: ArrayLike = 1.0
) -> csr_array:
    """Repeated links add up."""
    senders, readers = np.ravel(senders).astype(np.int32), np.ravel(readers).astype(np.int32)
    values = np.broadcast_to(np.asarray(weights, float), senders.shape)
    return coo_array((values, (readers, senders)), shape=(workers, workers)).tocsr()


def links_of(graph: nx.Graph, number: dict[object, int] | None = None) -> csr_array:
    """With the edges' weights, which are 1 where the graph has none."""
    number = number or worker_numbers([graph])
    edges = [
        (number[u], number[v], edge_weight(weight, u, v))
        for u, v, weight in graph.edges(data="weight", default=1)
    ]
    links = between(len(number), *np.reshape(edges, (-1, 3)).T)
    return links if graph.is_directed() else links + without_loops(links).T


def without_loops(links: csr_array) -> csr_array:
    entries = coo_array(links)
    kept = (entries.row != entries.col) & (entries.data != 0)
    return between(links.shape[0], entries.col[kept], entries.row[kept], entries.data[kept])


def adjacency(links: csr_array) -> csr_array:
    """1 for each link between two workers."""
    return (without_loops(links) != 0).astype(float)


def is_undirected(links: csr_array) -> bool:
    return bool(((links != 0) != (links.T != 0)).nnz == 0)


def parts(period: Sequence[csr_array]) -> NDArray[np.int32]:
    """A number for each worker, equal for those that reach each other over the period's links."""
    union = sum(period[1:], period[0])
    return connected_components(union, connection="strong")[1]


def is_connected(period: Sequence[csr_array]) -> bool:
    return not parts(period).any()


def is_primitive(period: Sequence[csr_array]) -> bool:
    """Whether, in the end, every worker holds a share of every other's value at once."""
    if all(matrix.diagonal().all() for matrix in period):
        return is_connected(period)
    # With a node for each worker and round, the lengths of all cycles may share only the period.
    workers = period[0].shape[0]
    rounds = block_diag(period, format="coo")
    size = rounds.shape[0]
    senders, readers = rounds.col, (rounds.row + workers) % size
    walks = between(size, senders, readers).T
    if not is_connected([walks]):
        return False
    depth = shortest_path(walks, unweighted=True, indices=0).astype(int)
    return bool(np.gcd.reduce(depth[senders] + 1 - depth[readers]) == len(period))
