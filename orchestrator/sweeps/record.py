"""The one writer of a sweep's own results: its folder's files, and its parent run in MLflow."""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace

from orchestrator import store
from orchestrator.code import code_files
from orchestrator.config import as_plain, as_yaml
from orchestrator.folder import Folder, next_lineage
from orchestrator.record import start_tracking
from orchestrator.reports import Report
from orchestrator.sweeps.files import trial_rows, write_files
from orchestrator.sweeps.ranking import Ranking
from orchestrator.sweeps.results import Sweep, Trial
from orchestrator.tables import command_on
from orchestrator.tracking import Tracker, library_versions
from orchestrator.ui import mlflow_address
from tune_spaces import SearchSpace

log = logging.getLogger(__name__)


class SweepRecord:
    def __init__(
        self,
        space: SearchSpace,
        mode: str,
        folder: Folder,
        tracker: Tracker,
        inputs: Mapping[str, int],
    ) -> None:
        self.folder, self._space, self._mode, self._tracker = folder, space, mode, tracker
        name, settings = folder.path.name, as_plain(space)
        base = settings.pop("base")  # under a run's own keys, so that MLflow lines them up
        tags = {"dsgd.sweep": name, **((base.get("tracking") or {}).pop("tags", None) or {})}
        self.tracked = start_tracking(tracker, folder, name, base | {"sweep": settings}, tags)
        lineage = next_lineage(folder.read_summary())
        self._origins = {"code": code_files(space), "inputs": inputs, "lineage": lineage}
        folder.write("space.yaml", as_yaml(space).encode())
        self.write("running", [])

    def write(self, status: str, trials: Sequence[Trial], notes: Sequence[str] = ()) -> Sweep:
        ranking = Ranking(self._space, self._mode, trials)
        page = self._page(ranking.leaders)
        sweep = Sweep(
            status=status,
            folder=self.folder.path,
            mlflow_run_id=self.tracked.run_id,
            metric=self._space.metric,
            trials=list(trials),
            best=ranking.best,
            leaders=ranking.leaders,
            notes=[*ranking.notes(), *notes],
            comparison=page and mlflow_address(self.folder.path.parent) + page,
            rows=trial_rows(trials, ranking),
        )
        facts = {
            "versions": library_versions(),
            **self._origins,
            "tracking": self.tracked.record(),
        }
        write_files(self.folder, sweep, mode=self._mode, **facts)
        return sweep

    def close(self, status: str, trials: Sequence[Trial], notes: Sequence[str]) -> Sweep:
        if status == "finished" and trials and all(trial.status == "failed" for trial in trials):
            status = "failed"
        sweep, tags = self.write(status, trials, notes), {}
        if sweep.best:
            if status == "finished":  # MLflow would keep them after a resume
                self.tracked.log_metrics(sweep.best.experiment.steps, sweep.best.metrics)
            tags["dsgd.best_trial"] = str(sweep.best.number)
        if page := self._page(sweep.leaders):
            tags["dsgd.comparison"] = page
        self.tracked.finish(status, lambda: self.folder.path, tags)
        return sweep

    def with_report(self, sweep: Sweep, drawing: Future[Report]) -> Sweep:
        """Waits for the report and logs it. The sweep does not depend on its success."""
        try:
            done = drawing.result()
        except Exception as error:
            retry = command_on(sweep.folder, "report")
            log.warning("The results are safe, but the report failed: %s\nTry: %s", error, retry)
            return sweep
        self._tracker.attach(self.tracked, done.files.values())
        return replace(sweep, report=done.report)

    def _page(self, leaders: Sequence[Trial]) -> str | None:
        firsts = [trial.mlflow_run_ids[0] for trial in leaders]
        return store.comparison_page(self._tracker.experiment_id, firsts)
