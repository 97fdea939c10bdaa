"""Seeing a run through: recording it, replacing lost actors, and saving when it is interrupted."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from actors.messages import Began
from dsgd.checkpoints.checkpoint import Checkpoint
from dsgd.errors import ActorLost, ClusterError
from dsgd.problem import Problem
from dsgd.training.events import Event, Result
from dsgd.training.loop import follow
from orchestrator.display import Display
from orchestrator.engines import Attempt, Engine
from orchestrator.interrupts import Interrupts
from orchestrator.record import Record
from orchestrator.tables import command_on

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(
        self, problem: Problem, display: Display, open_record: Callable[[Began], Record]
    ) -> None:
        """The record is opened once the actors are up, so a refusal before that leaves nothing."""
        self._problem, self._display, self._open_record = problem, display, open_record
        self.record: Record | None = None
        self._interrupts = Interrupts()

    def run(self, engine: Engine, start: Checkpoint | None, disconnects: bool) -> Result:
        stop = self._interrupts.asked.is_set
        attempt = Attempt(self._problem, start, stop, self._display, disconnects)
        try:
            return self._with_retries(engine, attempt)
        except BaseException as error:
            failed = isinstance(error, Exception) and not stop()
            if self.record:
                self.record.close("failed" if failed else "interrupted")
                self._say_how_to_go_on(self.record)
            if isinstance(error, Exception) and not failed:  # the signal has ended the cluster too
                raise KeyboardInterrupt from error
            raise

    def _with_retries(self, engine: Engine, attempt: Attempt) -> Result:
        retries, failures, reached = self._problem.experiment.cluster.retries, 0, 0
        while True:
            try:
                return self._attempt(engine, attempt)
            except ActorLost as error:
                if attempt.stop():
                    raise
                start = self.record.checkpoints.usable() if self.record else attempt.start
                saved = start.state["pilot_steps"] + start.state["later_steps"] if start else 0
                failures, reached = 1 if saved > reached else failures + 1, saved
                if failures > retries:
                    raise ClusterError(f"{error}\ncluster.retries is {retries}.") from error
                log.warning(
                    "Going on from step %d with new actors (retry %d of %d), since %s",
                    *(start.state["step"] if start else 0, failures, retries),
                    str(error).splitlines()[0],
                )
                attempt = replace(attempt, problem=_on_what_is_left(self._problem), start=start)

    def _attempt(self, engine: Engine, attempt: Attempt) -> Result:
        with ExitStack() as stack:
            began, training = stack.enter_context(engine(attempt))
            stack.enter_context(self._interrupts)
            record = self.record = self.record or self._open_record(began)
            record.begin(began)
            self._display.begin(self._problem, record.folder.path.name, began)

            def on_event(event: Event) -> None:
                record.take(event)
                self._display.take(event)
                self._interrupts.alive()

            return follow(self._problem, training, on_event)

    def _say_how_to_go_on(self, record: Record) -> None:
        step = record.checkpoints.step
        saved = "It has no checkpoint yet" if step is None else f"It is saved at step {step:,}"
        resume = command_on(record.folder.path, "resume")
        log.info("Run %s. %s. To go on: %s", record.status, saved, resume)


def _on_what_is_left(problem: Problem) -> Problem:
    """Wait for no lost node, and let a stated number of actors give way if it no longer fits."""
    from actors import capacity
    from actors.layout import plan_layout
    from actors.pulse import await_dead_nodes

    await_dead_nodes()
    cluster, experiment = replace(problem.experiment.cluster, nodes=1), problem.experiment
    found = capacity.survey(cluster)
    if not plan_layout(problem, found.present, found.wants_gpus(experiment)):
        cluster = replace(cluster, actors="auto")
    return replace(problem, experiment=replace(experiment, cluster=cluster))
