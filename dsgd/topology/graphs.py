"""The built-in graphs that no seed changes. Those of Zhu et al. 2022 have its weights."""

import math
from collections.abc import Iterable

import networkx as nx
import numpy as np
from scipy.sparse import block_diag

from dsgd.errors import InputError
from dsgd.settings import rules
from dsgd.topology.links import between, links_of
from dsgd.topology.topology import Topology
from dsgd.topology.weights import equal, metropolis


def complete(workers: int) -> Topology:
    return Topology(workers)


def disconnected(workers: int) -> Topology:
    return _circulant(workers, [0])


def ring(workers: int) -> Topology:
    return _circulant(workers, [-1, 0, 1])


def exponential(workers: int) -> Topology:
    """Directed: worker k reads from k + 1, k + 2, k + 4, ..."""
    return _circulant(workers, [0, *_powers_of_two_below(workers)])


def exponential_undirected(workers: int) -> Topology:
    hops = _powers_of_two_below(workers)
    return _circulant(workers, {0, *hops, *(workers - hop for hop in hops)})


def grid(workers: int) -> Topology:
    return Topology.fixed(metropolis(links_of(nx.grid_2d_graph(*lattice_shape(workers)))))


def torus(workers: int) -> Topology:
    rows, columns = lattice_shape(workers)
    moves = [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)]
    return equal(
        [
            [(row + down) % rows * columns + (column + right) % columns for down, right in moves]
            for row in range(rows)
            for column in range(columns)
        ]
    )


def star(workers: int) -> Topology:
    """Worker 0 is the hub."""
    return Topology.fixed(metropolis(links_of(nx.star_graph(workers - 1))))


def hypercube(workers: int) -> Topology:
    bits = _powers_of_two_below(workers)
    above = 2 ** len(bits)
    if workers != above:
        raise InputError(
            f"topology: a hypercube needs a power of two, and workers is {workers}. "
            f"Use {above // 2} or {above}, or topology=exponential."
        )
    return equal([[worker ^ bit for bit in [0, *bits]] for worker in range(workers)])


def hierarchical(workers: int, clique_size: int | None = None) -> Topology:
    """Cliques of neighbouring numbers. Each one's last worker is linked to the next one's first."""
    size = math.isqrt(workers - 1) + 1 if clique_size is None else clique_size
    size = rules.whole(1, workers).apply("topology.args.clique_size", size)
    cliques = np.array_split(np.arange(workers), math.ceil(workers / size))
    inside = block_diag([np.ones((len(clique), len(clique))) for clique in cliques])
    last = np.array([clique[-1] for clique in cliques])
    bridges = between(workers, last, (last + 1) % workers)
    return Topology.fixed(metropolis(bridges + bridges.T + inside))


def directed_ring(workers: int) -> Topology:
    """Worker k sends to k + 1."""
    return _circulant(workers, [-1, 0])


def one_peer_exponential(workers: int) -> Topology:
    """One hop of the exponential graph in each round (Ying et al. 2021)."""
    hops = _powers_of_two_below(workers) or [0]
    return Topology.of(_circulant(workers, [0, hop]).matrices[0] for hop in hops)


def lattice_shape(workers: int) -> tuple[int, int]:
    """The squarest rows × columns. A prime count gives a single row."""
    rows = max(size for size in range(1, math.isqrt(workers) + 1) if workers % size == 0)
    return rows, workers // rows


def _circulant(workers: int, offsets: Iterable[int]) -> Topology:
    return equal([[(worker + hop) % workers for hop in offsets] for worker in range(workers)])


def _powers_of_two_below(workers: int) -> list[int]:
    return [2**power for power in range((workers - 1).bit_length())]
