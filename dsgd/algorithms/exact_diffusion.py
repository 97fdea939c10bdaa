"""Exact diffusion (Yuan et al. 2019), also known as D² (Tang et al. 2018)."""

import numpy as np

from dsgd.algorithms import Cohort, Gossip
from dsgd.algorithms.damping import Mix, check_damped
from dsgd.settings import Experiment
from dsgd.topology import Topology
from dsgd.training.gossip import link_interval


class ExactDiffusion:
    """Each worker learns how its step differs from the mean step, and takes that off.

    This is W ← ½(I + P)(2W − W_last − U + U_last), with two changes. The correction falls with the
    rate, or each drop would be a jolt. And a link that is seldom used has more drift to undo, so it
    teaches the correction less (as for local steps in Alghunaim 2024).
    """

    state_rows = 1

    def step(self, cohort: Cohort, gossip: Gossip) -> None:
        correction, decay = cohort.state("correction"), cohort.lr_decay
        cohort.apply(cohort.local_update())
        cohort.weights.add_(correction, alpha=decay)
        if not gossip.is_silent:
            pull = gossip.pull(cohort.weights, out=cohort.scratch())
            cohort.weights.add_(pull, alpha=0.5)
            correction.add_(pull, alpha=0.5 / (decay * gossip.interval))

    def check(self, experiment: Experiment, topology: Topology) -> None:
        interval = link_interval(experiment, topology)

        def recursion(
            x: np.ndarray, correction: np.ndarray, mix: Mix
        ) -> tuple[np.ndarray, np.ndarray]:
            pull = (mix(moved := x + correction) - moved) / 2
            return moved + pull, correction + pull / interval

        check_damped(recursion, experiment, topology)
