"""Threads that each run whole passes, where torch's own would share every operation.

They need no barrier between operations, and each keeps its activations in its own cache.
"""

import ctypes
import os
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")

OMP_PAUSE_SOFT = 1
CLOCKS: list[int] = []
"""Of the CPU time of each lane in this process."""


def thread_clock() -> int:
    """macOS cannot time another thread, so there it is the clock of the whole process."""
    if hasattr(time, "pthread_getcpuclockid"):
        return time.pthread_getcpuclockid(threading.get_ident())
    return time.CLOCK_PROCESS_CPUTIME_ID


def in_lanes(count: int, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """The lanes share this thread's number of torch threads among them."""
    if count == 1:
        return list(map(function, items))
    _rest_open_mp()
    return list(_lanes(count, max(1, torch.get_num_threads() // count)).map(function, items))


def _rest_open_mp() -> None:
    """After an operation, its threads would spin for milliseconds on the cores of the lanes."""
    if pause := getattr(ctypes.pythonapi, "omp_pause_resource_all", None):
        pause(OMP_PAUSE_SOFT)


@cache
def _lanes(count: int, threads: int) -> ThreadPoolExecutor:
    """Each lane has that many of torch's threads. They last as long as the process."""
    pool, ready = ThreadPoolExecutor(count, "dsgd-lane"), threading.Barrier(count)

    def begin(_: int) -> None:
        torch.get_num_threads()  # a thread's first call would undo what is set below
        torch.set_num_threads(threads)
        CLOCKS.append(thread_clock())
        ready.wait()

    own = torch.get_num_threads()
    list(pool.map(begin, range(count)))
    torch.set_num_threads(own)  # threads that start later take the latest setting
    return pool


os.register_at_fork(after_in_child=_lanes.cache_clear)
os.register_at_fork(after_in_child=CLOCKS.clear)
