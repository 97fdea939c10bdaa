"""Which training examples each worker holds."""

import numpy as np
from numpy.typing import NDArray

from dsgd import randomness
from dsgd.errors import InputError


def partition(scheme: str, examples: int, workers: int, seed: int) -> list[NDArray[np.int64]]:
    """Each example goes to one worker, and the shards' sizes differ by at most one."""
    if workers > examples:
        raise InputError(
            f"workers: {workers} workers cannot share {examples} training examples. "
            f"Use at most {examples} workers, or more data."
        )
    if scheme == "contiguous":
        return np.array_split(np.arange(examples), workers)
    order = randomness.permutation(seed, randomness.Purpose.PARTITION, examples)
    return np.array_split(order, workers)
