"""The `dsgd` command as a process to disturb, and what it leaves."""

import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import safetensors.torch
from mlflow import MlflowClient

from benchmarks.soak import weights_in
from orchestrator import store
from tests.orchestrator.conftest import DSGD, ROOT
from tests.reference import assert_same

PATIENCE_SECONDS = 240


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Command:
    def __init__(self, words, place):
        with tempfile.NamedTemporaryFile(dir=place.path, suffix=".log", delete=False) as log:
            self._log, self._fates = Path(log.name), place.fates
            self.process = subprocess.Popen(
                words,
                cwd=place.path,
                env=os.environ | place.environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._own = psutil.Process(self.process.pid)
        self.family = {self._own}

    @property
    def said(self):
        return self._log.read_text()

    @property
    def resumed_from(self):
        return [int(step) for step in re.findall(r"from the checkpoint at step (\d+)", self.said)]

    @property
    def advice(self):
        """The step that it says is saved, and the command that it prints."""
        (found,) = re.findall(r"It is saved at step (\d+)\. To go on: (.*)", self.said)
        return int(found[0]), shlex.split(found[1])

    def until(self, condition, may_end=False):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            with suppress(psutil.NoSuchProcess):
                self.family.update(self._own.children(recursive=True))
            has_ended = self.process.poll() is not None
            if condition():
                return
            assert may_end or not has_ended, self.said
            assert time.monotonic() < deadline, (self.said, [*filter(is_alive, self.family)])
            time.sleep(0.1)

    def says(self, text):
        self.until(lambda: text in self.said)

    def reaches(self, moment):
        """Returns the process that is there."""
        self.until((reached := self._fates / f"{moment}.reached").exists)
        return psutil.Process(int(reached.read_text()))

    def release(self, moment):
        (self._fates / f"{moment}.reached").unlink()

    def ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)  # as a terminal does

    def ends(self, code, tracebacks=0):
        """With no process left."""
        self.until(lambda: self.process.poll() is not None, may_end=True)
        assert self.process.returncode == code, self.said
        assert self.said.count("Traceback") <= tracebacks, self.said
        self.until(lambda: not any(map(is_alive, self.family)), may_end=True)
        return self

    def kill(self):
        self.until(lambda: True)
        for process in self.family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


class Place:
    """A working folder, in which commands make the run `results/a`."""

    def __init__(self, path):
        self.path, self.fates, self.folder = path, path / "fates", path / "results/a"
        self.fates.mkdir()
        self.environment = {
            "FATES": str(self.fates),
            "RAY_worker_niceness": "0",  # or a busy machine starves the actors
            "OMP_NUM_THREADS": "1",
            "PYTHONPATH": str(ROOT),
            "PATH": f"{Path(DSGD).parent}:{os.environ['PATH']}",
            "RAY_TMPDIR": os.environ["HOME"] + "/f",  # where no other test's cluster is found
        }
        self.wrapper, self._commands = [], []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for command in self._commands:
            command.kill()

    def plan(self, fates):
        for moment, fate in fates.items():
            (self.fates / str(moment)).write_text(fate)

    def start(self, *words):
        self._commands.append(Command([*self.wrapper, *words], self))
        return self._commands[-1]

    @property
    def summary(self):
        return json.loads((self.folder / "summary.json").read_text())

    def tracked(self):
        """The client, and its one run."""
        client = MlflowClient(store.tracking_uri(self.folder.parent))
        (run,) = client.search_runs([found.experiment_id for found in client.search_experiments()])
        return client, run.info

    def assert_stopped(self, status, in_mlflow):
        assert (self.summary["status"], self.tracked()[1].status) == (status, in_mlflow)

    def assert_ends_as(self, undisturbed, tolerance=0):
        self.assert_stopped("finished", "FINISHED")
        folders = self.folder, undisturbed.folder
        assert_same(*map(weights_in, folders), tolerance)
        models = (safetensors.torch.load_file(folder / "model.safetensors") for folder in folders)
        assert_same(*models, tolerance)
        for table in undisturbed.folder.glob("*.csv"):
            ours, theirs = (_untimed(folder / table.name) for folder in folders)
            closeness = {"rtol": 1e-7, "atol": tolerance} if tolerance else {"check_exact": True}
            pd.testing.assert_frame_equal(ours, theirs, **closeness)
        client, run = self.tracked()
        points = sorted(client.get_metric_history(run.run_id, "val/loss"), key=lambda p: p.step)
        rows = _untimed(undisturbed.folder / "metrics.csv")
        assert [point.step for point in points] == rows["step"].tolist()
        assert_same([point.value for point in points], rows["val/loss"].tolist(), tolerance)


def _untimed(table):
    return pd.read_csv(table).filter(regex="^(?!time/)")
