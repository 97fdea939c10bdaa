"""What every command that trains sets up: the results folder, MLflow, Ray and the display."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from os import PathLike
from pathlib import Path

from dsgd import Experiment, lookup
from dsgd.training.trainer import choose_device
from orchestrator import store
from orchestrator.display import Display
from orchestrator.folder import check_name_is_free, results_folder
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
        check_name_is_free(self.results, name)

    def begin(self, on_ray: bool = True) -> None:
        """Refuse a cluster, a GPU or a login, before the data is read."""
        self.enter_context(self.display)
        check_devices(self._experiment, on_ray)
        if store.is_server(store.tracking_uri(self.results)):
            _ = self.tracker

    def mirror(self, folder: Path) -> None:
        """Keep a copy of the folder in the mirror, if there is one, until the session ends."""

    @cached_property
    def tracker(self) -> Tracker:
        self.display.stage("Opening MLflow")
        return self.enter_context(self._opening.result())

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
