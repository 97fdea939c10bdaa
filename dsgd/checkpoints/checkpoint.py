"""What a checkpoint holds, and when the training loop makes one."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dsgd import memory
from dsgd.problem import Problem

State = dict[str, Any]
"""Plain values, lists, dicts, arrays and tensors."""

LEAST_SECONDS = 120.0
MOST_SHARE = 0.03
"""Of the run's time that saving may take."""
GUESSED_BYTES_PER_SECOND = 1e8


class Part(NamedTuple):
    """Some workers' tensors, of the base run, a twin or the pilot."""

    run: int
    start: int
    stop: int


@dataclass(frozen=True)
class Checkpoint:
    state: State
    parts: Sequence[tuple[Part, Callable[[], bytes]]]
    """Each is read when it is needed, so that no process holds them all."""


class Paused(KeyboardInterrupt):
    """The run was asked to stop, and has saved if it can."""


class Timer:
    """Timing decides only when a run is saved, which changes nothing in it."""

    def __init__(self, problem: Problem) -> None:
        self._every = problem.experiment.checkpoints.every_seconds
        size = memory.replica_bytes(problem) + memory.waiting_bytes(problem)
        self.restart(size / GUESSED_BYTES_PER_SECOND)

    def restart(self, cost: float) -> None:
        """After a save that took `cost` seconds."""
        wait = max(LEAST_SECONDS, cost / MOST_SHARE) if self._every == "auto" else self._every
        self._due = math.inf if wait is None else time.monotonic() + wait

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due
