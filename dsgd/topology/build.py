"""The topology that an experiment names."""

import networkx as nx

from dsgd import lookup
from dsgd.errors import InputError
from dsgd.settings import Experiment
from dsgd.topology.topology import Topology
from dsgd.topology.weights import metropolis


def build_topology(experiment: Experiment) -> Topology:
    settings, workers = experiment.topology, experiment.workers
    function = lookup.resolve("topology", settings.name)
    graph = lookup.call("topology", function, settings.args, workers=workers, seed=experiment.seed)
    name = lookup.describe(settings.name)
    if not isinstance(graph, Topology) and (not isinstance(graph, nx.Graph) or graph.is_directed()):
        raise InputError(
            f"topology: {name} must return an undirected networkx graph, "
            f"and returned a {type(graph).__name__}."
        )
    size = graph.workers if isinstance(graph, Topology) else len(graph)
    if size != workers:
        raise InputError(
            f"topology: {name} has {size} nodes, and workers is {workers}. Set workers={size}."
        )
    return graph if isinstance(graph, Topology) else metropolis(graph)
