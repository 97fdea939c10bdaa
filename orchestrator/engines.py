"""The three places where a run can train. Each gives the layout it found, and the run's events."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch

from actors.messages import Began, Warned
from dsgd.checkpoints.checkpoint import Checkpoint
from dsgd.checkpoints.transfer import Saver
from dsgd.errors import ActorLost
from dsgd.problem import Problem
from dsgd.training.events import Ended, Event
from dsgd.training.loop import Cohorts, events
from dsgd.training.trainer import Trainer, choose_device
from orchestrator.display import Display
from orchestrator.folder import run_stem
from orchestrator.tables import counted

log = logging.getLogger(__name__)

Training = tuple[Began, Iterable[Event]]


@dataclass(frozen=True)
class Attempt:
    problem: Problem
    start: Checkpoint | None
    stop: Callable[[], bool]
    display: Display
    disconnects: bool
    """The connection to Ray ends with the run, and frees whatever it holds."""

    def events(self, cohorts: Cohorts) -> Iterator[Event]:
        saver = Saver(self.problem, self.stop, at_end=True)
        return events(self.problem, cohorts, start=self.start, saver=saver)


Engine = Callable[[Attempt], AbstractContextManager[Training]]


def local_layout(device: torch.device) -> str:
    held = "a GPU" if device.type == "cuda" else counted(torch.get_num_threads(), "core")
    return f"this process on {held}"


@contextmanager
def in_this_process(attempt: Attempt) -> Iterator[Training]:
    experiment = attempt.problem.experiment
    if experiment.cluster.actors not in ("auto", 1):
        log.info("A local run has no actors, so cluster.actors has no effect.")
    device = choose_device(experiment.device)
    trainer = Trainer(attempt.problem, device)
    path = "stacked" if trainer.cohort.is_stacked else "plain"
    yield Began(local_layout(device), [], path), attempt.events(trainer)


@contextmanager
def on_actors(attempt: Attempt) -> Iterator[Training]:
    from ray.util.placement_group import remove_placement_group

    from actors import group, worker

    experiment = attempt.problem.experiment
    name = experiment.name or run_stem(experiment)
    with group.actor_group(attempt.problem, name, release=not attempt.disconnects) as actors:
        attempt.display.stage("Starting the actors")
        try:
            yield worker.began(actors.layout, actors.seats), attempt.events(actors)
        except ActorLost:
            if attempt.disconnects and not attempt.stop():  # the next attempt needs the room
                actors.close()
                remove_placement_group(actors.bundles)
            raise


@contextmanager
def on_ray_train(attempt: Attempt) -> Iterator[Training]:
    from actors import ddp, placement
    from actors.desk import Desk

    with placement.reserved(attempt.problem) as (layout, _):  # Train itself would wait for ever
        desk = Desk.open()
    attempt.display.stage("Starting Ray Train")

    def messages() -> Iterator[Any]:
        for message in desk.serve(ddp.training_job(attempt.problem, layout, desk, attempt.start)):
            if isinstance(message, BaseException):
                raise message
            if isinstance(message, Warned):
                log.warning("%s", message.text)
            else:
                yield message

    try:
        began, crew = next(stream := messages()), next(stream)
        with crew.watched(desk, attempt.problem.experiment.cluster.hang_seconds, attempt.stop):
            yield began, _to_the_end(stream)
    finally:
        desk.close()


def _to_the_end(stream: Iterator[Event]) -> Iterator[Event]:
    for event in stream:
        yield event
        if isinstance(event, Ended):
            with suppress(ActorLost):  # while Train winds down, which costs the run nothing
                next(stream, None)
            return
