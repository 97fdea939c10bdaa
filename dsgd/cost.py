"""Rough costs of a run, for choosing a layout and for `--dry-run`."""

import time

import torch

from dsgd import randomness
from dsgd.memory import parameter_count, row_bytes
from dsgd.problem import CPU, Problem
from dsgd.training.allocator import retain_freed_memory
from dsgd.training.cohort import Cohort

CORE_FLOPS = 50e9
"""What one core sustains over a whole training step."""


def flops_per_batch(problem: Problem) -> float:
    """One worker's forward and backward pass. Counted, not timed, so that layouts repeat."""
    from torch.utils.flop_counter import FlopCounterMode

    network, counter = problem.network, FlopCounterMode(display=False)
    network.start_training()
    with torch.no_grad(), randomness.preserved_globals(), network.stand_ins(), counter:
        network(problem.trial_batch()[0])
    # Fused layers, such as an LSTM's, escape the counter. Each weight is used at least once.
    least = 2 * parameter_count(problem) * problem.experiment.batch_size
    return 3 * max(counter.get_total_flops(), least)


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
