"""A link with a stated delay and bandwidth between two network namespaces.

Packets pass through this process, so it also works on kernels that lack `netem`.
"""

import ctypes
import fcntl
import os
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

DEVICE, MTU = "slow0", 60_000
TUNSETIFF, IFF_TUN_NO_PI, CLONE_NEWNET = 0x400454CA, 0x1001, 0x40000000


class SlowLink:
    """Between two machines of `tests/deploy/machines.py`. Its speed may change at any time."""

    def __init__(self, first: Any, second: Any) -> None:
        self.latency_seconds, self.bytes_per_second = 0.0, float("inf")
        with ThreadPoolExecutor(1) as visitor:  # entering a namespace lasts as long as the thread
            ends = list(visitor.map(_tunnel, (first.pid, second.pid)))
        for own, other in ((first, second), (second, first)):
            own.run(
                f"ip link set {DEVICE} up mtu {MTU}; "
                f"ip route add {other.address} dev {DEVICE} src {own.address}"
            )
        for source, target in (ends, ends[::-1]):
            packets: SimpleQueue[tuple[float, bytes]] = SimpleQueue()
            threading.Thread(target=self._take, args=(source, packets), daemon=True).start()
            threading.Thread(target=_deliver, args=(packets, target), daemon=True).start()

    def _take(self, source: int, packets: SimpleQueue[tuple[float, bytes]]) -> None:
        free = 0.0
        with suppress(OSError):  # the machine has ended
            while packet := os.read(source, MTU):
                free = max(free, time.monotonic()) + len(packet) / self.bytes_per_second
                packets.put((free + self.latency_seconds, packet))


def _deliver(packets: SimpleQueue[tuple[float, bytes]], target: int) -> None:
    with suppress(OSError):
        for due, packet in iter(packets.get, None):
            if (early := due - time.monotonic()) > 0:
                time.sleep(early)
            os.write(target, packet)


def _tunnel(pid: int) -> int:
    with Path(f"/proc/{pid}/ns/net").open() as namespace:
        if ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET):
            raise PermissionError("cannot enter the machine's network namespace")
    end = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(end, TUNSETIFF, struct.pack("16sH", DEVICE.encode(), IFF_TUN_NO_PI))
    return end
