"""From whatever a function or a file gives to a topology, by the rule in `topology.weights`."""

from collections.abc import Sequence
from typing import Any

import networkx as nx
import numpy as np
from scipy.sparse import csr_array, issparse

from dsgd.errors import InputError
from dsgd.graph_text import frame_values, worker_numbers
from dsgd.topology import weights
from dsgd.topology.links import adjacency, is_undirected, links_of, without_loops
from dsgd.topology.matrices import as_matrix, check_size, in_round, stochastic
from dsgd.topology.notes import note
from dsgd.topology.topology import MAX_PERIOD, Topology

BY_LINKS = ("metropolis", "uniform")
"""The rules that read only who is adjacent."""


def topology_of(given: Any, rule: str, name: str) -> Topology:
    """`given` is a graph, a matrix, a list of either, or a `Topology`."""
    if isinstance(given, Topology) and given.is_average and rule != "lazy":
        return given
    rounds = _rounds(given, name)
    if isinstance(given, Topology):
        period = _reweighed([as_matrix(matrix, name) for matrix in rounds], rule, name)
    elif all(isinstance(item, nx.Graph) for item in rounds):
        period = _from_graphs(rounds, rule, name)
    else:
        period = _from_matrices(rounds, rule, name)
    return Topology.of(map(weights.lazy, period) if rule == "lazy" else period)


def _rounds(given: Any, name: str) -> Sequence[Any]:
    given = _unwrapped(given)
    rounds: Any
    if isinstance(given, Topology):
        rounds = [given.sparse(turn) for turn in range(given.period)]
    elif isinstance(given, list) and given and all(map(_is_whole, given)):
        rounds = given
    elif isinstance(given, list | np.ndarray):
        array = _array(given, name)
        rounds = array if array.ndim == 3 else [array]
    elif _is_whole(given):
        rounds = [given]
    else:
        raise InputError(
            f"topology: {name} must give a networkx graph, a matrix or a list of either, "
            f"and gave a {type(given).__name__}."
        )
    if not 1 <= len(rounds) <= MAX_PERIOD:
        raise InputError(
            f"topology: {name} has {len(rounds):,} rounds. Use a period of 1 to {MAX_PERIOD:,}."
        )
    return rounds


def _unwrapped(value: Any) -> Any:
    """Tensors and data frames as arrays, and tuples as lists."""
    if isinstance(value, list | tuple):
        return list(map(_unwrapped, value))
    if hasattr(value, "detach"):
        return value.detach().cpu().to_dense().double().numpy()
    return frame_values(value) if hasattr(value, "to_numpy") else value


def _is_whole(value: Any) -> bool:
    """Whether it is a round's graph or matrix, and not one row of a matrix."""
    return isinstance(value, nx.Graph) or issparse(value) or getattr(value, "ndim", 0) == 2


def _array(rows: Any, name: str) -> np.ndarray:
    try:
        return np.asarray(rows)
    except ValueError:
        sizes = [len(row) if hasattr(row, "__len__") else 1 for row in rows]
        odd = [f"row {row} has {size}" for row, size in enumerate(sizes) if size != len(rows)]
        raise InputError(
            f"topology: the rows of {name} differ in length"
            f"{f' ({odd[0]} of {len(rows)} entries)' if odd else ''}. "
            "Give each one entry for every worker."
        ) from None


def _from_graphs(graphs: Sequence[nx.Graph], rule: str, name: str) -> list[csr_array]:
    number = worker_numbers(graphs)
    check_size(len(number), name)
    period = [links_of(graph, number) for graph in graphs]
    is_weighted = any((without_loops(links).data != 1).any() for links in period)
    if rule == "given" and is_weighted:
        return stochastic([weights.with_remainder(links) for links in period], name)
    if rule == "given":
        raise InputError(f"topology.weights: {name} has no edge weights to use. Use auto.")
    if is_weighted and rule not in BY_LINKS:
        note(
            f"{name} has edge weights or parallel edges, and only its links are used. "
            "To mix by its own weights, set topology.weights=given."
        )
    return _weighed(period, any(graph.is_directed() for graph in graphs), rule, name)


def _from_matrices(arrays: Sequence[Any], rule: str, name: str) -> list[csr_array]:
    if any(isinstance(array, nx.Graph) for array in arrays):
        raise InputError(f"topology: {name} gives both graphs and matrices. Use one kind.")
    period = [
        as_matrix(array, in_round(name, turn, len(arrays))) for turn, array in enumerate(arrays)
    ]
    if len(sizes := {matrix.shape[0] for matrix in period}) > 1:
        raise InputError(
            f"topology: {name} has matrices of {min(sizes)} and of {max(sizes)} rows. "
            "Give every round one row for each worker."
        )
    if rule != "given" and all((matrix.data == 1).all() for matrix in period):
        period = [matrix.T for matrix in period]  # an adjacency matrix has a row for each sender
        return _weighed(period, not all(map(is_undirected, period)), rule, name)
    return _reweighed(period, rule, name)


def _reweighed(period: list[csr_array], rule: str, name: str) -> list[csr_array]:
    return _weighed(period, False, rule, name) if rule in BY_LINKS else stochastic(period, name)


def _weighed(period: list[csr_array], directed: bool, rule: str, name: str) -> list[csr_array]:
    if rule == "uniform":
        return [weights.uniform(links) for links in period]
    if rule != "metropolis" and directed:
        return [weights.push(links) for links in period]
    for links in (adjacency(links) for links in period if not is_undirected(links)):
        readers, senders = (links > links.T).nonzero()
        raise InputError(
            f"topology.weights: metropolis needs links that go both ways, and in {name} worker "
            f"{senders[0]} sends to {readers[0]} but not the reverse. Use auto, uniform or lazy."
        )
    return [weights.metropolis(links) for links in period]
