"""Copying runs to MLflow. Their folders are written first, so a failure here loses nothing."""

import logging
import math
import platform
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, wait
from dataclasses import dataclass
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from orchestrator import owed
from orchestrator.artifacts import upload
from orchestrator.background import in_background
from orchestrator.connection import Connection
from orchestrator.redaction import reason
from orchestrator.tables import command
from orchestrator.tracked_run import TrackedRun

log = logging.getLogger(__name__)

LIBRARIES = ("dsgd", "torch", "torchvision", "numpy", "scipy", "networkx", "ray", "mlflow")
SEND_SECONDS = 2.0
"""Metrics are gathered for this long, since each call costs as much as dozens of them."""
RETRY_SECONDS = 30.0
"""The pauses between failures double up to this."""
ANSWER_SECONDS = 4.0
"""A store that is silent for this long counts as down."""
CREATE_SECONDS = 60.0
"""The most that is waited for a new mlflow.db, which takes 3 s on an idle machine."""


@cache
def library_versions() -> dict[str, str]:
    installed = (found for name in LIBRARIES for found in metadata.distributions(name=name))
    return {"python": platform.python_version()} | {d.name: d.version for d in installed}


@dataclass(eq=False)
class _Job:
    send: Callable[[Connection], object]
    home: Path
    is_optional: bool
    retry_at: float = 0.0


class Tracker:
    """An MLflow experiment. Opening it or its first run may refuse; an outage stops nothing.

    Leaving the `with` block waits until all is sent, for as long as the store answers.
    """

    def __init__(self, results: Path, experiment: str, verbose: bool = False) -> None:
        self.connection, self.experiment = Connection(results, verbose), experiment
        self.started: dict[str, TrackedRun] = {}
        """By key."""
        self._runs: list[TrackedRun] = []
        self._jobs: list[_Job] = []
        self._marked: set[Path] = set()
        self._warned: set[type] = set()
        self._is_down = False
        self._closing, self._sending = threading.Event(), threading.Lock()
        is_new = self.connection.is_own and not (results / self.connection.name).exists()
        opening = partial(self.connection.experiment_id, experiment)
        self._ask(opening, CREATE_SECONDS if is_new else ANSWER_SECONDS)

    @property
    def experiment_id(self) -> str | None:
        """None until the store has answered."""
        return self.connection.experiment_ids.get(self.experiment)

    def __enter__(self) -> Self:
        in_background(self._keep_sending)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._closing.set()
        if kind:  # whoever pressed Ctrl-C is not waiting for other commands' runs
            self._jobs = [job for job in self._jobs if not job.is_optional]
        try:
            if self._runs or self._jobs:  # a second try, in case of a stale connection
                self._await(lambda: self._send() or self._send())
        finally:
            self.connection.is_closed = True
            homes = [self._home(run) for run in list(self._runs)]
            homes += [job.home for job in list(self._jobs) if not job.is_optional]
            for home in self._marked - set(homes):
                owed.clear(home)
            if homes:
                self._say_what_is_owed(homes)

    def start(
        self,
        name: str,
        settings: Mapping[str, Any],
        tags: Mapping[str, Any],
        parent: TrackedRun | None = None,
        earlier: Mapping[str, Any] | None = None,
    ) -> TrackedRun:
        """With `earlier`, a run's `record`, that run goes on.

        A run without a parent is named like its folder. It is created at once if the store is up,
        which proves the right to write.
        """
        versions = {f"version.{library}": v for library, v in library_versions().items()}
        run = TrackedRun(name, self.experiment, settings, {**versions, **tags}, parent, earlier)
        if parent is None:
            if not self._is_down:
                self._ask(partial(run.create, self.connection), ANSWER_SECONDS)
            home = self._home(run)
            # A killed sweep may owe trials that this command never comes to.
            if not (owed.is_owed(home, self.connection.name) and any(home.glob("trial-*"))):
                self._marked.add(home)
            owed.mark(home, self.connection.name)
        self.started[run.key] = run
        self._runs.append(run)
        return run

    def when_up(self, send: Callable[[Connection], object], home: Path, optional: bool) -> None:
        """Call `send` in the background until it succeeds. `home` is its run's or sweep's folder.

        No warning counts an `optional` one, and an interrupted command leaves it out.
        """
        self._jobs.append(_Job(send, home, optional))

    def flush(self, due: float = math.inf) -> bool:
        """Send what this command owes. False if the store is down, and at once if that is known."""
        return not self._is_down and self._await(partial(self._send, due, optional=False))

    def attach(self, run: TrackedRun, paths: Iterable[Path]) -> None:
        """Add files and folders of its own to a run that has ended. Works after closing."""

        def send() -> bool:
            try:
                for path in paths:
                    upload(self.connection.client, str(run.run_id), path)
            except Exception as error:
                self._warn(error)
                return False
            return True

        if run.is_complete and not self._await(send):  # an incomplete one is marked already
            owed.mark(self._home(run), self.connection.name)
            self._say_what_is_owed([self._home(run)])

    def _ask(self, call: Callable[[], object], seconds: float) -> None:
        """Raises a refusal, and takes anything else that goes wrong for an outage."""
        try:
            in_background(call).result(seconds)
        except Exception as error:  # MLflow passes on its database drivers' own errors
            if refusal := self.connection.refusal(error):
                raise refusal from None
            self._is_down = True
            self._warn(error if str(error) else TimeoutError(f"No answer in {seconds:g} s"))

    def _await(self, send: Callable[[], bool]) -> bool:
        """An upload may take any time, so it is a second question that shows a store to hang."""
        sending = in_background(send)
        while not wait([sending], SEND_SECONDS).done:
            question = in_background(self.connection.answers)
            wait([sending, question], ANSWER_SECONDS, FIRST_COMPLETED)
            if not sending.done() and not (question.done() and question.result()):
                self._is_down = True
                return False
        return sending.result()

    def _keep_sending(self) -> None:
        pause = SEND_SECONDS
        while not self._closing.wait(pause):
            pause = SEND_SECONDS if self._send(time.monotonic()) else min(2 * pause, RETRY_SECONDS)

    def _send(self, due: float = math.inf, optional: bool = True) -> bool:
        """Send everything whose retry is due. False if the store is down."""
        with self._sending:
            runs, jobs = list(self._runs), list(self._jobs)
            items: list[TrackedRun | _Job] = [
                *(run for run in runs if run.parent),
                *(job for job in jobs if not job.is_optional),
                *(run for run in runs if not run.parent),  # a sweep takes its trials' ids
                *(job for job in jobs if job.is_optional and optional),
            ]
            for item in (item for item in items if item.retry_at <= due):
                if self.connection.is_closed:
                    return False
                try:
                    item.send(self.connection)
                except Exception as error:
                    self._warn(error)
                    if not self.connection.answers():
                        self._is_down = True
                        return False
                    item.retry_at = time.monotonic() + RETRY_SECONDS  # the fault is its own
                    continue
                if isinstance(item, TrackedRun) and item.is_complete:
                    self._runs.remove(item)
                elif isinstance(item, _Job) and item in self._jobs:
                    self._jobs.remove(item)
            self._is_down &= not items
            return True

    def _home(self, run: TrackedRun) -> Path:
        return self.connection.results / (run.parent or run).name

    def _warn(self, error: Exception) -> None:
        if type(error) not in self._warned and not self.connection.is_closed:
            self._warned.add(type(error))
            cause = self.connection.refusal(error) or f"{reason(error, self.connection.uri):.300}."
            log.warning("MLflow failed; the run folder has everything. %s", cause)

    def _say_what_is_owed(self, homes: list[Path]) -> None:
        results = self.connection.results
        log.warning(
            "Runs that MLflow does not have in full: %d. The next command that trains in this "
            "results folder fills them in, and so does: %s",
            len(homes),
            "; ".join(command("resume", home.name, results=results) for home in sorted(set(homes))),
        )
