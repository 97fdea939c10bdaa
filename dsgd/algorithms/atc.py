"""Adapt, then combine."""

from dsgd.algorithms import Cohort, Gossip


class AdaptThenCombine:
    """W ← P(W − U) (Cattivelli & Sayed 2010)."""

    def step(self, cohort: Cohort, gossip: Gossip) -> None:
        cohort.apply(cohort.local_update())
        gossip.mix(cohort.weights)
