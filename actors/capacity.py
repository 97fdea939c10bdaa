"""What a cluster has, what it may still get, and so whether a request can ever be met."""

import json
import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import psutil
import ray
import yaml
from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
from ray._private.state import available_resources_per_node
from ray.experimental.internal_kv import internal_kv_get_gcs_client

from actors.embedded import is_embedded, this_machine
from actors.layout import Layout, Node, amount, least_layout
from dsgd.errors import ClusterError, InputError
from dsgd.memory import gpu_bytes
from dsgd.settings import ClusterSettings, Experiment

log = logging.getLogger(__name__)

JOINING_SECONDS = 30.0
"""A cluster that gained a node this recently may be about to gain more."""

Plan = Callable[[Sequence[Node], bool], Layout | None]
"""From the nodes, and whether to use their GPUs."""


@dataclass(frozen=True)
class Capacity:
    present: list[Node]
    full: list[Node] = field(default_factory=list)
    """The cluster at its largest, if its autoscaler's limits are known."""
    unbounded: bool = False
    """An autoscaler may add nodes that are not known."""
    promised: int = 0
    """The nodes that it was started with."""
    joining: bool = False

    def wants_gpus(self, experiment: Experiment) -> bool:
        if experiment.device == "auto" and experiment.cluster.gpus_per_actor == "auto":
            return any(node.gpus for node in (*self.present, *self.full))
        return experiment.device != "cpu"

    def layout(self, experiment: Experiment, plan: Plan, runs: int = 1) -> Layout | None:
        """Actors share a core or a GPU only if the cluster cannot grow to give each its own."""
        gpus = self.wants_gpus(experiment)
        least = least_layout(experiment.cluster, gpus)
        now, later = least.room(self.present), least.room(self.full)
        if now < runs * least.actors and (self.unbounded or later > max(now, least.actors - 1)):
            return least
        return plan(self.present, gpus) or plan(self.full, gpus)

    def required(self, experiment: Experiment, plan: Plan, runs: int = 1) -> Layout:
        """As `layout`, but refuses what can never be placed."""
        if layout := self.layout(experiment, plan, runs):
            return layout
        gpus, settings = self.wants_gpus(experiment), experiment.cluster
        nodes, least = self.full or self.present, least_layout(settings, gpus)
        has = f"{'can grow to' if self.full else 'has'} {described(nodes)}"
        if gpus and not any(node.gpus for node in nodes):
            key = "device" if settings.gpus_per_actor == "auto" else "cluster.gpus_per_actor"
            raise InputError(
                f"{key}: a GPU was asked for, and the cluster has no GPU. It {has}. Use device=cpu."
            )
        key = "gpus" if settings.cpus_per_actor == "auto" and gpus else "cpus"
        cores = f" and {amount(least.cpus, 'core')}" * (gpus and least.cpus > 0)
        raise InputError(
            f"cluster.{key}_per_actor: there can never be room for {least}{cores}. "
            f"The cluster {has}, which hold{'s' * (len(nodes) == 1)} {least.room(nodes)}. "
            "Ask for less, or add nodes."
        )


def nodes(*, free: bool = False) -> list[Node]:
    """The connected cluster's nodes, with all their resources or those not in use."""
    alive = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    held = available_resources_per_node() if free else alive
    found = [_node(held.get(node_id, {})) for node_id in sorted(alive)]
    if not is_embedded():
        return found
    # Ray counts only the memory that was free as it started, after the data was read.
    (own,) = unstarted().present
    return [
        replace(node, other_bytes=own.ram_bytes - node.memory_bytes, gpu_bytes=own.gpu_bytes)
        for node in found
    ]


def unstarted() -> Capacity:
    """What an embedded cluster would have."""
    return Capacity([replace(this_machine(), gpu_bytes=gpu_bytes())])


def described(some: Sequence[Node]) -> str:
    kinds = Counter((node.cpus, node.gpus) for node in some)
    return ", ".join(
        f"{amount(count, 'node')} with {amount(cpus, 'core')}"
        + f" and {amount(gpus, 'GPU')}" * (gpus > 0)
        for (cpus, gpus), count in sorted(kinds.items(), reverse=True)
    )


def settled(experiment: Experiment, fits: Callable[[Capacity], object]) -> Capacity:
    """The connected cluster's capacity, once the nodes that are on their way have joined."""
    settings, said = experiment.cluster, ""
    deadline = time.monotonic() + settings.wait_seconds
    while True:
        found = survey(settings)
        count, wanted = len(found.present), settings.nodes or found.promised
        if count < wanted:
            if is_embedded():
                raise InputError(f"cluster.nodes: an embedded cluster has 1 node, not {wanted}.")
            news = f"{count} of {wanted} nodes have joined"
            way = f"Check their logs, or set cluster.nodes={count} to go on without the rest."
        elif not any(node.cpus for node in (*found.present, *found.full)) and not found.unbounded:
            news, way = "no node with a core has joined", "Add nodes."
        elif found.joining and not fits(found) and time.monotonic() < deadline:
            news, way = f"the cluster is new, and so far has only {described(found.present)}", ""
        else:
            return found
        if way and time.monotonic() > deadline:
            raise ClusterError(f"after {settings.wait_seconds:g} s, {news}. {way}")
        if news != said:
            log.info("Waiting for nodes: %s.", said := news)
        time.sleep(0.5)


def survey(settings: ClusterSettings) -> Capacity:
    """A stated number of nodes is taken as the cluster's size, unless its limits are known."""
    present = nodes()
    if is_embedded():
        return Capacity(present)
    found = from_cluster_file(config, present) if (config := _cluster_file()) else _sensed(present)
    return replace(found, unbounded=False) if settings.nodes else found


def _cluster_file() -> dict[str, Any] | None:
    """The one that this cluster's autoscaler follows, if that runs on this machine."""
    session, option = ray.get_runtime_context().get_session_name(), "--autoscaling-config="
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        paths = [word.removeprefix(option) for word in words if word.startswith(option)]
        if paths and any(session in word for word in words):
            with suppress(OSError, psutil.Error):  # another user's
                return yaml.safe_load(Path(process.cwd(), Path(paths[0]).expanduser()).read_bytes())
    return None


def _sensed(present: list[Node]) -> Capacity:
    client = internal_kv_get_gcs_client()
    known = list(client.get_all_node_info().values())
    joining = time.time() - max(node.start_time_ms for node in known) / 1000 < JOINING_SECONDS
    # Ray's second autoscaler marks its nodes. The first reports their types, which on a cluster
    # that does not scale are made up from the nodes' ids.
    status = json.loads(client.internal_kv_get(DEBUG_AUTOSCALING_STATUS.encode(), None) or "{}")
    kinds = status.get("autoscaler_report", {}).get("active_nodes", {})
    scales = any(n.instance_id for n in known) or any(not k.startswith("node_") for k in kinds)
    return Capacity(present, unbounded=scales, joining=joining)


def from_cluster_file(config: Mapping[str, Any], present: list[Node]) -> Capacity:
    """Own hosts state no resources, so what they bring is known only once they have joined."""
    kinds = config["available_node_types"]
    most = config.get("max_workers", 0)
    promised = 1 + min(most, sum(kind.get("min_workers", 0) for kind in kinds.values()))
    workers = [kind for kind in kinds.values() for _ in range(kind.get("max_workers", most))]
    if not all("CPU" in kind.get("resources", {}) for kind in workers):
        return Capacity(present, unbounded=len(present) <= most, promised=promised)
    head = _node(kinds[config["head_node_type"]].get("resources", {}))
    largest = sorted(
        (_node(kind["resources"]) for kind in workers), key=lambda n: (-n.gpus, -n.cpus)
    )
    return Capacity(present, [head, *largest[:most]] if workers else [], promised=promised)


def _node(resources: Mapping[str, float]) -> Node:
    cpus, gpus = resources.get("CPU", 0), int(resources.get("GPU", 0))
    store = resources.get("object_store_memory", 0)
    return Node(cpus, gpus, resources.get("memory", math.inf), store)
