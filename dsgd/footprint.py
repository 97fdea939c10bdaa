"""A run's need of memory, part by part, and the message that refuses it."""

import math
from dataclasses import dataclass

from dsgd.errors import InputError

PRIVATE_BYTES = 300 * 10**6
"""Of a process with torch loaded, without the libraries that all processes share."""
LEAST_SHARE = 0.1
"""Smaller parts are not worth changing, so a refusal leaves them out."""


@dataclass(frozen=True)
class Part:
    what: str
    way_out: str
    each_worker: float = 0
    each_process: float = 0
    each_node: float = 0
    on_device: bool = True
    """It is on the GPU, if there is one."""

    def bytes(self, workers: int) -> float:
        return workers * self.each_worker + self.each_process + self.each_node


@dataclass(frozen=True)
class Footprint:
    workers: int
    parts: tuple[Part, ...]

    @property
    def node_bytes(self) -> float:
        """What the actors of a node share."""
        return sum(part.each_node for part in self.parts)

    def actor_bytes(self, actors: int, gpus: bool) -> float:
        """Of the node's own memory, for the largest of that many actors."""
        return PRIVATE_BYTES + self._held(actors, False) + (0 if gpus else self._held(actors, True))

    def gpu_bytes(self, actors: int) -> float:
        return self._held(actors, True)

    def total_bytes(self, actors: int = 1, gpus: bool = False) -> float:
        """With all actors on one node."""
        return self.node_bytes + actors * self.actor_bytes(actors, gpus)

    def refusal(self, need: float, room: str, way_out: str = "") -> InputError:
        """`room` completes "and ..." with what there is."""
        sizes = sorted((p.bytes(self.workers), p.what, p.way_out) for p in self.parts)[::-1]
        least = LEAST_SHARE * sum(size for size, *_ in sizes)
        lines = [
            f"\n  {gigabytes(size)} for {what}: {way}" for size, what, way in sizes if size >= least
        ]
        return InputError(
            f"memory: the run needs about {gigabytes(need)}, and {room}. {way_out}".strip()
            + "".join(lines)
        )

    def _held(self, actors: int, on_device: bool) -> float:
        workers = math.ceil(self.workers / actors)
        parts = (part for part in self.parts if part.on_device == on_device)
        return sum(part.bytes(workers) - part.each_node for part in parts)


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.{0 if size >= 1e11 else 1 if size >= 1e9 else 2}f} GB"
