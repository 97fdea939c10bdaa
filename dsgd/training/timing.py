"""Timing a few updates, for the estimate of `--dry-run`."""

import time

import torch

from dsgd import randomness
from dsgd.memory import row_bytes
from dsgd.problem import CPU, Problem
from dsgd.training.allocator import retain_freed_memory
from dsgd.training.cohort import Cohort


@torch.no_grad()
@randomness.preserved_globals()
def time_one_batch(problem: Problem, device: torch.device = CPU) -> float:
    """Seconds for one worker's update in this process, timed on a few workers."""
    retain_freed_memory()
    count = min(problem.experiment.workers, max(1, 2**24 // row_bytes(problem)), 32)
    cohort = Cohort(problem, range(count), device)
    problem.network.start_training()
    timings = []
    for _ in range(4):
        started = time.perf_counter()
        cohort.apply(cohort.local_update())
        float(cohort.loss)  # waits for a GPU
        timings.append(time.perf_counter() - started)
    return min(timings) / count
