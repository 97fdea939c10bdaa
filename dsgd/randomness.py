"""Every random draw is a function of (seed, purpose, worker, step), and of nothing else."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

_SEEDING = threading.RLock()


class Purpose(IntEnum):
    """Stored runs repeat only while these values stay as they are."""

    START = 1
    PARTITION = 2
    BATCHES = 3
    FORWARD = 4
    VALIDATION_SPLIT = 5
    TRAIN_SUBSET = 6
    EVALUATION = 7
    DATASET = 8
    REPLACED = 9
    REPLACEMENTS = 10
    GRADIENT_SAMPLE = 11
    COORDINATES = 12
    DATA_START = 13
    LABEL_NOISE = 14
    AUGMENTATION = 15
    LINK_LOSS = 16
    ABSENCE = 17
    COMPRESSION = 18
    GRAPH = 19


def hashed(seed: int, purpose: Purpose, *counters: ArrayLike) -> NDArray[np.uint64]:
    """64 random bits for each combination of the counters, which broadcast together.

    Each value is absorbed by the SplitMix64 output function (Steele et al. 2014). Unlike a
    generator for each worker, this draws for thousands of workers in one array operation.
    """
    bits = np.zeros(1, np.uint64)
    for value in (seed, int(purpose), *counters):
        bits = bits + (np.atleast_1d(value).astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> 31
    return bits


def permutation(seed: int, purpose: Purpose, size: int) -> NDArray[np.int64]:
    return np.argsort(hashed(seed, purpose, np.arange(size)))


def seeds(seed: int, purpose: Purpose, first: int = 0, count: int = 1) -> list[int]:
    """Seeds number `first` onward for torch's generator.

    That generator reads 32 bits, where hashes would collide within one run. Counting from a
    hashed start gives 2³² distinct seeds.
    """
    start = _first_seed(seed, purpose) + first
    return [(start + index) % 2**32 for index in range(count)]


@lru_cache
def _first_seed(seed: int, purpose: Purpose) -> int:
    return int(hashed(seed, purpose)[0])


def seed_globals(seed: int, device: torch.device) -> None:
    """Seed each generator that users' code may draw from."""
    torch.default_generator.manual_seed(seed)  # torch.manual_seed is 100 times slower
    random.seed(seed)
    np.random.seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def globals_fingerprint() -> int:
    """Changes whenever one of the global CPU generators is drawn from."""
    _, keys, *position = np.random.get_state()
    torch_state = torch.get_rng_state().numpy().tobytes()
    return hash((torch_state, random.getstate(), np.asarray(keys).tobytes(), *position))


@contextmanager
def preserved_globals() -> Iterator[None]:
    """Leave the caller's global generators as they were."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(devices=gpus):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def repeatable_kernels() -> Iterator[None]:
    """Some kernels, also on the CPU, add in whatever order their threads finish."""
    flags: Any = torch.utils.deterministic
    mode, fill = torch.get_deterministic_debug_mode(), flags.fill_uninitialized_memory
    torch.set_deterministic_debug_mode(mode or "warn")
    flags.fill_uninitialized_memory = False
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)
        flags.fill_uninitialized_memory = fill


@contextmanager
def seeded(seed: int, purpose: Purpose, number: int = 0) -> Iterator[None]:
    """Run users' code that draws on the CPU, repeatably. Threads take turns."""
    with _SEEDING, preserved_globals():
        seed_globals(seeds(seed, purpose, number)[0], torch.device("cpu"))
        yield
