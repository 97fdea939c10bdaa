"""Exact diffusion (Yuan et al. 2019), also known as D² (Tang et al. 2018)."""

from dsgd import lookup
from dsgd.algorithms import Cohort, Gossip
from dsgd.errors import InputError
from dsgd.settings import Experiment
from dsgd.topology import Topology


class ExactDiffusion:
    """Each worker learns how its gradient differs from the mean, and takes that off.

    At a constant rate this is W ← ½(I + P)(2W − W_last − U + U_last). Keeping the correction as a
    gradient lets the rate drop without a jolt. A link that is seldom used has more drift to undo,
    so it teaches the correction less (as for local steps in Alghunaim 2024).
    """

    state_rows = 1

    def check(self, experiment: Experiment, topology: Topology) -> None:
        if not topology.is_symmetric:
            raise InputError(
                f"topology: {lookup.describe(experiment.topology.name)} is directed, and exact "
                "diffusion can diverge on that. Use an undirected graph, or gradient_tracking."
            )

    def step(self, cohort: Cohort, gossip: Gossip) -> None:
        correction, update = cohort.state("correction"), cohort.local_update()
        update.direction.sub_(correction)
        cohort.apply(update)
        if not gossip.is_silent:
            pull = gossip.pull(cohort.weights, out=cohort.scratch())
            cohort.weights.add_(pull, alpha=0.5)
            if update.lr:
                correction.add_(pull, alpha=0.5 / (update.lr * gossip.interval))
