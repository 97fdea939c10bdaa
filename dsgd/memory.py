"""How much memory a run takes, and how much its waiting twins may."""

import math

import torch

from dsgd.activations import activation_bytes
from dsgd.control.pilot import pilot_steps
from dsgd.footprint import Footprint, Part, gigabytes
from dsgd.machine import machine_bytes
from dsgd.problem import Problem

PROCESS_BYTES = 500 * 10**6
"""Python with torch loaded, and a batch's activations."""
WORKING_ROWS = 5
"""A process's copies of the model: the module, and the consensus model as it is summed."""


def parameter_count(problem: Problem) -> int:
    return sum(parameter.numel() for parameter in problem.network.trainable.values())


def row_bytes(problem: Problem) -> int:
    return parameter_count(problem) * problem.dtype.itemsize


def replica_bytes(problem: Problem) -> int:
    """All workers' weights, and the state of their optimizer and algorithm."""
    rows = 1 + _optimizer_rows(problem) + _algorithm_rows(problem)
    return rows * row_bytes(problem) * problem.experiment.workers


def own_bytes(problem: Problem) -> int:
    """The run that is training, with its gradients, scratch rows and starts."""
    scratch = _scratch_rows(problem) * row_bytes(problem) * problem.experiment.workers
    return replica_bytes(problem) + scratch + sum(rows.nbytes for rows in problem.starts.values())


def state_bytes(problem: Problem) -> int:
    """That, and one copy of the data."""
    return own_bytes(problem) + sum(part.nbytes for part in problem.splits.values())


def waiting_bytes(problem: Problem) -> int:
    """The base run, if it must ever wait, and each twin that will part from it."""
    experiment, pairs = problem.experiment, problem.pairs
    if pairs is None:
        return replica_bytes(problem) * (pilot_steps(experiment) > 0)
    return replica_bytes(problem) * (1 + int((pairs.forks < experiment.steps).sum()))


def shelf_budget(problem: Problem) -> float:
    """The bytes that waiting runs may keep in memory, over all cohorts."""
    wanted = problem.experiment.stability.memory_gb
    if wanted != "auto":
        return wanted * 1e9
    return max(problem.machine_share * machine_bytes() / 2 - state_bytes(problem), 0)


def footprint(problem: Problem) -> Footprint:
    """It errs on the low side, so that what fits is never refused."""
    experiment, row = problem.experiment, row_bytes(problem)
    workers, optimizer = experiment.workers, experiment.optimizer
    buffers = sum(buffer.nbytes for buffer in problem.network.module.buffers())
    frozen = sum(parameter.nbytes for parameter in problem.network.frozen.values())
    # Under `auto`, twins take only what is left.
    is_stated = experiment.stability.memory_gb != "auto"
    waiting = min(waiting_bytes(problem), shelf_budget(problem)) * is_stated
    parts = (
        Part(
            f"the weights and gradients of {workers:,} workers",
            f"use fewer workers, or a model of fewer than {parameter_count(problem):,} parameters",
            each_worker=(1 + _scratch_rows(problem)) * row + buffers,
        ),
        Part(
            f"the state of {optimizer.name}",
            "use optimizer=sgd with optimizer.momentum=0",
            each_worker=_optimizer_rows(problem) * row,
        ),
        Part(
            "the state of the algorithm",
            "use one that keeps none, such as algorithm=awc",
            each_worker=_algorithm_rows(problem) * row,
        ),
        Part(
            "the model and its working copies",
            "use a smaller model",
            each_process=WORKING_ROWS * row + frozen,
        ),
        Part(
            f"the activations of a batch of {experiment.batch_size:,}",
            "lower batch_size",
            each_process=activation_bytes(problem),
        ),
        Part(
            "the workers' own starts",
            "use model.start=same",
            each_node=sum(rows.nbytes for rows in problem.starts.values()),
        ),
        Part(
            "the data",
            "set data.train_size, or data.lazy=true for a Dataset or an image folder",
            each_node=sum(part.nbytes for part in problem.splits.values()),
        ),
        Part(
            "waiting twins",
            "lower stability.twins, or stability.memory_gb so that more wait on disk",
            each_worker=waiting / workers,
            on_device=False,
        ),
    )
    return Footprint(workers, parts)


def check_fits(problem: Problem) -> None:
    """Refuse a run that this process could not hold."""
    need, gpus = footprint(problem), problem.experiment.device != "cpu" and gpu_bytes() < math.inf
    way_out = "Spread its workers over the nodes of a cluster, or make it smaller."
    if (total := need.total_bytes(gpus=gpus)) > machine_bytes():
        raise need.refusal(total, f"this machine has {gigabytes(machine_bytes())}", way_out)
    if gpus and need.gpu_bytes(1) > gpu_bytes():
        raise need.refusal(need.gpu_bytes(1), f"the GPU has {gigabytes(gpu_bytes())}", way_out)


def gpu_bytes() -> float:
    """Of this machine's largest GPU. Infinite without one."""
    gpus = range(torch.cuda.device_count() * torch.cuda.is_available())
    return max((torch.cuda.get_device_properties(k).total_memory for k in gpus), default=math.inf)


def _optimizer_rows(problem: Problem) -> int:
    optimizer = problem.experiment.optimizer
    return 2 if optimizer.name != "sgd" else 1 if optimizer.momentum else 0


def _algorithm_rows(problem: Problem) -> int:
    return getattr(problem.algorithm, "state_rows", 0)


def _scratch_rows(problem: Problem) -> int:
    """The gradient, and the next round if control looks ahead."""
    control = problem.experiment.control
    return 1 + (control.is_on and control.distance == "local")
