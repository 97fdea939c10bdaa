"""The training loop: segments of steps, with evaluations between them."""

import logging
import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, Protocol, TypeVar

from torch import Tensor

from dsgd.control.pilot import pilot_steps
from dsgd.preparation import prepare
from dsgd.problem import Problem
from dsgd.randomness import preserved_globals
from dsgd.settings import Experiment
from dsgd.training.events import Ended, Evaluated, Event, Outcome, Progress, Result
from dsgd.training.findings import Findings
from dsgd.training.trainer import Evaluation, Trainer, choose_device

log = logging.getLogger(__name__)

T = TypeVar("T")

SEGMENT_SECONDS = 0.5
"""Long enough to hide a call to the actors, and short enough for a live progress bar."""
CHECK_EVERY = 50
"""Divergence is judged at fixed steps, so that timing cannot change where a run stops."""


class Cohorts(Protocol):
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


def events(problem: Problem, cohorts: Cohorts, also_at: Collection[int] = ()) -> Iterator[Event]:
    """The run itself. It goes on only as its events are taken, so the taker can stop it.

    `also_at` are steps to evaluate besides the usual ones.
    """
    experiment, findings, pace = problem.experiment, Findings(problem), _Pace()
    every, pilot = int(experiment.eval.every), pilot_steps(experiment)
    history, stops = [], {experiment.steps, *also_at}
    step, loss, training_seconds, diverged = 0, math.nan, 0.0, False
    started = time.perf_counter()
    while pace.steps < pilot:
        *_, pilot_diverged = pace.run(cohorts.advance_pilot, pilot - pace.steps)
        if pilot_diverged and pace.steps == pilot:
            log.warning("The pilot run diverged. From that phase on, control has no target.")
        yield Progress("pilot", pace.steps, loss, pace.steps)

    while True:
        if diverged or step % every == 0 or step in stops:
            while owed := pilot + step + _twin_steps(problem, step) - pace.steps:
                pace.run(cohorts.advance_twins, owed)
                yield Progress("twins", step, loss, pace.steps)
            metrics = findings.add(step, cohorts.evaluate()) | {
                "time/seconds": time.perf_counter() - started,
                "time/steps_per_second": step / training_seconds if step else 0.0,
            }
            history.append({"step": step} | metrics)
            yield Evaluated(step, metrics, findings.new_rows)
            diverged |= not math.isfinite(metrics["train/loss"] + metrics["consensus/distance_sq"])
            if diverged or step == experiment.steps:
                break

        ahead = (stop - step for stop in stops if stop > step)
        limits = (every - step % every, CHECK_EVERY - step % CHECK_EVERY, *ahead)
        count, seconds, loss = pace.run(cohorts.advance, min(limits))
        step, training_seconds = step + count, training_seconds + seconds
        diverged = step % CHECK_EVERY == 0 and not math.isfinite(loss)
        yield Progress("base", step, loss, pace.steps)

    outcome = Outcome(
        status="diverged" if diverged else "finished",
        step=step,
        metrics=metrics,
        history=history,
        twins=findings.twins,
        **{
            name: findings.table(name) for name in ("control", "repeats", "examples", "incoherence")
        },
        gaussian=findings.gaussian,
        bounds=findings.bounds,
    )
    yield Ended(outcome, cohorts.consensus_state())


def _twin_steps(problem: Problem, step: int) -> int:
    return problem.pairs.steps_by(step) if problem.pairs else 0


class _Pace:
    """Cuts work into segments of about `SEGMENT_SECONDS`."""

    def __init__(self) -> None:
        self.steps, self._seconds = 0, 0.0

    def run(self, advance: Callable[[int], T], most: int) -> tuple[int, float, T]:
        """One segment: its steps, its seconds, and what `advance` returned."""
        paced = int(SEGMENT_SECONDS * self.steps / self._seconds) if self.steps else 1
        count, before = min(max(paced, 1), most), time.perf_counter()
        returned = advance(count)
        seconds = time.perf_counter() - before
        self.steps, self._seconds = self.steps + count, self._seconds + seconds
        return count, seconds, returned
