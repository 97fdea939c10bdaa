"""A sweep from start to end."""

import gc
import logging
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import Any

from actors.desk import Desk
from dsgd import memory
from dsgd.data.cache import DataCache
from dsgd.preparation import prepare
from orchestrator.display import Display
from orchestrator.folder import Folder
from orchestrator.reports import report
from orchestrator.session import Session
from orchestrator.sweeps import table
from orchestrator.sweeps.checks import checked_problems, mode_of, said_once
from orchestrator.sweeps.division import Division, settled_capacity
from orchestrator.sweeps.ledger import Ledger
from orchestrator.sweeps.record import SweepRecord
from orchestrator.sweeps.results import Interrupted, Sweep
from orchestrator.sweeps.tuning import Tuning
from orchestrator.tables import command
from tune_spaces import SearchSpace
from tune_spaces.points import Point
from tune_spaces.searches import search_of
from tune_spaces.tune import EARLY_RUNGS

log = logging.getLogger(__name__)

ENDINGS = {
    "finished": "max_seconds ended the sweep",
    "interrupted": "The sweep was interrupted",
    "failed": "The sweep failed",
}
WRITING_SHARE = 0.05
"""Of its time, the driver spends at most this on keeping trials.csv up to date."""


def run_sweep(
    space: SearchSpace,
    points: Sequence[Point],
    stem: str,
    results: Path,
    progress: bool,
    verbose: bool,
) -> Sweep:
    session = Session(points[0].experiment, space.name, results, Display(progress), verbose)
    with ThreadPoolExecutor(1) as thread:
        with ExitStack() as until_ray_ends, session, said_once():
            session.begin()
            driver, status = Driver(space, points, stem, session), "finished"
            try:
                driver.run()
            except KeyboardInterrupt:
                status = "interrupted"
            except Exception:
                driver.close("failed")
                raise
            sweep = driver.close(status)
            # The report is drawn while Ray shuts down. A collection in its thread would then free
            # Tune's actor handles, which makes Ray end the process.
            if gc.isenabled():
                gc.disable()
                until_ray_ends.callback(gc.enable)
            drawing = thread.submit(report, sweep.folder)
        sweep = driver.record.with_report(sweep, drawing)
    if status == "interrupted":
        raise Interrupted(sweep)
    return sweep


class Driver:
    def __init__(
        self, space: SearchSpace, points: Sequence[Point], stem: str, session: Session
    ) -> None:
        """Checks every point, and the cluster, and only then makes the sweep's folder."""
        self._space, self._session, self._search = space, session, search_of(space, points)
        cache, largest = DataCache(), 0
        session.display.stage("Checking the points")
        for problem, _ in checked_problems(space, points, cache):
            self._mode, largest = mode_of(space, problem), max(largest, memory.own_bytes(problem))

        session.connect(dashboard=True)
        capacity, wanted = settled_capacity(points), space.concurrent_trials
        division = self._division = Division(capacity, wanted, self._search.at_once, largest)
        at_once, layouts = division.plan(points)
        desk = self._desk = Desk.open()
        session.callback(desk.close)

        tracker, folder = session.tracker, Folder(session.results, space.name, stem)
        self.record = SweepRecord(space, self._mode, folder, tracker)
        self._ledger = Ledger(
            space,
            folder.path,
            tracker,
            self.record.tracked,
            desk,
            lambda experiment: division.sharing(prepare(experiment, cache)),
        )
        patience = points[0].experiment.cluster.wait_seconds
        self._tuning = Tuning(space, self._search, at_once, self._configure, desk, patience)
        session.display.say(f"Sweep {folder.path.name}")
        session.display.say(table.headline(space, self._search.most, at_once, layouts))
        session.display.say(f"Watch it with: {command('ui', results=session.results)}")

    def run(self) -> None:
        display, total = self._session.display, self._search.most
        display.count(done := 0, total)
        job, due = partial(self._tuning, self._session.verbose), 0.0
        for message in self._desk.serve(job):
            if trial := self._ledger.take(*message):
                display.count(done := done + 1, total)
                display.say(table.trial_line(trial, self._space.metric))
                if (now := time.monotonic()) > due:
                    self.record.write("running", self._ledger.trials)
                    due = now + (time.monotonic() - now) / WRITING_SHARE

    def close(self, status: str) -> Sweep:
        self._tuning.stop.set()
        self._ledger.close("stopped" if status == "finished" else "interrupted")
        self.record.write(status, self._ledger.trials)  # the folder never waits for MLflow
        self._session.tracker.flush()  # gives every run its id
        trials, notes = self._ledger.trials, []
        if self._tuning.out_of_time or status != "finished":
            notes.append(
                f"{ENDINGS[status]} when {len(trials)} of {self._search.most} trials had begun."
            )
        if status == "failed":
            log.info("Sweep failed. Its trials so far are in %s", self.record.folder.path)
        return self.record.close(status, trials, notes)

    def _configure(self, number: int, point: Point) -> dict[str, Any]:
        """What Tune gives the trial."""
        self._ledger.add(number, point)
        return {
            "sweep": self.record.folder.path.name,
            "desk": self._desk.name,
            "trial": number,
            "seeds": list(self._space.trial_seeds),
            "layout": list(astuple(self._division.layout(point.experiment))),
            "metric": self._space.metric,
            "sign": 1 if self._mode == "min" else -1,
            "rungs": list(EARLY_RUNGS) if self._space.early_stopping == "asha" else [],
        }
