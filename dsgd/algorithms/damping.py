"""Whether an algorithm with memory lets the workers agree on a directed graph.

Such a graph turns a disagreement round as well as shrinking it, and memory can then feed it.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from dsgd import lookup
from dsgd.errors import InputError
from dsgd.settings import Experiment
from dsgd.topology import Topology

Mix = Callable[[np.ndarray], np.ndarray]
Recursion = Callable[[np.ndarray, np.ndarray, Mix], tuple[np.ndarray, np.ndarray]]
"""One step without gradients: from the weights and the state to their next values."""

STEPS = 2000


def check_damped(recursion: Recursion, experiment: Experiment, topology: Topology) -> None:
    """Follows a random disagreement, and refuses if it keeps growing."""
    settings = experiment.algorithm
    if topology.is_symmetric or not topology.is_balanced or settings.average_every:
        return
    weights = np.random.default_rng(0).normal(size=topology.workers)
    state, sizes = np.zeros_like(weights), []

    def mix(step: int, values: np.ndarray) -> np.ndarray:
        for turn in settings.turns_at(step):
            values = topology.matrices[turn % topology.period] @ values
        return values

    for step in range(STEPS):
        weights, state = recursion(weights, state, partial(mix, step))
        sizes.append(weights.std())
        if sizes[-1] > 1e3:
            break
    if sizes[-1] > 1e3 or max(sizes[-STEPS // 4 :]) > 1e-6 + 2 * max(
        sizes[STEPS // 4 : STEPS // 2]
    ):
        raise InputError(
            f"algorithm: on the directed graph {lookup.describe(experiment.topology.name)}, "
            f"{lookup.describe(settings.name)} drives the workers apart at any learning rate. "
            "Use an undirected graph or one that mixes faster, or algorithm=atc."
        )
