"""Objects of the store that are written again and again, for messages within a node.

A new object for each message costs the node about 2.5 ms of bookkeeping. These are Ray's mutable
objects, which spin while they wait. So a slot is written only if it is free, and read only once
the mail has said that it is full.
"""

import sys
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import ray
from ray.actor import ActorHandle
from ray.exceptions import RayChannelTimeoutError
from ray.experimental.channel import Channel

BUDGET_BYTES = 2**25
"""Of all the slots that one actor writes. Past it, messages are ordinary objects."""
SLOTS_OF_A_SIZE = 3
HEADER_BYTES = 1024
"""More than is stored with an array besides its values."""


@dataclass(frozen=True)
class Notice:
    """Says which of the sender's slots holds a message."""

    slot: int
    channel: Channel | None
    """Given the first time."""


class Slots:
    """One actor's, for as long as it lives."""

    def __init__(self) -> None:
        self._written: dict[tuple[ActorHandle, int], dict[int, Channel]] = defaultdict(dict)
        self._read: dict[tuple[int, int], Channel] = {}
        self._count = self._bytes = 0

    def write(self, reader: ActorHandle, payload: Any) -> Notice | None:
        """For a reader on this node. None if no slot takes the payload."""
        are_arrays = isinstance(payload, list) and all(
            isinstance(part, np.ndarray) and not part.dtype.hasobject for part in payload
        )
        if not are_arrays or sys.platform != "linux":
            return None
        size = 2 ** (HEADER_BYTES + sum(a.nbytes + HEADER_BYTES for a in payload)).bit_length()
        slots = self._written[reader, size]
        for slot, channel in slots.items():
            with suppress(RayChannelTimeoutError):  # the reader still holds its arrays
                channel.write(payload, timeout=0)
                return Notice(slot, None)
        if len(slots) == SLOTS_OF_A_SIZE or self._bytes + size > BUDGET_BYTES:
            return None
        context = ray.get_runtime_context()
        channel = Channel(context.current_actor, [(reader, context.get_node_id())], size)
        channel.write(payload)
        self._count, self._bytes = self._count + 1, self._bytes + size
        slots[self._count] = channel
        return Notice(self._count, channel)

    def read(self, sender: int, notice: Notice) -> Any:
        """The slot is free again once the arrays are dropped."""
        if notice.channel is not None:
            self._read[sender, notice.slot] = notice.channel
            notice.channel.ensure_registered_as_reader()
            _unlink_semaphores()
        return self._read[sender, notice.slot].read()


def _unlink_semaphores() -> None:
    """Ray leaves a channel's two named semaphores behind when its actors are killed.

    Both ends have opened those that the reader maps by name, so the names can go.
    """
    for mapped in psutil.Process().memory_maps():
        if mapped.path.startswith(("/dev/shm/sem.hdr", "/dev/shm/sem.obj")):
            Path(mapped.path).unlink(missing_ok=True)
