"""Making MLflow whole from a folder alone."""

import csv
import logging
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from orchestrator import owed
from orchestrator.artifacts import fingerprint, upload
from orchestrator.connection import Connection
from orchestrator.folder import LOCK, SUMMARY, summary_of, with_nans
from orchestrator.mlflow_ids import amend, runs_in
from orchestrator.tracked_run import TrackedRun
from orchestrator.tracking import Tracker
from orchestrator.yaml_text import read_yaml

log = logging.getLogger(__name__)


def fill_in(folder: Path, tracker: Tracker) -> None:
    """Of a run or a sweep that is not training, and whose lock the caller holds.

    If the store is down, this returns at once and the tracker keeps trying.
    """
    owed.mark(folder, tracker.connection.name)
    tracker.when_up(partial(_fill, folder, tracker), folder, optional=False)
    tracker.flush(time.monotonic())


def catch_up(tracker: Tracker) -> None:
    """In the background, fill in what earlier commands on the results folder left owing."""
    for folder in owed.folders(tracker.connection.results, tracker.connection.name):
        tracker.when_up(partial(_fill_if_idle, folder, tracker), folder, optional=True)


def _fill_if_idle(folder: Path, tracker: Tracker, connection: Connection) -> None:
    connection.client.search_experiments(max_results=1)  # an outage must not keep it locked
    if not owed.is_owed(folder, connection.name):
        return
    try:
        lock = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout:
        return  # its own command sees to it
    with lock:
        if _fill(folder, tracker, connection):
            log.info("Filled in %s in MLflow.", folder.name)


def _fill(home: Path, tracker: Tracker, connection: Connection) -> bool:
    """Returns whether anything was missing."""
    if not summary_of(home):
        return False
    top = _tracked(home, None, tracker)
    sent, errors = False, []
    for path in [*runs_in(home), home]:
        try:
            run = top if path == home else _tracked(path, top, tracker)
            if run.key not in tracker.started:
                sent |= _send(run, path, connection)
        except Exception as error:
            if not connection.answers():
                raise
            errors.append(error)  # one damaged folder must not cost the others their curves
    if errors:
        raise errors[0]
    if top.key not in tracker.started and not connection.is_closed:
        owed.clear(home)
    return sent


def _send(run: TrackedRun, folder: Path, connection: Connection) -> bool:
    run_id, summary = run.create(connection), summary_of(folder)
    if run.copied == fingerprint(folder):
        return False
    for step, metrics in _history(folder, summary):
        seconds = metrics.get("time/seconds", 0.0)
        run.log_metrics(step, metrics, run.began + int(1000 * seconds))
    if (figures := folder / "figures").is_dir():
        upload(connection.client, run_id, figures)
    written = [path for path in (folder / "metrics.csv", folder / "trials.csv") if path.is_file()]
    ended = max(run.began, int(1000 * [*written, folder / SUMMARY][0].stat().st_mtime))
    status = "interrupted" if summary["status"] == "running" else summary["status"]
    run.finish(status, lambda: folder, when=ended)
    run.send(connection)
    return True


def _tracked(folder: Path, parent: TrackedRun | None, tracker: Tracker) -> TrackedRun:
    summary = summary_of(folder)
    record = summary.get("tracking") or {"run_id": summary.get("mlflow_run_id")}
    if live := tracker.started.get(record.get("key", "")):
        return live
    if summary.get("kind") == "sweep":
        space = read_yaml(folder / "space.yaml", typed=False)
        settings = space.pop("base") | {"sweep": space}
    else:
        settings = read_yaml(folder / "config.yaml", typed=False)
    tracking = settings.get("tracking") or {}
    name, tags = record.get("name", folder.name), tracking.pop("tags", None) or {}
    experiment = parent.experiment if parent else tracking.get("experiment", tracker.experiment)
    run = TrackedRun(name, experiment, settings, tags | record.get("tags", {}), parent, record)
    if "key" not in record:  # or each attempt would make another run
        amend(folder, {"tracking": run.record()})
    return run


def _history(folder: Path, summary: dict[str, Any]) -> Iterator[tuple[int, dict[str, float]]]:
    if summary.get("best") and summary["status"] == "finished":  # a resumed sweep finds a new best
        metrics = with_nans(summary["best"]["metrics"])
        yield read_yaml(folder / "best.yaml", typed=False)["steps"], metrics
    if (path := folder / "metrics.csv").is_file():
        with path.open(newline="", encoding="utf-8") as file:
            for row in csv.DictReader(line for line in file if line.endswith("\n")):  # not torn
                yield int(row.pop("step")), {k: float(v) for k, v in row.items() if v}
