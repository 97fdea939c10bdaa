"""Your own graph: racks of workers that mix within themselves, and across racks now and then.

dsgd topology examples/own_graph.py:racks --workers 16
dsgd run examples/own_graph.yaml
"""

import networkx as nx


def racks(workers: int, size: int = 4, local_rounds: int = 2) -> list[nx.Graph]:
    """A list of graphs is a period. One graph alone would be used in every round."""
    members = [range(first, min(first + size, workers)) for first in range(0, workers, size)]
    local = nx.compose_all(nx.complete_graph(rack) for rack in members)
    uplinks = nx.cycle_graph(rack[0] for rack in members)
    return [local] * local_rounds + [uplinks]
