"""Taking a checkpoint from all of a run's cohorts, and giving one to them."""

import logging
import time
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Protocol

from dsgd.checkpoints.checkpoint import Checkpoint, Part, Paused, State, Timer
from dsgd.problem import Problem
from dsgd.training.events import Event, Saved, SavedPart

log = logging.getLogger(__name__)


class Savable(Protocol):
    def state(self) -> State | None:
        """All but the workers' tensors, whose `parts` it lists. None if it cannot be told."""

    def part(self, part: Part) -> bytes | None: ...
    def restore_part(self, part: Part, content: bytes) -> None: ...

    def restore(self, run: int, state: State) -> None:
        """After all of that run's parts."""


def restore(cohorts: Savable, checkpoint: Checkpoint) -> None:
    """The parts come run by run, and last those of the run that was in the cohorts."""
    for run, parts in groupby(checkpoint.parts, key=lambda item: item[0].run):
        for part, read in parts:
            cohorts.restore_part(part, read())
        cohorts.restore(run, checkpoint.state["cohorts"])


class Saver:
    def __init__(self, problem: Problem, stop: Callable[[], bool], at_end: bool) -> None:
        """`stop` asks for a save and a pause. A save `at_end` lets the run be extended."""
        self._timer, self._stop, self._at_end = Timer(problem), stop, at_end
        self._is_on = problem.experiment.checkpoints.every_seconds is not None

    def offer(self, cohorts: Savable, loop: Callable[[], State], last: bool) -> Iterator[Event]:
        """The run could be saved now."""
        pauses = self._stop() and not last
        if self._is_on and (pauses or self._timer.is_due or (last and self._at_end)):
            started = time.monotonic()
            yield from self._save(cohorts, loop())
            self._timer.restart(time.monotonic() - started)
        if pauses:
            raise Paused

    def _save(self, cohorts: Savable, loop: State) -> Iterator[Event]:
        if (state := cohorts.state()) is None:
            self._is_on = False
            log.warning(
                "The algorithm changes its own attributes, so the run gets no checkpoints. "
                "Use cohort.step, and keep the rest in cohort.state(name)."
            )
            return
        for part in state.pop("parts"):
            content = cohorts.part(part)
            assert content is not None
            yield SavedPart(part, content)
        yield Saved(loop | {"cohorts": state})
