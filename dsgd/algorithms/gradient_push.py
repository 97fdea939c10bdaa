"""Stochastic gradient push (Assran et al. 2019), for directed graphs."""

from torch import Tensor

from dsgd.algorithms import Cohort, Gossip


class GradientPush:
    """X ← P(X − U), v ← Pv, W = X / v.

    On an unbalanced graph, some workers gather more than their share. A mass v that starts at 1
    gathers in the same way, so dividing by it undoes that (push-sum, Kempe et al. 2003).
    """

    is_push_sum = True

    def step(self, cohort: Cohort, gossip: Gossip) -> None:
        log_mass, update = cohort.state("log_mass", 1), cohort.local_update()
        mass = log_mass.exp()
        cohort.weights.mul_(mass)
        cohort.apply(update)
        gossip.mix(cohort.weights, mass)
        cohort.weights.div_(mass)
        log_mass.copy_(mass.log())

    def metrics(self, cohort: Cohort) -> dict[str, Tensor]:
        return {"inverse_mass": cohort.state("log_mass", 1).neg().exp()}
