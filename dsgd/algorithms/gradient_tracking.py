"""Gradient tracking: each worker follows an estimate of all workers' mean gradient."""

from torch import Tensor

from dsgd.algorithms import Cohort, Gossip


class GradientTracking:
    """Y ← Y + G − G_last, W ← P(W − ηY), Y ← PY (DSGT, Pu & Nedić 2021). It sends two models."""

    state_rows = 2

    def step(self, cohort: Cohort, gossip: Gossip) -> None:
        tracker, last = cohort.state("tracker"), cohort.state("last_gradient")
        gradient = cohort.gradient().rows
        tracker.sub_(last).add_(gradient)
        last.copy_(gradient)
        cohort.apply(cohort.update_along(tracker))
        gossip.mix(cohort.weights, tracker)

    def metrics(self, cohort: Cohort) -> dict[str, Tensor]:
        return {"tracker_norm": cohort.state("tracker").norm(dim=1)}
