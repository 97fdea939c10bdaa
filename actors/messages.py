"""What a run that trains elsewhere tells the driver, besides its events."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Wanted:
    """The run's parcel is needed, now or soon."""

    key: str
    """Of the answer. A trial that is started again asks under a new one."""


@dataclass(frozen=True)
class AlreadyEnded:
    """The answer in place of a parcel."""

    status: str
    metrics: dict[str, float]


@dataclass(frozen=True)
class Over:
    """The trial has ended."""

    error: str | None = None


@dataclass(frozen=True)
class Began:
    layout: str
    hosts: list[str]
    """The address of each actor's node."""
    path: str
    """How gradients are computed: `stacked`, `plain` or `ddp`."""

    @property
    def facts(self) -> dict[str, object]:
        return {"actors": len(self.hosts), **vars(self)}


@dataclass(frozen=True)
class Warned:
    text: str


@contextmanager
def warnings_to(take: Callable[[Warned], None]) -> Iterator[None]:
    """Nobody reads an actor's own log."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            take(Warned(record.getMessage()))

    loggers, handler = list(map(logging.getLogger, ("dsgd", "actors"))), Handler(logging.WARNING)
    for logger in loggers:
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
