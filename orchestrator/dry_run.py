"""`--dry-run`: check everything, and estimate the cost, without training or writing."""

import math
from dataclasses import dataclass

import torch

from actors import cluster
from actors.embedded import this_machine
from actors.layout import Layout, plan_layout, round_seconds, wants_gpus
from dsgd import Experiment, cost
from dsgd.errors import ClusterError
from dsgd.preparation import prepare
from dsgd.problem import Problem, evaluated_examples
from dsgd.training.trainer import choose_device
from orchestrator.runs import check_devices, local_layout

PROCESS_BYTES = 500 * 10**6
"""Python with torch loaded, and a batch's activations."""


@dataclass(frozen=True)
class Estimate:
    problem: Problem
    actors: int
    layout: str
    seconds: float | None
    """Training and evaluation, without start-up. None for GPUs that this machine lacks."""
    memory_bytes: int


def estimate(experiment: Experiment, local: bool) -> Estimate:
    check_devices(experiment, local)
    problem = prepare(experiment)
    if local:
        device = choose_device(experiment.device)
        layout = Layout(1, torch.get_num_threads(), gpus=int(device.type == "cuda"))
        actors, text = 0, local_layout(device)
    else:
        layout = _planned(problem)
        actors, text = layout.actors, str(layout)
    memory = cost.state_bytes(problem) + (actors + 1) * PROCESS_BYTES
    return Estimate(problem, actors, text, _seconds(problem, layout), memory)


def _planned(problem: Problem) -> Layout:
    nodes = [this_machine()]
    if address := cluster.find_cluster(problem.experiment.cluster.address):
        with cluster.connected(address):
            nodes = cluster.nodes(free=False)
    layout = plan_layout(problem, nodes, wants_gpus(problem.experiment.device, nodes))
    if layout is None:
        raise ClusterError("the cluster has no node with a core.")
    return layout


def _seconds(problem: Problem, layout: Layout) -> float | None:
    if layout.gpus and not torch.cuda.is_available():
        return None
    experiment = problem.experiment
    slowdown = 1 / layout.gpus if layout.gpus else torch.get_num_threads() / layout.cpus
    batch = slowdown * cost.time_one_batch(problem, torch.device("cuda" if layout.gpus else "cpu"))
    step = math.ceil(experiment.workers / layout.actors) * batch + round_seconds(problem, layout)
    evaluations = 1 + math.ceil(experiment.steps / int(experiment.eval.every))
    batches = evaluated_examples(experiment, problem.splits) / experiment.batch_size
    return experiment.steps * step + evaluations * batches / layout.actors * batch / 3
