"""Topologies as a user asks for them."""

import numpy as np

from dsgd import Experiment
from dsgd.topology import build_topology
from dsgd.topology.notes import note


def topology(name, workers=None, weights="auto", run_seed=0, **args):
    """Without `workers`, the graph has its own size."""
    note.cache_clear()  # each test hears the warnings afresh
    settings = {"name": name, "weights": weights, "args": args}
    experiment = Experiment(topology=settings, workers=workers or 16, seed=run_seed)
    return build_topology(experiment, any_size=workers is None)


def product(graph, rounds=None):
    whole = np.eye(graph.workers)
    for turn in range(rounds or graph.period):
        whole = graph.dense(turn) @ whole
    return whole
