"""One tracked run: on Ray actors, in this process, or as DDP on Ray Train."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from actors.messages import Began, Warned
from dsgd import Experiment, InputError
from dsgd.preparation import prepare
from dsgd.problem import Problem
from dsgd.training.events import Event, Result
from dsgd.training.loop import events, follow
from dsgd.training.trainer import Trainer, choose_device
from orchestrator.display import Display
from orchestrator.folder import Folder, results_folder, run_stem
from orchestrator.record import Record
from orchestrator.session import Session
from orchestrator.tables import counted

log = logging.getLogger(__name__)

Engine = Callable[[Problem, Session], tuple[Began, Iterable[Event]]]


@dataclass(frozen=True, kw_only=True)
class Run(Result):
    folder: Path
    mlflow_run_id: str | None
    """None if MLflow was down throughout."""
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
    engine = _in_this_process if local else _on_actors
    return _tracked(Experiment.of(experiment), engine, results, progress, verbose)


def baseline(
    experiment: Experiment | Mapping[str, Any] | None = None,
    *,
    results: str | PathLike[str] = "results",
    progress: bool = True,
    verbose: bool = False,
) -> Run:
    """As `run`, but with DistributedDataParallel on Ray Train in place of gossip."""
    return _tracked(
        centralized(Experiment.of(experiment)), _on_ray_train, results, progress, verbose
    )


def centralized(experiment: Experiment) -> Experiment:
    if experiment.stability.bounds:
        raise InputError(
            "stability.bounds: they need each worker's own gradient, which DDP does not keep. "
            "Set it to false, or use dsgd run with algorithm=allreduce."
        )
    plain = Experiment()
    keys = ("topology", "algorithm", "faults", "control")
    if unused := [key for key in keys if getattr(experiment, key) != getattr(plain, key)]:
        log.info("DDP averages every gradient exactly, so it leaves out: %s.", ", ".join(unused))
    return experiment.override(dict.fromkeys(keys)).override({"algorithm": "allreduce"})


def local_layout(device: torch.device) -> str:
    held = "a GPU" if device.type == "cuda" else counted(torch.get_num_threads(), "core")
    return f"this process on {held}"


def _tracked(
    experiment: Experiment,
    engine: Engine,
    results: str | PathLike[str],
    progress: bool,
    verbose: bool,
) -> Run:
    on_ray = engine is not _in_this_process
    display = Display(enabled=progress, animated=on_ray)
    with Session(experiment, experiment.name, results, display, verbose) as session:
        session.begin(on_ray)
        display.stage("Reading the data")
        problem = prepare(experiment)
        began, training = engine(problem, session)
        tracker, stem = (
            session.tracker,
            "ddp-" * (began.path == "ddp") + run_stem(problem.experiment),
        )
        folder = Folder(results_folder(session.results), experiment.name, stem)
        record = Record(problem, folder, tracker, began)
        display.begin(problem, folder.path.name, began)
        result = _recorded(problem, training, record, display)
    run_id = record.tracked.run_id
    return Run(**vars(result), folder=folder.path, mlflow_run_id=run_id, actors=len(began.hosts))


def _in_this_process(problem: Problem, session: Session) -> tuple[Began, Iterable[Event]]:
    if problem.experiment.cluster.actors not in ("auto", 1):
        log.info("A local run has no actors, so cluster.actors has no effect.")
    device = choose_device(problem.experiment.device)
    trainer = Trainer(problem, device)
    path = "stacked" if trainer.cohort.is_stacked else "plain"
    return Began(local_layout(device), [], path), events(problem, trainer)


def _on_actors(problem: Problem, session: Session) -> tuple[Began, Iterable[Event]]:
    from actors import group, worker

    disconnects = session.connect()
    name = problem.experiment.name or run_stem(problem.experiment)
    actors = session.enter_context(group.actor_group(problem, name, release=not disconnects))
    session.display.stage("Starting the actors")
    return worker.began(actors.layout, actors.seats), events(problem, actors)


def _on_ray_train(problem: Problem, session: Session) -> tuple[Began, Iterable[Event]]:
    from actors import ddp, placement
    from actors.desk import Desk

    session.connect()
    with placement.reserved(problem) as (layout, _):  # Train itself would wait for ever
        desk = Desk.open()
        session.callback(desk.close)
    session.display.stage("Starting Ray Train")

    def messages() -> Iterator[Any]:
        for message in desk.serve(ddp.training_job(problem, layout, desk)):
            if isinstance(message, Exception):
                raise message
            if isinstance(message, Warned):
                log.warning("%s", message.text)
            else:
                yield message

    return next(stream := messages()), stream


def _recorded(
    problem: Problem, training: Iterable[Event], record: Record, display: Display
) -> Result:
    def on_event(event: Event) -> None:
        record.take(event)
        display.take(event)

    try:
        return follow(problem, training, on_event)
    except BaseException as error:
        record.close("failed" if isinstance(error, Exception) else "interrupted")
        log.info("Run %s. Its metrics so far are in %s", record.status, record.folder.path)
        raise
