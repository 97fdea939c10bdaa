"""One tracked run: on Ray actors, in this process, or as DDP on Ray Train."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from actors.messages import Began
from dsgd import Experiment, InputError, memory
from dsgd.checkpoints.checkpoint import Checkpoint
from dsgd.preparation import prepare
from dsgd.training.events import Result
from orchestrator import backfill, engines
from orchestrator.checkpoints import Checkpoints, files_in
from orchestrator.display import Display
from orchestrator.extension import extended
from orchestrator.folder import Folder, locked, results_folder, run_stem
from orchestrator.inputs import check_same_inputs, input_checksums
from orchestrator.record import Record
from orchestrator.session import Session
from orchestrator.supervisor import Supervisor

log = logging.getLogger(__name__)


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
    mirror: str | None = None,
) -> Run:
    """Train on Ray actors, or in this process if `local`. Writes a run folder and an MLflow run.

    `verbose` shows Ray's and MLflow's logs, and what the actors print. The folder is copied to the
    URI `mirror` as it changes.
    """
    engine = engines.in_this_process if local else engines.on_actors
    return _tracked(Experiment.of(experiment), engine, results, progress, verbose, mirror)


def baseline(
    experiment: Experiment | Mapping[str, Any] | None = None,
    *,
    results: str | PathLike[str] = "results",
    progress: bool = True,
    verbose: bool = False,
    mirror: str | None = None,
) -> Run:
    """As `run`, but with DistributedDataParallel on Ray Train in place of gossip."""
    central = centralized(Experiment.of(experiment))
    return _tracked(central, engines.on_ray_train, results, progress, verbose, mirror)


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


def go_on(
    folder: Folder, experiment: Experiment, earlier_steps: int, local: bool, **options: Any
) -> Run:
    """The caller holds the folder's lock."""
    engine = engines.in_this_process if local else engines.on_actors
    if folder.read_summary()["path"] == "ddp" and not local:
        engine = engines.on_ray_train
    newest = files_in(folder.path).newest()
    experiment = extended(experiment, earlier_steps, newest)
    if newest is None:
        log.info("The run has no checkpoint, so it starts again from step 0.")
    return _tracked(experiment, engine, folder.path.parent, **options, earlier=(folder, newest))


def complete_tracking(
    folder: Folder, experiment: Experiment, progress: bool, verbose: bool, mirror: str | None
) -> None:
    """Give MLflow and the mirror whatever they lack of a run that has ended."""
    display = Display(enabled=False)
    with Session(experiment, None, folder.path.parent, display, verbose, mirror) as session:
        session.mirror(folder.path)
        backfill.fill_in(folder.path, session.tracker)


def _tracked(
    experiment: Experiment,
    engine: engines.Engine,
    results: str | PathLike[str],
    progress: bool,
    verbose: bool,
    mirror: str | None,
    earlier: tuple[Folder, Checkpoint | None] | None = None,
) -> Run:
    on_ray = engine is not engines.in_this_process
    display = Display(enabled=progress, animated=on_ray)
    session = Session(experiment, experiment.name, results, display, verbose, mirror)

    def open_record(began: Began) -> Record:
        tracker, stem = (
            session.tracker,
            "ddp-" * (began.path == "ddp") + run_stem(problem.experiment),
        )
        if earlier:
            folder = earlier[0]
        else:
            folder = Folder.create(results_folder(session.results), experiment.name, stem)
            until_all_is_sent.enter_context(locked(folder.path))
        record = Record(problem, folder, tracker, began)
        if not earlier:
            session.mirror(folder.path)
        return record

    with ExitStack() as until_all_is_sent, session:
        session.begin(on_ray)
        display.stage("Reading the data")
        problem, start = prepare(experiment), None
        if on_ray:
            from actors.placement import check_before_start

            check_before_start(problem)
        else:
            memory.check_fits(problem)
        if earlier:  # each refusal comes before the folder is changed
            check_same_inputs(earlier[0].read_summary(), input_checksums(problem))
            session.mirror(earlier[0].path)
            start = earlier[1] and Checkpoints(earlier[0].path, problem).usable(earlier[1])
        supervisor = Supervisor(problem, display, open_record)
        result = supervisor.run(engine, start, disconnects=on_ray and session.connect())
    record = supervisor.record
    assert record is not None
    actors, run_id = record.folder.read_summary()["actors"], record.tracked.run_id
    return Run(**vars(result), folder=record.folder.path, mlflow_run_id=run_id, actors=actors)
