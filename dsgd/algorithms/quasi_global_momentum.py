"""Quasi-global momentum (Lin et al. 2021)."""

import numpy as np

from dsgd.algorithms import Cohort, Gossip
from dsgd.algorithms.damping import Mix, check_damped
from dsgd.errors import InputError
from dsgd.settings import Experiment, rules
from dsgd.topology import Topology


class QuasiGlobalMomentum:
    """W ← P(W − η(G + βM)), where M averages how the weights really moved, gossip included."""

    state_rows = 1

    def __init__(self, momentum: float = 0.9) -> None:
        self.momentum = rules.number(below=1).apply("algorithm.args.momentum", momentum)

    def check(self, experiment: Experiment, topology: Topology) -> None:
        if experiment.optimizer.name != "sgd" or experiment.optimizer.momentum:
            raise InputError(
                "optimizer: quasi_global_momentum takes the place of the optimizer's momentum. "
                "Use sgd with optimizer.momentum=0, and set algorithm.args.momentum."
            )

        def recursion(
            x: np.ndarray, momentum: np.ndarray, mix: Mix
        ) -> tuple[np.ndarray, np.ndarray]:
            moved = mix(x - self.momentum * momentum)
            return moved, self.momentum * momentum + (1 - self.momentum) * (x - moved)

        check_damped(recursion, experiment, topology)

    def step(self, cohort: Cohort, gossip: Gossip) -> None:
        momentum, update = cohort.state("quasi_global_momentum"), cohort.local_update()
        update.direction.add_(momentum, alpha=self.momentum)
        before = cohort.weights.clone()
        cohort.apply(update)
        gossip.mix(cohort.weights)
        if update.lr:
            momentum.lerp_(before.sub_(cohort.weights).div_(update.lr), 1 - self.momentum)
