"""Reserving a run's cores or GPUs on the connected cluster."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from actors import capacity
from actors.layout import Layout, plan_layout
from dsgd.errors import ClusterError
from dsgd.problem import Problem

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 3.0
"""How long one plan may take to be placed, before one is made from what is free."""


@contextmanager
def reserved(problem: Problem, *, release: bool = True) -> Iterator[tuple[Layout, PlacementGroup]]:
    """One bundle for each actor: on the whole cluster if it is idle, else on what is free."""
    experiment, plan = problem.experiment, partial(plan_layout, problem)
    cluster = capacity.settled(experiment, lambda found: found.layout(experiment, plan))
    layout, waiting = cluster.required(experiment, plan), Waiting(experiment.cluster.wait_seconds)
    grows = layout.room(cluster.present) < layout.actors
    group, placed = placement_group(layout.bundles, "PACK"), False
    try:
        while not (placed := group.wait(PATIENCE_SECONDS)):  # a pending group drives an autoscaler
            smaller = None if grows else plan(capacity.nodes(free=True), layout.gpus > 0)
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
