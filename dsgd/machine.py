"""What this machine has."""

import os
from functools import cache
from pathlib import Path

from dsgd.errors import InputError
from dsgd.footprint import gigabytes

CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def machine_bytes() -> int:
    limits = [path.read_text().strip() for path in map(Path, CONTAINER_LIMITS) if path.exists()]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())])


def check_room(size_bytes: float, subject: str, way_out: str) -> None:
    """For what this process is about to allocate, wherever the run then trains."""
    if size_bytes > (room := machine_bytes()):
        raise InputError(
            f"{subject} takes at least {gigabytes(size_bytes)} of memory, and this machine has "
            f"{gigabytes(room)}. {way_out}"
        )
