"""The algorithm that an experiment names, and whether the rest of the experiment suits it."""

import logging
from typing import Any

from dsgd import lookup
from dsgd.errors import InputError
from dsgd.settings import Experiment, TopologySettings
from dsgd.topology import Topology

log = logging.getLogger(__name__)


def build_algorithm(experiment: Experiment) -> Any:
    settings = experiment.algorithm
    algorithm = lookup.call("algorithm", lookup.resolve("algorithm", settings.name), settings.args)
    if not hasattr(algorithm, "step"):
        raise InputError("algorithm: the class needs a method step(cohort, gossip).")
    return algorithm


def fitted(
    algorithm: Any, experiment: Experiment, topology: Topology
) -> tuple[Experiment, Topology]:
    """Refuses a combination that has no meaning. A central algorithm gets the complete graph."""
    if getattr(algorithm, "ignores_topology", False):
        _check_central(experiment)
        experiment = experiment.override({"topology": None}).override({"topology": "complete"})
        topology = Topology(experiment.workers)
    if hasattr(algorithm, "check"):
        algorithm.check(experiment, topology)
    if not getattr(algorithm, "is_push_sum", False):
        _check_doubly_stochastic(experiment, topology)
    return experiment, topology


def _check_central(experiment: Experiment) -> None:
    if experiment.independent:
        raise InputError("independent: this algorithm averages over all workers. Use awc.")
    if keys := experiment.algorithm.scheduled + experiment.faults.active:
        raise InputError(
            f"{keys[0]}: this algorithm averages all workers' gradients in every step. To average "
            "their weights instead, as local SGD does, use algorithm=atc topology=complete."
        )
    if experiment.model.start == "different":
        raise InputError(
            "model.start: this algorithm averages gradients, not weights, so workers that start "
            "differently would never agree. Use model.start=same, or atc on the complete graph."
        )
    if experiment.topology.name not in ("complete", TopologySettings().name):
        log.info("This algorithm averages over all workers, so the topology has no effect.")


def _check_doubly_stochastic(experiment: Experiment, topology: Topology) -> None:
    name = lookup.describe(experiment.topology.name)
    if not topology.is_balanced:
        raise InputError(
            f"topology: {name} is unbalanced ({topology.imbalance()}), so plain gossip would not "
            "reach the mean. Use algorithm=gradient_push, or a doubly stochastic matrix."
        )
    if (keys := experiment.faults.active) and not topology.is_symmetric:
        raise InputError(
            f"{keys[0]}: {name} is directed, so without some of its links it cannot stay doubly "
            "stochastic. Use an undirected graph, or algorithm=gradient_push."
        )
