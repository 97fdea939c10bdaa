"""How many actors a run gets, and what each of them reserves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dsgd.cost import CORE_FLOPS, flops_per_batch
from dsgd.errors import InputError
from dsgd.memory import row_bytes
from dsgd.problem import Problem

ROUND_SECONDS = 0.01
"""What a round through the object store costs an actor, however small the message."""
LINK_BYTES_PER_SECOND = 1e9
USEFUL_THREADS = 8
"""Beyond about this many, torch's threads add little to one batch."""
CORES_PER_GPU_ACTOR = 4


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: int = 0


@dataclass(frozen=True)
class Layout:
    actors: int
    cpus: float
    """For each actor; a fraction if they share cores."""
    gpus: float = 0

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    def __str__(self) -> str:
        amount, unit = (self.gpus, "GPU") if self.gpus else (self.cpus, "core")
        held = f"{amount:g} {unit}{'s' * (amount > 1)}"
        if amount < 1:
            held = f"1/{round(1 / amount)} of a {unit}"
        return f"1 actor on {held}" if self.actors == 1 else f"{self.actors} actors, each on {held}"


def wants_gpus(device: str, nodes: Sequence[Node]) -> bool:
    present = any(node.gpus for node in nodes)
    if device == "cuda" and not present:
        raise InputError("device: cuda was asked for, and the cluster has no GPU. Use device=cpu.")
    return present and device != "cpu"


def plan_layout(problem: Problem, nodes: Sequence[Node], gpus: bool) -> Layout | None:
    """The layout on these nodes, or None if they have no room at all."""
    workers, asked = problem.experiment.workers, problem.experiment.cluster.actors
    if gpus:
        return _on_gpus([node for node in nodes if node.gpus], workers, asked)
    cores = [int(node.cpus) for node in nodes if node.cpus >= 1]
    if not cores:
        return None
    if asked != "auto":
        return _on_cores(cores, asked)
    slots = min(workers, sum(-(-count // USEFUL_THREADS) for count in cores))
    if slots == 1:
        return _on_cores(cores, 1)
    core_seconds = flops_per_batch(problem) / CORE_FLOPS

    def step_seconds(layout: Layout) -> float:
        held = math.ceil(workers / layout.actors)
        compute = held * core_seconds / min(layout.cpus, USEFUL_THREADS)
        return compute + 2 * round_seconds(problem, layout)  # a clear gain, or none is tried

    return min((_on_cores(cores, count) for count in range(1, slots + 1)), key=step_seconds)


def round_seconds(problem: Problem, layout: Layout) -> float:
    """A rough cost of one round of gossip between actors, with two rows to send."""
    if layout.actors == 1:
        return 0.0
    return ROUND_SECONDS + 2 * row_bytes(problem) / LINK_BYTES_PER_SECOND


def _on_cores(cores: Sequence[int], actors: int) -> Layout:
    for each in range(max(cores), 0, -1):
        if sum(count // each for count in cores) >= actors:
            return Layout(actors, cpus=each)
    return Layout(actors, cpus=_floored(1 / math.ceil(actors / sum(cores))))


def _on_gpus(nodes: Sequence[Node], workers: int, asked: int | str) -> Layout | None:
    total = sum(node.gpus for node in nodes)
    if not total:
        return None
    actors = asked if isinstance(asked, int) else min(workers, total)
    sharing = math.ceil(actors / total)  # a share never spans two GPUs, so it must divide one
    cpus = min(CORES_PER_GPU_ACTOR, *(node.cpus / (node.gpus * sharing) for node in nodes))
    return Layout(actors, cpus=_floored(cpus), gpus=_floored(1 / sharing))


def _floored(amount: float) -> float:
    """Ray counts in ten-thousandths, and takes fractions only below 1."""
    return int(amount) if amount >= 1 else math.floor(amount * 10_000) / 10_000
