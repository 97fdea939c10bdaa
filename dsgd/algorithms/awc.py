"""Adapt while communicating: the update that Zhu et al. 2022 analyse."""

from dsgd.algorithms import Cohort, Gossip


class AdaptWhileCommunicate:
    """W ← PW − U, with the optimizer's step U taken before mixing (Lian et al. 2017)."""

    def step(self, cohort: Cohort, gossip: Gossip) -> None:
        mixing = gossip.start(cohort.weights)  # travels while the gradient is computed
        update = cohort.local_update()
        mixing.finish(out=cohort.weights, minus=update)
