"""Your own algorithm, with an argument, state and a metric.

dsgd run algorithm=examples/own_algorithm.py:DecentLaM algorithm.args.momentum=0.8
"""

from torch import Tensor

from dsgd.algorithms import Cohort, Gossip


class DecentLaM:
    """Momentum over the whole move of a step, gossip included (after Yuan et al. 2021).

    Each tensor has a row for each worker that this process holds. So the class works as it is on
    any number of actors, and with twins, control, local steps and lost links.
    """

    state_rows = 1

    def __init__(self, momentum: float = 0.9) -> None:
        self.momentum = momentum

    def step(self, cohort: Cohort, gossip: Gossip) -> None:
        update = cohort.local_update()
        goal = cohort.weights - update.lr * update.direction
        gossip.mix(goal)
        velocity = cohort.state("velocity")
        velocity.mul_(self.momentum).add_(cohort.weights - goal)
        cohort.weights -= velocity

    def metrics(self, cohort: Cohort) -> dict[str, Tensor]:
        """The workers' mean is logged as `algorithm/speed`."""
        return {"speed": cohort.state("velocity").norm(dim=1)}
