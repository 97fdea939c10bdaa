"""`--dry-run`: check everything, and estimate the cost, without training or writing."""

import math
from dataclasses import dataclass

import torch

from actors import capacity, cluster
from actors.capacity import Capacity
from actors.layout import Layout, round_seconds
from actors.placement import planned
from dsgd import Experiment, memory
from dsgd.preparation import prepare
from dsgd.problem import Problem, evaluated_examples
from dsgd.theory import curvature
from dsgd.training.loop import total_steps
from dsgd.training.shelf import Shelf
from dsgd.training.timing import time_one_batch
from dsgd.training.trainer import choose_device
from orchestrator.engines import local_layout
from orchestrator.session import check_devices


@dataclass(frozen=True)
class Estimate:
    problem: Problem
    actors: int
    layout: str
    seconds: float | None
    """Training and evaluation, without start-up or control's extra rounds.
    None for GPUs that this machine lacks."""
    memory_bytes: int
    disk_bytes: int
    """For the twins that do not fit in memory."""


def estimate(experiment: Experiment, local: bool) -> Estimate:
    check_devices(experiment, on_ray=not local)
    problem = prepare(experiment)
    if local:
        memory.check_fits(problem)
        device = choose_device(experiment.device)
        layout = Layout(1, torch.get_num_threads(), gpus=int(device.type == "cuda"))
        actors, text = 0, local_layout(device)
    else:
        layout = planned(problem, surveyed(experiment))
        actors, text = layout.actors, str(layout)
    waiting, budget = memory.waiting_bytes(problem), int(memory.shelf_budget(problem))
    if local or not cluster.find_cluster(experiment.cluster.address):  # other disks are unknown
        Shelf(budget, experiment.stability.folder).check_room(waiting)
    kept = min(waiting, budget)
    total = int(memory.footprint(problem).total_bytes(layout.actors))
    total += kept * (experiment.stability.memory_gb == "auto")
    total += memory.PROCESS_BYTES * (1 if local else 2)  # the shared libraries, and the driver
    return Estimate(problem, actors, text, seconds(problem, layout), total, waiting - kept)


def surveyed(experiment: Experiment) -> Capacity:
    """The cluster as it is now, without starting one."""
    if address := cluster.find_cluster(experiment.cluster.address):
        with cluster.connected(address):
            return capacity.survey(experiment.cluster)
    return capacity.unstarted()


def seconds(problem: Problem, layout: Layout) -> float | None:
    if layout.gpus and not torch.cuda.is_available():
        return None
    experiment = problem.experiment
    slowdown = 1 / layout.gpus if layout.gpus else torch.get_num_threads() / layout.cpus
    batch = slowdown * time_one_batch(problem, torch.device("cuda" if layout.gpus else "cpu"))
    step = math.ceil(experiment.workers / layout.actors) * batch + round_seconds(problem, layout)
    evaluations = 1 + math.ceil(experiment.steps / int(experiment.eval.every))
    batches = _scored_examples(problem) / experiment.batch_size
    measuring = evaluations * batches / 3 + curvature.extra_batches(problem)
    return total_steps(problem) * step + measuring / layout.actors * batch


def _scored_examples(problem: Problem) -> float:
    """Forward passes in one evaluation."""
    experiment, stability = problem.experiment, problem.experiment.stability
    train = evaluated_examples(experiment, {"train": problem.splits["train"]})
    every = evaluated_examples(experiment, problem.splits)
    of_a_worker = every if experiment.eval.workers else train * stability.bounds
    # A gradient of one example takes about as long as a third of a batch's.
    gradients = min(stability.gradient_examples or train, train) * experiment.batch_size
    probes = (stability.twins + 1) * len(problem.pairs.probes) if problem.pairs else 0
    return every + experiment.workers * of_a_worker + probes + gradients * stability.bounds
