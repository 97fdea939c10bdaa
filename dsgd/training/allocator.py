"""Keeping the memory that one step frees for the next step."""

import ctypes
import platform
from functools import cache

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3


@cache
def retain_freed_memory() -> None:
    """glibc hands freed activations back to the kernel, and faulting them in again at each step
    can take as long as the arithmetic. This holds for the rest of the process."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        for megabytes in (32, 60):  # glibc before 2.35 refuses the second
            mallopt(M_MMAP_THRESHOLD, megabytes * 2**20)
        mallopt(M_TOP_PAD, 64 * 2**20)  # also keeps the heaps of other threads alive
        mallopt(M_TRIM_THRESHOLD, 512 * 2**20)
