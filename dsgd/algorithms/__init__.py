"""Update rules. Each is the same code on one process or a hundred."""

from typing import Protocol

from dsgd.training.cohort import Cohort
from dsgd.training.gossip import Gossip

__all__ = ["Algorithm", "Cohort", "Gossip"]


class Algorithm(Protocol):
    """Holds only its arguments. What it must remember goes in `cohort.state`."""

    def step(self, cohort: Cohort, gossip: Gossip) -> None: ...
