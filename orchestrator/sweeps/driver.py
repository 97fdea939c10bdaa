"""A sweep from start to end."""

import logging
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import astuple
from functools import partial
from os import PathLike
from typing import Any

from actors import capacity
from actors.desk import Desk
from dsgd import memory
from dsgd.data.cache import DataCache
from dsgd.preparation import prepare
from orchestrator import store
from orchestrator.config import as_plain, as_yaml
from orchestrator.display import Display
from orchestrator.folder import Folder
from orchestrator.record import start_tracking
from orchestrator.session import Session
from orchestrator.sweeps import table
from orchestrator.sweeps.checks import checked_problems, mode_of, said_once
from orchestrator.sweeps.division import Division, fits
from orchestrator.sweeps.files import trial_rows, write_files
from orchestrator.sweeps.ledger import Ledger
from orchestrator.sweeps.ranking import Ranking
from orchestrator.sweeps.results import Sweep, Trial
from orchestrator.sweeps.tuning import Tuning
from orchestrator.tables import command
from orchestrator.tracking import library_versions
from orchestrator.ui import mlflow_address
from tune_spaces import SearchSpace
from tune_spaces.points import Point, blamed_on_point
from tune_spaces.searches import search_of

log = logging.getLogger(__name__)

MAX_COMPARED = 12
WRITING_SHARE = 0.05
"""Of its time, the driver spends at most this on keeping trials.csv up to date."""


def run_sweep(
    space: SearchSpace,
    points: Sequence[Point],
    stem: str,
    results: str | PathLike[str],
    progress: bool,
    verbose: bool,
) -> Sweep:
    session = Session(points[0].experiment, space.name, results, Display(progress), verbose)
    with session, said_once():
        session.begin()
        driver = Driver(space, points, stem, session)
        status = "interrupted"
        try:
            driver.run()
            status = "finished"
        except Exception:
            status = "failed"
            raise
        finally:
            driver.close(status)
    return driver.write(status)  # by now MLflow has had its last chance to take each run


class Driver:
    def __init__(
        self, space: SearchSpace, points: Sequence[Point], stem: str, session: Session
    ) -> None:
        """Checks every point, and the cluster, and only then makes the sweep's folder."""
        self._space, self._session, self._search = space, session, search_of(space, points)
        first, cache, largest = points[0].experiment, DataCache(), 0
        session.display.stage("Checking the points")
        for problem, _ in checked_problems(space, points, cache):
            self._mode, largest = mode_of(space, problem), max(largest, memory.own_bytes(problem))

        session.connect(dashboard=True)
        asking = list(
            {(repr(p.experiment.cluster), p.experiment.device): p for p in points}.values()
        )
        found = capacity.settled(
            first, lambda found: all(fits(found, p.experiment) for p in asking)
        )
        division = Division(found, space.concurrent_trials, self._search.at_once, largest)
        layouts = []
        for point in asking:
            with blamed_on_point(point.params if len(asking) > 1 else {}):
                layouts.append(division.layout(point.experiment))
        self._division, self._desk = division, Desk.open()
        at_once = max(division.at_once(point.experiment) for point in asking)

        tracker, self._folder = session.tracker, Folder(session.results, space.name, stem)
        name, settings = self._folder.path.name, as_plain(space)
        tags = {"dsgd.sweep": name, **first.tracking.tags}
        self._parent = start_tracking(tracker, self._folder, name, _parameters(settings), tags)
        self._folder.write("space.yaml", as_yaml(space).encode())
        self._ledger = Ledger(
            space,
            self._folder.path,
            tracker,
            self._parent,
            self._desk,
            lambda experiment: division.sharing(prepare(experiment, cache)),
        )
        self._tuning = Tuning(
            space, self._search, at_once, self._configure, self._desk, first.cluster.wait_seconds
        )
        self.write("running")
        session.display.say(
            f"Sweep {name}\n{table.headline(space, self._search.most, at_once, layouts)}"
        )
        session.display.say(f"Watch it with: {command('ui', results=session.results)}")

    def run(self) -> None:
        display, total = self._session.display, self._search.most
        display.count(done := 0, total)
        job, due = partial(self._tuning, self._session.verbose), 0.0
        with closing(self._desk.serve(job, self._tuning.stop)) as messages:
            for message in messages:
                if trial := self._ledger.take(*message):
                    display.count(done := done + 1, total)
                    display.say(table.trial_line(trial, self._space.metric))
                    if (now := time.monotonic()) > due:
                        self.write("running")
                        due = now + (time.monotonic() - now) / WRITING_SHARE

    def close(self, status: str) -> None:
        self._ledger.close("interrupted" if status != "finished" else "stopped")
        sweep, tags = self.write(status), {}
        if sweep.best:
            self._parent.log_metrics(sweep.best.experiment.steps, sweep.best.metrics)
            tags = {
                "dsgd.best_trial": str(sweep.best.number),
                "dsgd.comparison": self._page(sweep.leaders),
            }
        self._parent.finish(sweep.status, self._folder.path, tags)
        if status != "finished":
            log.info("Sweep %s. Its trials so far are in %s", status, self._folder.path)

    def write(self, status: str) -> Sweep:
        trials = self._ledger.trials
        ranking, page = Ranking(self._space, self._mode, trials), None
        notes = ranking.notes()
        if self._tuning.out_of_time:
            begun = f"{len(trials)} of {self._search.most} trials"
            notes.append(f"max_seconds ended the sweep when {begun} had begun.")
        if status == "finished" and trials and all(trial.status == "failed" for trial in trials):
            status = "failed"
        if ranking.leaders and (page := self._page(ranking.leaders)):
            page = mlflow_address(self._session.results) + page
        sweep = Sweep(
            status=status,
            folder=self._folder.path,
            mlflow_run_id=self._parent.run_id,
            metric=self._space.metric,
            trials=trials,
            best=ranking.best,
            leaders=ranking.leaders,
            notes=notes,
            comparison=page or None,
            rows=trial_rows(trials, ranking),
        )
        write_files(self._folder, sweep, mode=self._mode, versions=library_versions())
        return sweep

    def _page(self, leaders: Sequence[Trial]) -> str:
        run_ids = [
            run_id for trial in leaders[:MAX_COMPARED] if (run_id := trial.mlflow_run_ids[0])
        ]
        return (
            store.comparison_page(self._session.tracker.experiment_id, run_ids) if run_ids else ""
        )

    def _configure(self, number: int, point: Point) -> dict[str, Any]:
        """What Tune gives the trial."""
        self._ledger.add(number, point)
        return {
            "sweep": self._folder.path.name,
            "desk": self._desk.name,
            "trial": number,
            "seeds": list(self._space.trial_seeds),
            "layout": list(astuple(self._division.layout(point.experiment))),
            "metric": self._space.metric,
            "sign": 1 if self._mode == "min" else -1,
            "asha": self._space.early_stopping == "asha",
        }


def _parameters(settings: dict[str, Any]) -> dict[str, Any]:
    """The base's keys as a run has them, so that MLflow shows them in the same columns."""
    base = settings.pop("base")
    base.get("tracking", {}).pop("tags", None)
    return base | {"sweep": settings}
