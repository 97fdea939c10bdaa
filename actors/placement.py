"""Reserving a run's cores or GPUs on the connected cluster."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from actors import capacity
from actors.capacity import Capacity
from actors.cluster import find_cluster
from actors.layout import Layout, plan_layout
from actors.spreading import Spreading
from dsgd.errors import ClusterError
from dsgd.memory import footprint
from dsgd.problem import Problem

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 3.0
"""How long one plan may take to be placed, before one is made from what is free."""


def planned(problem: Problem, cluster: Capacity) -> Layout:
    """On the idle cluster. Raises `InputError` if its cores, GPUs or memory can never do."""
    experiment = problem.experiment
    layout = cluster.required(experiment, partial(plan_layout, problem))
    return Spreading(footprint(problem), experiment.cluster).required(layout, cluster)


def check_before_start(problem: Problem) -> None:
    """Refuse what an embedded cluster could not hold, without the wait for Ray to start."""
    if not find_cluster(problem.experiment.cluster.address):
        planned(problem, capacity.unstarted())


@contextmanager
def reserved(problem: Problem, *, release: bool = True) -> Iterator[tuple[Layout, PlacementGroup]]:
    """One bundle for each actor: on the whole cluster if it is idle, else on what is free."""
    experiment, plan = problem.experiment, partial(plan_layout, problem)
    spreading = Spreading(footprint(problem), experiment.cluster)

    def fits(found: Capacity) -> Layout | None:
        layout = found.layout(experiment, plan)
        return layout and spreading.within(layout, found)

    cluster = capacity.settled(experiment, fits)
    layout = spreading.required(cluster.required(experiment, plan), cluster)
    waiting = Waiting(experiment.cluster.wait_seconds)
    grows = layout.room(cluster.present) < layout.actors
    group, placed = placement_group(layout.bundles, "PACK"), False
    try:
        while not (placed := group.wait(PATIENCE_SECONDS)):  # a pending group drives an autoscaler
            free = [] if grows else capacity.nodes(free=True)
            smaller = plan(free, layout.gpus > 0)
            smaller = smaller and spreading.over(smaller, free)
            if smaller in (None, layout):
                waiting.note(layout)
            else:
                remove_placement_group(group)
                layout, group = smaller, placement_group(smaller.bundles, "PACK")
        yield layout, group
    finally:
        if release or not placed:
            remove_placement_group(group)


class Waiting:
    """Says once why nothing runs, and gives up after the limit."""

    def __init__(self, limit: float) -> None:
        self._limit, self._deadline, self._said = limit, time.monotonic() + limit, False

    def note(self, layout: Layout) -> None:
        if time.monotonic() > self._deadline:
            kind = "GPU" if layout.gpus else "core"
            raise ClusterError(
                f"the cluster had no free {kind} for {self._limit:g} s. "
                "Stop other jobs, add nodes, or raise cluster.wait_seconds."
            )
        if not self._said:
            nodes, self._said = capacity.nodes(), True
            cause = "is busy" if layout.room(nodes) >= layout.actors else "must grow"
            log.info(
                "Waiting up to %g s for room for %s. The cluster has %s, and %s.",
                *(self._limit, layout, capacity.described(nodes), cause),
            )
