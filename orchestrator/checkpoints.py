"""A run folder's checkpoints: writing them as they come, and finding the one to go on from."""

import logging
from pathlib import Path

from dsgd import InputError
from dsgd.checkpoints.checkpoint import Checkpoint
from dsgd.checkpoints.files import CheckpointFiles
from dsgd.problem import Problem
from dsgd.training.events import Saved, SavedPart
from dsgd.trial import check_replayable

log = logging.getLogger(__name__)


def files_in(folder: Path) -> CheckpointFiles:
    return CheckpointFiles(folder / "checkpoints")


class Checkpoints:
    def __init__(self, folder: Path, problem: Problem) -> None:
        self.files, self._problem = files_in(folder), problem
        self.step: int | None = None
        """Of the newest that is known to be whole."""
        self._failure: OSError | None = None
        self._warned = False

    def take(self, event: SavedPart | Saved) -> None:
        """A checkpoint that cannot be written stops nothing, and the earlier ones stay."""
        try:
            if self._failure is None and isinstance(event, SavedPart):
                self.files.add(event.part, event.content)
            elif self._failure is None and isinstance(event, Saved):
                self.files.commit(event.state)
                self.step, self._warned = event.state["step"], False
        except OSError as error:
            self._failure = error
            self.files.abandon()
        if isinstance(event, Saved) and self._failure:
            if not self._warned:
                log.warning("A checkpoint could not be written: %s.", self._failure.strerror)
            self._failure, self._warned = None, True

    def usable(self, newest: Checkpoint | None = None) -> Checkpoint | None:
        """The newest, unless going on from it would change the result."""
        self.files.abandon()
        self._failure = None
        if (found := newest or self.files.newest()) is None:
            return None
        try:
            check_replayable(self._problem)
        except InputError:
            log.warning(
                "The model, the loss or the Dataset keeps state that no checkpoint holds, in a "
                "list, a plain tensor or a generator of its own. So the run starts over."
            )
            return None
        self.step = found.state["step"]
        return found
