"""Telling an actor that hangs from one that is only slow."""

import socket
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ray

from dsgd.errors import ActorLost
from dsgd.stacked import lanes

LEAST_LOAD = 0.01
"""A thread that only waits uses less of a core than this."""
LOOKS = 8
"""Within the limit. They are counted, not timed, so that a paused driver blames nobody."""
NOTICE_SECONDS = 90.0
"""Ray takes up to a minute to count a node as dead."""


class Pulse:
    """Of the thread that makes it and the lanes that work for it, to be felt from another."""

    def __init__(self) -> None:
        self._clock = lanes.thread_clock()
        self._last = time.monotonic(), self._used_seconds()

    def beats(self) -> bool:
        """Whether it has computed since it was last felt."""
        (then, used), self._last = self._last, (time.monotonic(), self._used_seconds())
        return self._last[1] - used > LEAST_LOAD * (self._last[0] - then)

    def _used_seconds(self) -> float:
        return time.clock_gettime(self._clock) + sum(map(time.clock_gettime, lanes.CLOCKS))


class Watch:
    """For the length of one call to a group, whose actors may all be waiting for one."""

    def __init__(self, pulses: Sequence[Callable[[], ray.ObjectRef]], limit: float) -> None:
        """Each of `pulses` asks one actor whether its `Pulse` beats."""
        self.interval, self._pulses, self._limit = limit / LOOKS, pulses, limit
        self._asked: dict[int, ray.ObjectRef] = {}
        self._silent, self._idle = [0] * len(pulses), 0

    def look(self) -> None:
        answered, _ = ray.wait(
            [*self._asked.values()], num_returns=len(self._asked) or 1, timeout=0
        )
        self._idle = 0 if any(ray.get(answered)) else self._idle + 1
        for rank, ask in enumerate(self._pulses):
            if rank in self._asked and self._asked[rank] not in answered:
                self._silent[rank] += 1
            else:
                self._asked[rank], self._silent[rank] = ask(), 0
        if max(self._silent) >= LOOKS:
            rank = self._silent.index(max(self._silent))
            raise ActorLost(f"actor {rank} has not answered {self._allowed}.")
        if self._idle > LOOKS:
            raise ActorLost(f"the actors hang: none has computed {self._allowed}.")

    @property
    def _allowed(self) -> str:
        return f"for {self._limit:g} s (cluster.hang_seconds)"


def await_dead_nodes() -> None:
    """Until Ray lists no node that has gone. It tells of the node's actors much sooner."""
    deadline = time.monotonic() + NOTICE_SECONDS
    while time.monotonic() < deadline and not all(_answers(n) for n in ray.nodes() if n["Alive"]):
        time.sleep(0.5)


def _answers(node: Mapping[str, Any]) -> bool:
    try:
        socket.create_connection((node["NodeManagerAddress"], node["NodeManagerPort"]), 5).close()
    except OSError:
        return False
    return True
