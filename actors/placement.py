"""Reserving a layout's cores or GPUs on the connected cluster."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from actors import cluster
from actors.layout import Layout, plan_layout, wants_gpus
from dsgd.errors import ClusterError
from dsgd.problem import Problem

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 3.0
"""How long one plan may take to be placed, before one is made from what is free."""


@contextmanager
def reserved(problem: Problem, *, release: bool = True) -> Iterator[tuple[Layout, PlacementGroup]]:
    """One bundle for each actor: on the whole cluster if it is idle, else on what is free."""
    experiment = problem.experiment
    gpus = wants_gpus(experiment.device, cluster.nodes(free=False))
    kind, limit = "GPU" if gpus else "core", experiment.cluster.wait_seconds
    deadline = time.monotonic() + limit
    attempt = 0
    while attempt < 2 or time.monotonic() < deadline:
        if attempt == 2:
            log.info("Waiting up to %g s for a free %s on the cluster.", limit, kind)
        layout = plan_layout(problem, cluster.nodes(free=attempt > 0), gpus)
        attempt += 1
        if layout is None:
            time.sleep(0.5)
            continue
        bundle = {"CPU": layout.cpus, "GPU": layout.gpus}
        group = placement_group([{k: v for k, v in bundle.items() if v}] * layout.actors, "PACK")
        placed = False
        try:
            if placed := group.wait(PATIENCE_SECONDS):
                yield layout, group
                return
        finally:
            if release or not placed:
                remove_placement_group(group)
    raise ClusterError(
        f"the cluster had no free {kind} for {limit:g} s. "
        "Stop other jobs, add nodes, or raise cluster.wait_seconds."
    )
