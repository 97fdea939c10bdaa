"""Centralized SGD, the baseline."""

from dsgd.algorithms import Cohort, Gossip


class AllReduce:
    """Every worker steps along the mean gradient, as under DDP (Li et al. 2020)."""

    ignores_topology = True

    def step(self, cohort: Cohort, gossip: Gossip) -> None:
        gradient = cohort.gradient()
        gossip.average_gradient(gradient)
        cohort.apply(cohort.update_from(gradient))
