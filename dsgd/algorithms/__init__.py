"""Update rules. Each is the same code on one process or a hundred."""

from typing import Protocol

from dsgd.training.cohort import Cohort
from dsgd.training.gossip import Gossip

__all__ = ["Algorithm", "Cohort", "Gossip"]


class Algorithm(Protocol):
    """Holds only its arguments. What it must remember goes in `cohort.state`.

    It may also have:
    - `metrics(cohort)`, which gives named tensors with a number for each worker;
    - `check(experiment, topology)`, which raises `InputError` for what it cannot do;
    - `state_rows`, the size of its state in models, for estimates of memory;
    - `ignores_topology`, if it always averages, or `is_push_sum`, if it can bear imbalance.
    """

    def step(self, cohort: Cohort, gossip: Gossip) -> None: ...
