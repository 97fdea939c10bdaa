"""A sweep from start to end."""

import gc
import logging
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import astuple
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from ray.exceptions import RayError

from actors.desk import Desk
from dsgd import memory
from dsgd.data.cache import DataCache
from dsgd.errors import ClusterError
from dsgd.preparation import prepare
from orchestrator import backfill
from orchestrator.display import Display
from orchestrator.folder import Folder, locked
from orchestrator.inputs import check_same_inputs, input_checksums, joined
from orchestrator.interrupts import Interrupts
from orchestrator.reports import report
from orchestrator.session import Session
from orchestrator.sweeps import table
from orchestrator.sweeps.checks import checked_problems, mode_of, said_once
from orchestrator.sweeps.division import Division, Needs, settled_capacity
from orchestrator.sweeps.journal import Journal
from orchestrator.sweeps.ledger import Ledger
from orchestrator.sweeps.record import SweepRecord
from orchestrator.sweeps.results import Interrupted, Sweep
from orchestrator.sweeps.tuning import Tuning
from orchestrator.tables import command, command_on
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
    mirror: str | None,
    earlier: Folder | None,
) -> Sweep:
    session = Session(points[0].experiment, space.name, results, Display(progress), verbose, mirror)
    with ThreadPoolExecutor(1) as thread, ExitStack() as until_the_end:

        def open_folder() -> Folder:
            if earlier:
                session.mirror(earlier.path)
                backfill.fill_in(earlier.path, session.tracker)
                return earlier
            folder = Folder.create(session.results, space.name, stem)
            until_the_end.enter_context(locked(folder.path))
            return folder

        with ExitStack() as until_ray_ends, session, said_once():
            session.begin()
            driver = Driver(space, points, open_folder, session, earlier)
            try:
                status = driver.run()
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
            if mirror:  # its last copy is made as the session ends
                wait([drawing])
        sweep = driver.record.with_report(sweep, drawing)
    if status == "interrupted":
        log.info("To go on: %s", command_on(sweep.folder, "resume"))
        raise Interrupted(sweep)
    return sweep


class Driver:
    def __init__(
        self,
        space: SearchSpace,
        points: Sequence[Point],
        open_folder: Callable[[], Folder],
        session: Session,
        earlier: Folder | None,
    ) -> None:
        """Checks every point, and the cluster, and only then makes the sweep's folder."""
        self._space, self._session, self._search = space, session, search_of(space, points)
        cache, largest, needs, checksums = DataCache(), 0, Needs(), []
        session.display.stage("Checking the points")
        for problem, _ in checked_problems(space, points, cache):
            self._mode, largest = mode_of(space, problem), max(largest, memory.own_bytes(problem))
            needs.add(problem)
            checksums.append(input_checksums(problem))
        inputs = joined(checksums)
        if earlier:
            check_same_inputs(earlier.read_summary(), inputs)

        session.connect(dashboard=True)
        capacity, wanted = settled_capacity(points), space.concurrent_trials
        division = Division(capacity, wanted, self._search.at_once, largest, needs)
        self._division = division
        at_once, layouts = division.plan(points)
        desk = self._desk = Desk.open()
        session.callback(desk.close)

        tracker, folder = session.tracker, open_folder()
        self.record = SweepRecord(space, self._mode, folder, tracker, inputs)
        if not earlier:
            session.mirror(folder.path)
        self._ledger = Ledger(
            space,
            folder.path,
            tracker,
            self.record.tracked,
            desk,
            lambda experiment: division.sharing(prepare(experiment, cache)),
        )
        journal, self._interrupts = Journal(self._search, folder.path), Interrupts()
        journal.replay(self._settle)
        self.record.write("running", self._ledger.trials)
        self._tuning = Tuning(
            *(space, journal, at_once, self._configure, desk),
            cluster=points[0].experiment.cluster,
            pause=self._interrupts.asked,
            is_training=self._ledger.is_training,
        )
        session.display.say(f"Sweep {folder.path.name}")
        session.display.say(table.headline(space, self._search.most, at_once, layouts))
        session.display.say(f"Watch it with: {command('ui', results=session.results)}")

    def run(self) -> str:
        """Returns the sweep's status."""
        try:
            with self._interrupts:
                self._serve()
        except (ClusterError, RayError):
            if not self._interrupts.asked.is_set():  # or else the signal has ended the cluster too
                raise
        return "interrupted" if self._interrupts.asked.is_set() else "finished"

    def _serve(self) -> None:
        display, total = self._session.display, self._search.most
        if done := len(self._ledger.trials):
            display.say(f"{done} of them ended earlier, and are not run again")
        display.count(done, total)
        job, due = partial(self._tuning, self._session.verbose), 0.0
        for message in self._desk.serve(job):
            self._interrupts.alive()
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
            log.info("Sweep failed. To go on: %s", command_on(self.record.folder.path, "resume"))
        return self.record.close(status, trials, notes)

    def _settle(self, number: int, point: Point, stopped: bool) -> float | None:
        if (trial := self._ledger.settle(number, point, stopped)) is None:
            return None
        return self._sign * fmean(trial.scores) if trial.status == "finished" else math.nan

    @property
    def _sign(self) -> int:
        return 1 if self._mode == "min" else -1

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
            "sign": self._sign,
            "rungs": list(EARLY_RUNGS) if self._space.early_stopping == "asha" else [],
        }
