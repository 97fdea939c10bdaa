"""The training loop: segments of steps, with evaluations between them."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from torch import Tensor, nn

from dsgd.preparation import prepare
from dsgd.problem import Problem
from dsgd.randomness import preserved_globals
from dsgd.settings import Experiment
from dsgd.topology import spectral_gap
from dsgd.training.trainer import Trainer, choose_device

SEGMENT_SECONDS = 0.5
"""Long enough to hide a call to the actors, and short enough for a live progress bar."""
CHECK_EVERY = 50
"""Divergence is judged at fixed steps, so that timing cannot change where a run stops."""


class Cohorts(Protocol):
    """All of a run's workers: a `Trainer` in this process, or a group of actors."""

    def advance(self, steps: int) -> float: ...
    def evaluate(self) -> dict[str, float]: ...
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
    on_progress: Callable[[int, float], None] | None = None,
    on_evaluation: Callable[[int, dict[str, float]], None] | None = None,
) -> Result:
    experiment, gap = problem.experiment, spectral_gap(problem.topology)
    every = int(experiment.eval.every)
    history = []
    step, training_seconds, diverged = 0, 0.0, False
    started = time.perf_counter()
    while True:
        if diverged or step % every == 0 or step == experiment.steps:
            metrics = cohorts.evaluate() | {
                "topology/spectral_gap": gap,
                "optimizer/lr": experiment.optimizer.lr_at(max(step - 1, 0), experiment.steps),
                "time/seconds": time.perf_counter() - started,
                "time/steps_per_second": step / training_seconds if step else 0.0,
            }
            history.append({"step": step} | metrics)
            if on_evaluation:
                on_evaluation(step, metrics)
            diverged |= not math.isfinite(metrics["train/loss"] + metrics["consensus/distance_sq"])
            if diverged or step == experiment.steps:
                break

        paced = int(SEGMENT_SECONDS * step / training_seconds) if step else 1
        limits = (every - step % every, CHECK_EVERY - step % CHECK_EVERY, experiment.steps - step)
        count = min(max(paced, 1), *limits)
        before = time.perf_counter()
        loss = cohorts.advance(count)
        training_seconds += time.perf_counter() - before
        step += count
        diverged = step % CHECK_EVERY == 0 and not math.isfinite(loss)
        if on_progress:
            on_progress(step, loss)

    return Result(
        status="diverged" if diverged else "finished",
        step=step,
        metrics=metrics,
        history=history,
        model=problem.network.loaded(cohorts.consensus_state()),
        preprocessing=problem.preprocessing(),
    )
