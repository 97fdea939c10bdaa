"""The topology that an experiment names."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dsgd import graph_text, lookup
from dsgd.catalog import BUILT_IN
from dsgd.errors import InputError
from dsgd.settings import Experiment
from dsgd.topology.files import read_graph
from dsgd.topology.given import topology_of
from dsgd.topology.links import is_primitive, parts
from dsgd.topology.notes import note
from dsgd.topology.topology import Topology


def build_topology(experiment: Experiment, any_size: bool = False) -> Topology:
    """With `any_size`, a graph that has a size of its own need not have `workers` nodes."""
    settings, workers = experiment.topology, experiment.workers
    name = lookup.describe(settings.name)
    function = _function(settings.name, name, experiment.seed)
    given = function(settings.args, workers=workers, seed=experiment.seed)
    if name in BUILT_IN["topology"] and settings.weights == "auto" and isinstance(given, Topology):
        return given
    topology = topology_of(given, settings.weights, name)
    if (size := topology.workers) != workers and not any_size:
        raise InputError(
            f"topology: {name} has {size} nodes, and workers is {workers}. Set workers={size}."
        )
    if name not in BUILT_IN["topology"] and not topology.is_average:
        _check_mixing(topology, name)
    return topology


def _function(source: lookup.Source, name: str, seed: int) -> Callable[..., Any]:
    """Takes the user's arguments, and those on offer."""
    if isinstance(source, str) and graph_text.is_graph(source):
        return partial(lookup.call, "topology", lambda: graph_text.parsed(source))
    if lookup.is_path(source):
        return partial(lookup.call, "topology", partial(read_graph, Path(name)))
    call = partial(lookup.call, "topology", lookup.resolve("topology", source))
    if name in BUILT_IN["topology"]:
        return call

    def guarded(*args: Any, **offered: Any) -> Any:
        from dsgd import randomness  # imports torch, which only a user's function may need

        with (
            randomness.seeded(seed, randomness.Purpose.GRAPH),
            lookup.blamed_on("topology", f"a call of {name}", unless=InputError),
        ):
            return call(*args, **offered)

    return guarded


def _check_mixing(topology: Topology, name: str) -> None:
    """Workers that never agree are a valid experiment, but push-sum would divide by zero."""
    if is_primitive(topology.matrices):
        return
    if (part := parts(topology.matrices)).any():
        fault = (
            f"is not {'' if topology.is_symmetric else 'strongly '}connected: it has "
            f"{part.max() + 1} parts, and workers 0 and {np.argmax(part != part[0])} "
            "are in different ones"
        )
        way_out = "Add links, so that every worker can reach every other."
    else:
        fault = "is periodic: values circle among the workers"
        way_out = "Let each keep a share of its own, as topology.weights=lazy does."
    if not topology.is_balanced:
        raise InputError(f"topology: {name} {fault}. {way_out}")
    note(f"{name} {fault}, so the workers will never agree. {way_out}")
