"""How a sweep's trials divide the cluster."""

from dataclasses import dataclass, replace
from functools import partial

from actors.capacity import Capacity
from actors.layout import Layout, divide, least_layout
from dsgd import Experiment, memory
from dsgd.problem import Problem

MAX_PENDING = 200
"""Trials that ask at once for room from an autoscaler whose limits are unknown."""


@dataclass(frozen=True)
class Division:
    capacity: Capacity
    wanted: int | str
    """`concurrent_trials`."""
    useful: int
    """The most trials that the search can keep busy."""
    state_bytes: int
    """Of the largest trial, without its data."""

    def at_once(self, experiment: Experiment) -> int:
        if isinstance(self.wanted, int):
            return min(self.wanted, self.useful)
        if self.capacity.unbounded:
            return min(MAX_PENDING, self.useful)
        least = least_layout(experiment.cluster, self.capacity.wants_gpus(experiment))
        each = memory.PROCESS_BYTES + (0 if least.gpus else self.state_bytes / least.actors)
        nodes = self.capacity.full or self.capacity.present
        actors = sum(min(least.room([node]), node.memory_bytes / each) // 1 for node in nodes)
        return max(1, min(int(actors) // least.actors, self.useful))

    def layout(self, experiment: Experiment) -> Layout:
        """Raises `InputError` if the trial can never be placed."""
        runs = self.at_once(experiment)
        return self.capacity.required(experiment, partial(divide, experiment, runs=runs), runs)

    def sharing(self, problem: Problem) -> Problem:
        """The problem, told how much of a machine's memory is its own."""
        layout, nodes = self.layout(problem.experiment), self.capacity.full or self.capacity.present
        neighbours = max(layout.room([node]) for node in nodes) // layout.actors
        neighbours = min(neighbours, self.at_once(problem.experiment))
        return replace(problem, machine_share=1 / max(1, neighbours))


def fits(capacity: Capacity, experiment: Experiment) -> bool:
    return capacity.layout(experiment, partial(divide, experiment)) is not None
