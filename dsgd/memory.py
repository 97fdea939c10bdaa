"""How much memory a run takes, and how much its waiting twins may."""

import os
from pathlib import Path

from torch.utils._pytree import tree_leaves

from dsgd.control.pilot import pilot_steps
from dsgd.problem import Problem

CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def parameter_count(problem: Problem) -> int:
    return sum(parameter.numel() for parameter in problem.network.trainable.values())


def row_bytes(problem: Problem) -> int:
    return parameter_count(problem) * problem.dtype.itemsize


def replica_bytes(problem: Problem) -> int:
    """All workers' weights and optimizer state."""
    optimizer = problem.experiment.optimizer
    rows = 1 + (2 if optimizer.name != "sgd" else 1 if optimizer.momentum else 0)
    return rows * row_bytes(problem) * problem.experiment.workers


def state_bytes(problem: Problem) -> int:
    """The run that is training, its gradients and scratch rows, and one copy of the data."""
    experiment = problem.experiment
    looks_ahead = experiment.control.is_on and experiment.control.distance == "local"
    scratch = (1 + looks_ahead) * row_bytes(problem)
    arrays = tree_leaves([(part.inputs, part.targets) for part in problem.splits.values()])
    return replica_bytes(problem) + scratch * experiment.workers + sum(a.nbytes for a in arrays)


def waiting_bytes(problem: Problem) -> int:
    """The base run, if it must ever wait, and each twin that will part from it."""
    experiment, pairs = problem.experiment, problem.pairs
    if pairs is None:
        return replica_bytes(problem) * (pilot_steps(experiment) > 0)
    return replica_bytes(problem) * (1 + int((pairs.forks < experiment.steps).sum()))


def shelf_budget(problem: Problem) -> float:
    """The bytes that waiting runs may keep in memory, over all cohorts."""
    wanted = problem.experiment.stability.memory_gb
    return max(machine_bytes() / 2 - state_bytes(problem), 0) if wanted == "auto" else wanted * 1e9


def machine_bytes() -> int:
    limits = [path.read_text().strip() for path in map(Path, CONTAINER_LIMITS) if path.exists()]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())])
