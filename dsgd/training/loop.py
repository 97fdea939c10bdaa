"""The training loop: segments of steps, with evaluations and checkpoints between them."""

import logging
import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, Protocol, TypeVar

from torch import Tensor

from dsgd import memory
from dsgd.checkpoints.checkpoint import Checkpoint, State
from dsgd.checkpoints.transfer import Savable, Saver, restore
from dsgd.control.pilot import pilot_steps
from dsgd.preparation import prepare
from dsgd.problem import Problem
from dsgd.randomness import preserved_globals
from dsgd.settings import Experiment
from dsgd.training.events import Ended, Evaluated, Event, Outcome, Progress, Result, Started
from dsgd.training.findings import Findings
from dsgd.training.trainer import Evaluation, Trainer, choose_device

log = logging.getLogger(__name__)

T = TypeVar("T")

SEGMENT_SECONDS = 0.5
"""Long enough to hide a call to the actors, and short enough for a live progress bar."""
CHECK_EVERY = 50
"""Divergence is judged at fixed steps, so that timing cannot change where a run stops."""


class Cohorts(Savable, Protocol):
    """All of a run's workers: a `Trainer` in this process, or a group of actors."""

    def advance_pilot(self, steps: int) -> bool: ...
    def advance(self, steps: int) -> float: ...
    def advance_twins(self, steps: int) -> None: ...
    def evaluate(self) -> Evaluation: ...
    def consensus_state(self) -> dict[str, Tensor]: ...


def total_steps(problem: Problem) -> int:
    """Of the pilot, the base run and the twins."""
    steps = problem.experiment.steps
    return pilot_steps(problem.experiment) + steps + _twin_steps(problem, steps)


def train(
    experiment: Experiment | Mapping[str, Any] | None = None,
    *,
    on_evaluation: Callable[[int, dict[str, float]], None] | None = None,
) -> Result:
    """Train in this process, with no Ray, MLflow or files."""
    experiment = Experiment.of(experiment)
    device = choose_device(experiment.device)
    problem = prepare(experiment)
    memory.check_fits(problem)

    def on_event(event: Event) -> None:
        if on_evaluation and isinstance(event, Evaluated):
            on_evaluation(event.step, event.metrics)

    return run_loop(problem, Trainer(problem, device), on_event)


def run_loop(
    problem: Problem, cohorts: Cohorts, on_event: Callable[[Event], None] | None = None
) -> Result:
    return follow(problem, events(problem, cohorts), on_event)


@preserved_globals()
def follow(
    problem: Problem, run: Iterable[Event], on_event: Callable[[Event], None] | None = None
) -> Result:
    """Take a run's events to its end, wherever it trains."""
    for event in run:
        if on_event:
            on_event(event)
    assert isinstance(event, Ended)
    model = problem.network.loaded(event.state)
    return Result(**vars(event.outcome), model=model, preprocessing=problem.preprocessing())


def events(
    problem: Problem,
    cohorts: Cohorts,
    also_at: Collection[int] = (),
    start: Checkpoint | None = None,
    saver: Saver | None = None,
) -> Iterator[Event]:
    """The run itself. It goes on only as its events are taken, so the taker can stop it.

    `also_at` are steps to evaluate besides the usual ones.
    """
    loop = _Loop(problem, cohorts, also_at, saver)
    if start:
        loop.restore(start)
    yield from loop.events()


class _Loop:
    """A checkpoint always comes before its step's evaluation, so that it holds none half done."""

    def __init__(
        self, problem: Problem, cohorts: Cohorts, also_at: Collection[int], saver: Saver | None
    ) -> None:
        experiment = problem.experiment
        self._problem, self._cohorts, self._saver = problem, cohorts, saver
        self._findings, self._pace = Findings(problem), _Pace()
        self._every, self._pilot = int(experiment.eval.every), pilot_steps(experiment)
        self._stops = {experiment.steps, *also_at}
        self._history: list[dict[str, float]] = []
        self._step, self._loss, self._training_seconds = 0, math.nan, 0.0
        self._diverged, self._started = False, time.perf_counter()

    def events(self) -> Iterator[Event]:
        findings, pace, cohorts = self._findings, self._pace, self._cohorts
        yield Started(self._step, pace.steps, list(self._history), findings.tables)
        while pace.steps < self._pilot:
            *_, diverged = pace.run(cohorts.advance_pilot, self._pilot - pace.steps)
            if diverged and pace.steps == self._pilot:
                log.warning("The pilot run diverged. From that phase on, control has no target.")
            yield Progress("pilot", pace.steps, self._loss, pace.steps)
            yield from self._offer()

        while True:
            if self._evaluates:
                yield from self._evaluate()
                if self._diverged or self._step == self._problem.experiment.steps:
                    break
            self._advance()
            yield Progress("base", self._step, self._loss, pace.steps)
            yield from self._offer()

        tables = ("control", "repeats", "examples", "incoherence")
        outcome = Outcome(
            status="diverged" if self._diverged else "finished",
            step=self._step,
            metrics={name: value for name, value in self._history[-1].items() if name != "step"},
            history=self._history,
            twins=findings.twins,
            **{name: findings.table(name) for name in tables},
            gaussian=findings.gaussian,
            bounds=findings.bounds,
        )
        yield Ended(outcome, cohorts.consensus_state())

    def state(self) -> State:
        return {
            "step": self._step,
            "pilot_steps": min(self._pace.steps, self._pilot),
            "later_steps": max(self._pace.steps - self._pilot, 0),
            "evaluates": self._evaluates,
            "diverged": self._diverged,
            "loss": self._loss,
            "seconds": time.perf_counter() - self._started,
            "training_seconds": self._training_seconds,
            "history": self._history,
            "findings": self._findings.state(),
        }

    def restore(self, checkpoint: Checkpoint) -> None:
        restore(self._cohorts, checkpoint)
        state = checkpoint.state
        self._step, self._loss, self._diverged = state["step"], state["loss"], state["diverged"]
        self._pace.steps = min(state["pilot_steps"], self._pilot) + state["later_steps"]
        if state["evaluates"]:  # also where a run that is now extended once ended
            self._stops.add(self._step)
        self._started = time.perf_counter() - state["seconds"]
        self._training_seconds, self._history = state["training_seconds"], list(state["history"])
        self._findings.restore(state["findings"])

    @property
    def _evaluates(self) -> bool:
        return self._diverged or self._step % self._every == 0 or self._step in self._stops

    def _advance(self) -> None:
        step = self._step
        ahead = (stop - step for stop in self._stops if stop > step)
        limits = (self._every - step % self._every, CHECK_EVERY - step % CHECK_EVERY, *ahead)
        count, seconds, self._loss = self._pace.run(self._cohorts.advance, min(limits))
        self._step, self._training_seconds = step + count, self._training_seconds + seconds
        self._diverged = self._step % CHECK_EVERY == 0 and not math.isfinite(self._loss)

    def _evaluate(self) -> Iterator[Event]:
        step, pace = self._step, self._pace
        while owed := self._pilot + step + _twin_steps(self._problem, step) - pace.steps:
            pace.run(self._cohorts.advance_twins, owed)
            yield Progress("twins", step, self._loss, pace.steps)
            yield from self._offer()
        if step == self._problem.experiment.steps:
            yield from self._offer(last=True)
        metrics = self._findings.add(step, self._cohorts.evaluate()) | {
            "time/seconds": time.perf_counter() - self._started,
            "time/steps_per_second": step / self._training_seconds if step else 0.0,
        }
        self._history.append({"step": step} | metrics)
        yield Evaluated(step, metrics, self._findings.new_rows)
        self._diverged |= not math.isfinite(
            metrics["train/loss"] + metrics["consensus/distance_sq"]
        )

    def _offer(self, last: bool = False) -> Iterable[Event]:
        return self._saver.offer(self._cohorts, self.state, last) if self._saver else ()


def _twin_steps(problem: Problem, step: int) -> int:
    return problem.pairs.steps_by(step) if problem.pairs else 0


class _Pace:
    """Cuts work into segments of about `SEGMENT_SECONDS`."""

    def __init__(self) -> None:
        self.steps, self._timed, self._seconds = 0, 0, 0.0

    def run(self, advance: Callable[[int], T], most: int) -> tuple[int, float, T]:
        """One segment: its steps, its seconds, and what `advance` returned."""
        paced = int(SEGMENT_SECONDS * self._timed / self._seconds) if self._timed else 1
        count, before = min(max(paced, 1), most), time.perf_counter()
        returned = advance(count)
        seconds = time.perf_counter() - before
        self.steps, self._timed = self.steps + count, self._timed + count
        self._seconds += seconds
        return count, seconds, returned
