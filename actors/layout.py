"""How many actors a run gets, and what each of them reserves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dsgd.cost import CORE_FLOPS, flops_per_batch
from dsgd.memory import row_bytes
from dsgd.problem import Problem
from dsgd.settings import ClusterSettings, Experiment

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
    memory_bytes: float = math.inf
    """Ray's resource of that name."""
    other_bytes: float = 0
    """The rest of its memory, which Ray sets aside for the object store."""
    gpu_bytes: float = math.inf
    """Of one GPU. Ray does not report it."""

    @property
    def ram_bytes(self) -> float:
        return self.memory_bytes + self.other_bytes


@dataclass(frozen=True)
class Layout:
    actors: int
    cpus: float
    """For each actor; a fraction if they share cores."""
    gpus: float = 0
    memory_bytes: int = 0
    """Reserved only where a node could not hold all the actors that its cores would."""

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    @property
    def bundles(self) -> list[dict[str, float]]:
        """Of a placement group."""
        each = {"CPU": self.cpus, "GPU": self.gpus, "memory": self.memory_bytes}
        return [{name: size for name, size in each.items() if size}] * self.actors

    def room(self, nodes: Sequence[Node]) -> int:
        """How many such actors the nodes hold. A share of a GPU never spans two."""

        def held(have: float, each: float) -> float:
            return int(have / each + 1e-9) if each and have < math.inf else math.inf

        on_gpus = [n.gpus * held(1, self.gpus) if self.gpus else math.inf for n in nodes]
        on_cores = [held(node.cpus, self.cpus) for node in nodes]
        in_memory = [held(node.memory_bytes, self.memory_bytes) for node in nodes]
        return int(sum(map(min, on_cores, on_gpus, in_memory)))

    def __str__(self) -> str:
        held = amount(self.gpus, "GPU") if self.gpus else amount(self.cpus, "core")
        return f"1 actor on {held}" if self.actors == 1 else f"{self.actors} actors, each on {held}"


def amount(count: float, unit: str) -> str:
    if 0 < count < 1:
        parts = 1 / count
        return f"{f'1/{parts:.0f}' if parts % 1 < 0.02 else f'{count:g}'} of a {unit}"
    return f"{count:g} {unit}{'s' * (count != 1)}"


def least_layout(settings: ClusterSettings, gpus: bool) -> Layout:
    """What the settings ask for. Where they are silent: one actor, on one GPU or one core."""
    actors, cpus, share = settings.actors, settings.cpus_per_actor, settings.gpus_per_actor
    return Layout(
        1 if actors == "auto" else actors,
        int(not gpus) if cpus == "auto" else cpus,
        (1 if share == "auto" else share) * gpus,
    )


def plan_layout(problem: Problem, nodes: Sequence[Node], gpus: bool) -> Layout | None:
    """A run's layout on these nodes, or None if they have no room for it."""
    experiment = problem.experiment
    lone = divide(experiment, nodes, gpus)
    if gpus or lone is None or experiment.cluster.actors != "auto":
        return lone
    slots = sum(-(-int(node.cpus) // USEFUL_THREADS) for node in nodes)
    if experiment.cluster.cpus_per_actor != "auto":
        slots = lone.room(nodes)
    if (slots := min(slots, experiment.workers)) <= 1:
        return lone
    core_seconds = flops_per_batch(problem) / CORE_FLOPS

    def step_seconds(layout: Layout) -> float:
        held = math.ceil(experiment.workers / layout.actors)
        compute = held * core_seconds / min(layout.cpus, USEFUL_THREADS)
        return compute + 2 * round_seconds(problem, layout)  # a clear gain, or none is tried

    layouts = (sized(experiment.cluster, nodes, False, count) for count in range(1, slots + 1))
    return min(layouts, key=step_seconds)


def divide(
    experiment: Experiment, nodes: Sequence[Node], gpus: bool, runs: int = 1
) -> Layout | None:
    """The layout of each of `runs` runs that share the nodes, or None if not even one fits."""
    settings = experiment.cluster
    nodes = [node for node in nodes if (node.gpus if gpus else node.cpus >= 1)]
    if not nodes:
        return None
    least = least_layout(settings, gpus)
    actors = least.actors
    if gpus and settings.actors == "auto" and (runs == 1 or least.gpus == 1):
        actors = min(experiment.workers, max(1, least.room(nodes) // runs))
    layout = replace(sized(settings, nodes, gpus, actors * runs), actors=actors)
    return layout if layout.room(nodes) >= actors else None


def round_seconds(problem: Problem, layout: Layout) -> float:
    """A rough cost of one round of gossip between actors, with two rows to send."""
    if layout.actors == 1:
        return 0.0
    return ROUND_SECONDS + 2 * row_bytes(problem) / LINK_BYTES_PER_SECOND


def sized(settings: ClusterSettings, nodes: Sequence[Node], gpus: bool, actors: int) -> Layout:
    """The largest equal shares for that many actors, where the settings do not fix them."""
    cpus, share = settings.cpus_per_actor, settings.gpus_per_actor
    if not gpus:
        cores = [int(node.cpus) for node in nodes]
        return Layout(actors, _cores_each(cores, actors) if cpus == "auto" else cpus)
    if share == "auto":
        share = _floored(1 / math.ceil(actors / sum(node.gpus for node in nodes)))
    if cpus == "auto":
        each = (node.cpus / (node.gpus * int(1 / share + 1e-9)) for node in nodes)
        cpus = _floored(min(CORES_PER_GPU_ACTOR, *each))
    return Layout(actors, cpus, share)


def _cores_each(cores: Sequence[int], actors: int) -> float:
    for each in range(max(cores), 0, -1):
        if sum(count // each for count in cores) >= actors:
            return each
    return _floored(1 / math.ceil(actors / sum(cores)))


def _floored(amount: float) -> float:
    """Ray counts in ten-thousandths, and takes fractions only below 1."""
    return int(amount) if amount >= 1 else math.floor(amount * 10_000) / 10_000
