"""How a sweep's trials divide the cluster."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from actors.capacity import Capacity, settled
from actors.layout import Layout, divide, least_layout
from actors.spreading import Spreading
from dsgd import Experiment, memory
from dsgd.footprint import Footprint
from dsgd.problem import Problem
from tune_spaces.points import Point, blamed_on_point

MAX_PENDING = 200
"""Trials that ask at once for room from an autoscaler whose limits are unknown."""


@dataclass
class Needs:
    """The largest need of memory among the trials that get one layout."""

    largest: dict[tuple[Any, ...], Footprint] = field(default_factory=dict)

    def add(self, problem: Problem) -> None:
        need, key = memory.footprint(problem), _request(problem.experiment)
        self.largest[key] = max(need, self.largest.get(key, need), key=Footprint.total_bytes)


@dataclass(frozen=True)
class Division:
    capacity: Capacity
    wanted: int | str
    """`concurrent_trials`."""
    useful: int
    """The most trials that the search can keep busy."""
    state_bytes: int
    """Of the largest trial, without its data."""
    needs: Needs = field(default_factory=Needs)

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
        layout = self.capacity.required(experiment, partial(divide, experiment, runs=runs), runs)
        if need := self.needs.largest.get(_request(experiment)):
            return Spreading(need, experiment.cluster, runs).required(layout, self.capacity)
        return layout

    def plan(self, points: Sequence[Point]) -> tuple[int, list[Layout]]:
        """The most trials at once, and the layouts that they have."""
        requests, layouts = _requests(points), []
        for point in requests:
            with blamed_on_point(point.params if len(requests) > 1 else {}):
                layouts.append(self.layout(point.experiment))
        return max(self.at_once(point.experiment) for point in requests), layouts

    def sharing(self, problem: Problem) -> Problem:
        """The problem, told how much of a machine's memory is its own."""
        layout, nodes = self.layout(problem.experiment), self.capacity.full or self.capacity.present
        neighbours = max(layout.room([node]) for node in nodes) // layout.actors
        neighbours = min(neighbours, self.at_once(problem.experiment))
        return replace(problem, machine_share=1 / max(1, neighbours))


def settled_capacity(points: Sequence[Point]) -> Capacity:
    experiments = [point.experiment for point in _requests(points)]
    return settled(
        experiments[0], lambda found: all(found.layout(e, partial(divide, e)) for e in experiments)
    )


def _requests(points: Sequence[Point]) -> list[Point]:
    """One point for each thing that is asked of the cluster."""
    return list({_request(point.experiment): point for point in points}.values())


def _request(experiment: Experiment) -> tuple[Any, ...]:
    return experiment.cluster, experiment.device, experiment.workers
