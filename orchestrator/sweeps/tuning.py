"""Running a search on Ray Tune."""

import logging
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import ConcurrencyLimiter
from rich.text import Text

from actors import overrides
from actors.desk import Desk
from actors.layout import Layout
from actors.messages import Over, Warned
from actors.placement import Waiting
from actors.pulse import LOOKS
from actors.trial import REPORT_SECONDS, TrialRunner
from dsgd.settings import ClusterSettings
from tune_spaces import SearchSpace
from tune_spaces.points import Point
from tune_spaces.tune import Points, PointSearcher, Scheduler

LOOK_SECONDS = 2.0
"""While no trial runs, the cluster is asked this often whether one has been placed."""
SETTINGS = {
    # The sweep's folder is the record, so Tune needs no logs or snapshots of its own.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new one prints, whatever `verbose` says
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


class OutOfTime(Exception):
    pass


class Tuning(tune.Callback):
    """Calling it runs the search to its end, its time budget or `stop`."""

    def __init__(
        self,
        space: SearchSpace,
        search: Points,
        at_once: int,
        configure: Callable[[int, Point], dict[str, Any]],
        desk: Desk,
        cluster: ClusterSettings,
        pause: threading.Event,
        is_training: Callable[[], bool],
    ) -> None:
        """After `pause` it ends once no run `is_training`, which gives them the time to save."""
        self.stop, self.out_of_time = threading.Event(), False
        self._space, self._desk, self._cluster = space, desk, cluster
        self._pause, self._is_training = pause, is_training
        self._silent: dict[str, int] = {}
        self._next_watch = 0.0
        self._searcher = ConcurrencyLimiter(PointSearcher(search, configure), at_once)
        self._deadline: float | None = None

    def __call__(self, verbose: bool) -> None:
        for name in ("ray.tune", "ray.train", "ray.air"):
            logging.getLogger(name).setLevel(logging.INFO if verbose else logging.CRITICAL)
        asha, seeds = self._space.early_stopping == "asha", len(self._space.trial_seeds)
        with (
            tempfile.TemporaryDirectory(prefix="dsgd-tune-") as storage,
            overrides.environment(SETTINGS),
            suppress(OutOfTime),
        ):
            tune.run(
                TrialRunner,
                name=self._desk.name.replace(" ", "-"),
                num_samples=sys.maxsize,
                search_alg=self._searcher,
                scheduler=Scheduler(asha, seeds),
                callbacks=[self],
                reuse_actors=True,
                max_failures=self._cluster.retries,
                raise_on_failed_trial=False,
                storage_path=storage,
                trial_dirname_creator=lambda trial: trial.trial_id,
                verbose=0,
            )

    def setup(self, *_: Any, **__: Any) -> None:
        """Starts the clock on a wait for room."""
        self._waiting = Waiting(self._cluster.wait_seconds)
        self._next_look = time.monotonic() + LOOK_SECONDS

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        if self._deadline is None and self._space.max_seconds:
            self._deadline = time.monotonic() + self._space.max_seconds

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **_: Any
    ) -> None:
        self._desk.post((trial.config["trial"], 0, Over()))

    def on_trial_recover(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self._silent.pop(trial.trial_id, None)
        note = "it lost an actor, and goes on from its last checkpoint."
        self._desk.post((trial.config["trial"], None, Warned(note)))

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        error = Path(trial.error_file).read_text().partition("\n")[2]  # after Tune's heading
        self._desk.post((trial.config["trial"], 0, Over(Text.from_ansi(error).plain.strip())))

    def on_step_end(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        """An exception here makes Tune remove its actors."""
        now = time.monotonic()
        self.out_of_time = self._deadline is not None and now > self._deadline
        if self.stop.is_set() or self.out_of_time:
            raise OutOfTime
        if self._pause.is_set():
            self._desk.ask_to_stop()
            if not self._is_training():
                raise OutOfTime
        if now > self._next_watch:
            self._next_watch = now + max(self._cluster.hang_seconds / LOOKS, REPORT_SECONDS)
            self._end_the_silent([trial for trial in trials if trial.status == Trial.RUNNING])
        live = [trial for trial in trials if not trial.is_finished()]
        if not live or any(trial.status == Trial.RUNNING for trial in live):
            self.setup()
        elif now > self._next_look:
            self._next_look = now + LOOK_SECONDS
            if not self._has_room():
                self._waiting.note(Layout(*live[0].config["layout"]))

    def _end_the_silent(self, running: list[Trial]) -> None:
        """Tune then starts them again, as after any death."""
        beats, before = self._desk.beats(), self._silent
        self._silent = {
            trial.trial_id: before.get(trial.trial_id, 0) + 1
            for trial in running
            if not beats[trial.config["trial"]]
        }
        for trial in running:
            actor = trial.temporary_state.ray_actor
            if actor and self._silent.get(trial.trial_id, 0) > LOOKS:
                ray.kill(actor)

    def _has_room(self) -> bool:
        """Then Tune is only waiting for a process to start."""
        job = ray.get_runtime_context().get_job_id()
        groups = ray.util.placement_group_table().values()
        return any(
            g["state"] == "CREATED" and g["placement_group_id"].endswith(job) for g in groups
        )
