"""One tracked run, on Ray actors or in this process."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from dsgd import Experiment, lookup
from dsgd.preparation import prepare
from dsgd.problem import Problem
from dsgd.training.loop import Cohorts, Result, run_loop
from dsgd.training.trainer import Trainer, choose_device
from orchestrator.display import Display
from orchestrator.folder import check_name_is_free, results_folder
from orchestrator.record import Record
from orchestrator.tables import counted
from orchestrator.tracking import Tracker

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Run(Result):
    folder: Path
    mlflow_run_id: str | None
    """None if MLflow failed when the run began."""
    actors: int
    """0 for a local run."""


def run(
    experiment: Experiment | Mapping[str, Any] | None = None,
    *,
    results: str | PathLike[str] = "results",
    local: bool = False,
    progress: bool = True,
    verbose: bool = False,
) -> Run:
    """Train on Ray actors, or in this process if `local`. Writes a run folder and an MLflow run.

    `verbose` shows Ray's and MLflow's logs, and what the actors print.
    """
    experiment, results = Experiment.of(experiment), lookup.absolute(results)
    check_name_is_free(results, experiment.name)
    with Display(enabled=progress, animated=not local) as display, ExitStack() as stack:
        display.stage("Reading the data")
        check_devices(experiment, local)
        problem = prepare(experiment)
        results_folder(results)

        cohorts: Cohorts
        if not local:
            from actors import cluster, group

            display.stage("Starting Ray")
            address = experiment.cluster.address
            disconnects = stack.enter_context(cluster.connected(address, verbose=verbose))
            started = group.actor_group(problem, release=not disconnects)
            cohorts = actors = stack.enter_context(started)
        display.stage("Opening MLflow")  # while the actors load
        tracker = Tracker(results, experiment.tracking.experiment, verbose)
        if local:
            device = choose_device(experiment.device)
            cohorts = trainer = Trainer(problem, device)
            layout = _layout(0, local_layout(device), trainer.cohort.is_stacked)
        else:
            display.stage("Starting the actors")
            layout = _layout(actors.layout.actors, str(actors.layout), actors.seats[0].stacked)

        record = Record(problem, results, tracker, layout)
        display.begin(problem, record.folder.path.name, layout)
        result = _recorded(problem, cohorts, record, display)
    folder = record.folder.path
    return Run(**vars(result), folder=folder, mlflow_run_id=tracker.run_id, actors=layout["actors"])


def check_devices(experiment: Experiment, local: bool) -> None:
    """Refuse a cluster or a GPU that is not there, before the data is read."""
    if local and experiment.cluster.actors not in ("auto", 1):
        log.info("A local run has no actors, so cluster.actors has no effect.")
    if not local:
        from actors.cluster import find_cluster

        if find_cluster(experiment.cluster.address):
            return
    choose_device(experiment.device)


def local_layout(device: torch.device) -> str:
    held = "a GPU" if device.type == "cuda" else counted(torch.get_num_threads(), "core")
    return f"this process on {held}"


def _layout(actors: int, text: str, stacked: bool) -> dict[str, Any]:
    return {"actors": actors, "layout": text, "path": "stacked" if stacked else "plain"}


def _recorded(problem: Problem, cohorts: Cohorts, record: Record, display: Display) -> Result:
    def on_evaluation(step: int, metrics: dict[str, float]) -> None:
        record.add(step, metrics)
        display.evaluated(step, metrics)

    status = "interrupted"
    try:
        result = run_loop(problem, cohorts, display.advanced, on_evaluation, record.folder.append)
        record.save(result, problem.network.state())
        status = result.status
        return result
    except Exception:
        status = "failed"
        raise
    finally:
        record.close(status)
        if status in ("interrupted", "failed"):
            log.info("Run %s. Its metrics so far are in %s", status, record.folder.path)
