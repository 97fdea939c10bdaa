"""How much memory a run takes, and how much its waiting twins may."""

from dsgd.control.pilot import pilot_steps
from dsgd.machine import machine_bytes
from dsgd.problem import Problem

PROCESS_BYTES = 500 * 10**6
"""Python with torch loaded, and a batch's activations."""


def parameter_count(problem: Problem) -> int:
    return sum(parameter.numel() for parameter in problem.network.trainable.values())


def row_bytes(problem: Problem) -> int:
    return parameter_count(problem) * problem.dtype.itemsize


def replica_bytes(problem: Problem) -> int:
    """All workers' weights, and the state of their optimizer and algorithm."""
    optimizer = problem.experiment.optimizer
    rows = 1 + (2 if optimizer.name != "sgd" else 1 if optimizer.momentum else 0)
    rows += getattr(problem.algorithm, "state_rows", 0)
    return rows * row_bytes(problem) * problem.experiment.workers


def own_bytes(problem: Problem) -> int:
    """The run that is training, with its gradients, scratch rows and starts."""
    experiment = problem.experiment
    looks_ahead = experiment.control.is_on and experiment.control.distance == "local"
    scratch = (1 + looks_ahead) * row_bytes(problem) * experiment.workers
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
