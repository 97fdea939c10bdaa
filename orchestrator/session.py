"""What every command that trains sets up: the results folder, MLflow, the mirror and Ray."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from os import PathLike
from pathlib import Path

from dsgd import Experiment, lookup
from dsgd.training.trainer import choose_device
from orchestrator import backfill, store
from orchestrator.display import Display
from orchestrator.folder import check_name_is_free, results_folder
from orchestrator.mirror import Mirror
from orchestrator.redaction import redact_logs
from orchestrator.tracking import Tracker
from orchestrator.ui import DASHBOARD_FILE


class Session(ExitStack):
    def __init__(
        self,
        experiment: Experiment,
        name: str | None,
        results: str | PathLike[str],
        display: Display,
        verbose: bool,
        mirror: str | None = None,
    ) -> None:
        super().__init__()
        self.results, self.display, self.verbose = lookup.absolute(results), display, verbose
        self._experiment = experiment
        redact_logs()
        check_name_is_free(self.results, name)
        self._mirror = Mirror(mirror, self.results, name) if mirror else None
        if self._mirror:
            self.callback(self._mirror.close)  # the last to end, so the copy has MLflow's ids

    def begin(self, on_ray: bool = True) -> None:
        """Refuse a cluster, a GPU or a login, before the data is read."""
        self.enter_context(self.display)
        check_devices(self._experiment, on_ray)
        if store.is_server(store.tracking_uri(self.results)):
            _ = self.tracker

    def mirror(self, folder: Path) -> None:
        """Keep a copy of the folder in the mirror, if there is one, until the session ends.

        After that, a call makes one more copy.
        """
        if self._mirror:
            self._mirror.add(folder)

    @cached_property
    def tracker(self) -> Tracker:
        self.display.stage("Opening MLflow")
        tracker = self.enter_context(self._opening.result())
        backfill.catch_up(tracker)
        return tracker

    @cached_property
    def _opening(self) -> Future[Tracker]:
        """It takes seconds, most of which Ray's start can hide."""
        if not store.is_server(store.tracking_uri(self.results)):
            results_folder(self.results)
        thread = self.enter_context(ThreadPoolExecutor(1))
        return thread.submit(
            Tracker, self.results, self._experiment.tracking.experiment, self.verbose
        )

    def connect(self, dashboard: bool = False) -> bool:
        """Returns whether the connection ends with the session. `dashboard` is the default."""
        from actors import cluster

        results_folder(self.results)
        self.display.stage("Starting Ray")
        store.apply_defaults()  # here, since Ray reads the environment as it starts
        _ = self._opening
        settings = self._experiment.cluster
        dashboard = dashboard if settings.dashboard == "auto" else settings.dashboard
        connection = cluster.connected(settings.address, dashboard=dashboard, verbose=self.verbose)
        disconnects = self.enter_context(connection)
        if address := cluster.dashboard_address():
            (self.results / DASHBOARD_FILE).write_text(address)
            self.display.say(f"Ray dashboard: {address}")
        return disconnects


def check_devices(experiment: Experiment, on_ray: bool) -> None:
    if on_ray:
        from actors.cluster import find_cluster

        if find_cluster(experiment.cluster.address):
            return
    choose_device(experiment.device)
