"""Keeping a run's actors within the memory of their nodes and GPUs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from actors.capacity import Capacity
from actors.layout import Layout, Node, amount, least_layout, sized
from dsgd.footprint import Footprint, gigabytes
from dsgd.settings import ClusterSettings


@dataclass(frozen=True)
class Spreading:
    need: Footprint
    settings: ClusterSettings
    runs: int = 1
    """Like this one, that may share the nodes."""

    def required(self, layout: Layout, cluster: Capacity) -> Layout:
        """As `within`, but refuses what can never fit."""
        if found := self.within(layout, cluster):
            return found
        nodes, need, gpus = _usable(layout, _at_its_largest(cluster)), self.need, layout.gpus > 0
        room = f"the cluster has {gigabytes(sum(node.ram_bytes for node in nodes))}"
        room += f" on {amount(len(nodes), 'node')}"
        if gpus and (each := max(node.gpu_bytes for node in nodes)) < math.inf:
            room += f", with {gigabytes(each)} on a GPU"
        way_out = "Add nodes, or make it smaller."
        if self.settings.actors != "auto":
            way_out = f"With cluster.actors={layout.actors}, each takes "
            way_out += f"{gigabytes(need.actor_bytes(layout.actors, False))}. Change that, or "
            way_out += "add nodes, or make it smaller."
        total = need.total_bytes(layout.actors)
        raise need.refusal(total, room, way_out + " An actor cannot span two GPUs." * gpus)

    def within(self, layout: Layout, cluster: Capacity) -> Layout | None:
        """On the nodes that are there, or else on as few more as an autoscaler may add."""
        largest = _at_its_largest(cluster)
        if layout.room(largest) < layout.actors:
            return layout  # its nodes are yet to come, and their memory is unknown
        choices = [cluster.present, largest]
        if cluster.unbounded:
            best = max(_usable(layout, largest), key=lambda node: node.ram_bytes)
            doublings = range(self.need.workers.bit_length() + 1)
            choices += [largest + [best] * 2**k for k in doublings]
        return next(filter(None, (self.over(layout, nodes) for nodes in choices)), None)

    def over(self, layout: Layout, nodes: Sequence[Node]) -> Layout | None:
        """The layout itself if it cannot overfill a node, or else the nearest that fits."""
        nodes = _usable(layout, nodes)
        if not nodes or self._held(replace(layout, actors=self.need.workers), nodes) == 0:
            return None
        for candidate in self._candidates(layout, nodes):
            # Ray's `memory` is only a part of a node's, so a reservation of the true need would
            # not be granted. This one is just large enough to keep further actors off each node.
            crowded = (
                node.memory_bytes / (most + 1) * 1.001
                for node in nodes
                if (most := self._held(candidate, [node])) < self._crowd(candidate, node)
            )
            reserving = replace(candidate, memory_bytes=int(max(crowded, default=0)))
            if min(reserving.room(nodes), self._held(reserving, nodes)) >= reserving.actors:
                return reserving
        return None

    def _candidates(self, layout: Layout, nodes: Sequence[Node]) -> Iterator[Layout]:
        """More actors spread the workers, and fewer save their own copies of the model."""
        gpus, counts = layout.gpus > 0, [layout.actors]
        if self.settings.actors == "auto":
            most = min(self.need.workers, least_layout(self.settings, gpus).room(nodes))
            counts += [*range(layout.actors + 1, most + 1), *range(layout.actors - 1, 0, -1)]
        for count in counts:
            found = layout if count == layout.actors else sized(self.settings, nodes, gpus, count)
            if self._held(found, nodes) >= count:
                yield found
                if self.settings.cpus_per_actor == "auto":  # a large node may have few cores
                    yield from (replace(found, cpus=k) for k in range(int(found.cpus) - 1, 0, -1))

    def _crowd(self, layout: Layout, node: Node) -> int:
        """The most actors that Ray might put on the node."""
        return min(layout.room([node]), layout.actors * self.runs)

    def _held(self, layout: Layout, nodes: Sequence[Node]) -> float:
        """How many of the layout's actors the nodes' memory holds."""
        need, gpus = self.need, layout.gpus > 0
        each, most = need.actor_bytes(layout.actors, gpus), layout.actors * self.runs
        sharing = min(int(1 / layout.gpus + 1e-9), most) if gpus else 0
        on_a_gpu = sharing * need.gpu_bytes(layout.actors)
        return sum(
            int(min(max(node.ram_bytes - need.node_bytes, 0) / each, most))
            for node in nodes
            if on_a_gpu <= node.gpu_bytes
        )


def _usable(layout: Layout, nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if (node.gpus if layout.gpus else node.cpus >= 1)]


def _at_its_largest(cluster: Capacity) -> list[Node]:
    """A cluster file seldom states memory, so a node is taken to be like those that have joined."""
    joined = {(node.cpus, node.gpus): node for node in cluster.present}
    return [joined.get((node.cpus, node.gpus), node) for node in cluster.full] or cluster.present
