"""The training loop: segments of steps, with evaluations between them."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeVar

from torch import Tensor, nn

from dsgd.control.pilot import pilot_steps
from dsgd.preparation import prepare
from dsgd.problem import Problem
from dsgd.randomness import preserved_globals
from dsgd.settings import Experiment
from dsgd.stability.gaussian import GaussianCheck
from dsgd.stability.twins import Twins
from dsgd.theory.report import BoundsReport
from dsgd.training.findings import Columns, Findings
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


@dataclass(frozen=True, kw_only=True)
class Result:
    status: Literal["finished", "diverged"]
    step: int
    metrics: dict[str, float]
    """Those of the last evaluation."""
    history: list[dict[str, float]] = field(repr=False)
    """One row for each evaluation: `step`, then the metrics. `pandas.DataFrame` takes it."""
    model: nn.Module = field(repr=False)
    """The consensus model, on the CPU and in eval mode."""
    preprocessing: dict[str, Any] = field(repr=False)
    """What the model's inputs and outputs mean: `normalization` and `labels`."""
    twins: Twins | None = field(repr=False)
    """Each twin's values. This and the rest are None unless the settings ask for them."""
    control: Columns | None = field(repr=False)
    """A row for each controlled step. `pandas.DataFrame` takes it."""
    gaussian: GaussianCheck | None = field(repr=False)
    bounds: BoundsReport | None = field(repr=False)


@dataclass(frozen=True)
class Progress:
    run: Literal["pilot", "base", "twins"]
    """Which has just advanced."""
    step: int
    """Of the pilot, or else of the base run."""
    loss: float
    """Of the base run's latest batches."""
    done: int
    """Steps of all runs together, out of `total_steps`."""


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
    return run_loop(problem, Trainer(problem, device), on_evaluation=on_evaluation)


@preserved_globals()
def run_loop(
    problem: Problem,
    cohorts: Cohorts,
    on_progress: Callable[[Progress], None] | None = None,
    on_evaluation: Callable[[int, dict[str, float]], None] | None = None,
    on_rows: Callable[[str, Columns], None] | None = None,
) -> Result:
    experiment, findings, pace = problem.experiment, Findings(problem, on_rows), _Pace()
    every, pilot = int(experiment.eval.every), pilot_steps(experiment)
    report = on_progress or (lambda progress: None)
    history = []
    step, loss, training_seconds, diverged = 0, math.nan, 0.0, False
    started = time.perf_counter()
    while pace.steps < pilot:
        *_, pilot_diverged = pace.run(cohorts.advance_pilot, pilot - pace.steps)
        if pilot_diverged and pace.steps == pilot:
            log.warning("The pilot run diverged. From that phase on, control has no target.")
        report(Progress("pilot", pace.steps, loss, pace.steps))

    while True:
        if diverged or step % every == 0 or step == experiment.steps:
            while owed := pilot + step + _twin_steps(problem, step) - pace.steps:
                pace.run(cohorts.advance_twins, owed)
                report(Progress("twins", step, loss, pace.steps))
            metrics = findings.add(step, cohorts.evaluate()) | {
                "time/seconds": time.perf_counter() - started,
                "time/steps_per_second": step / training_seconds if step else 0.0,
            }
            history.append({"step": step} | metrics)
            if on_evaluation:
                on_evaluation(step, metrics)
            diverged |= not math.isfinite(metrics["train/loss"] + metrics["consensus/distance_sq"])
            if diverged or step == experiment.steps:
                break

        limits = (every - step % every, CHECK_EVERY - step % CHECK_EVERY, experiment.steps - step)
        count, seconds, loss = pace.run(cohorts.advance, min(limits))
        step, training_seconds = step + count, training_seconds + seconds
        diverged = step % CHECK_EVERY == 0 and not math.isfinite(loss)
        report(Progress("base", step, loss, pace.steps))

    return Result(
        status="diverged" if diverged else "finished",
        step=step,
        metrics=metrics,
        history=history,
        model=problem.network.loaded(cohorts.consensus_state()),
        preprocessing=problem.preprocessing(),
        twins=findings.twins,
        control=findings.control,
        gaussian=findings.gaussian,
        bounds=findings.bounds,
    )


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
