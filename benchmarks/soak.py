"""Kills runs at random times, and compares each result bit for bit with an undisturbed run's.

python -m benchmarks.soak --kills 50
"""

import argparse
import json
import multiprocessing
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from benchmarks.timing import DSGD, print_header, spread
from dsgd.algorithms import Cohort, Gossip
from dsgd.algorithms.awc import AdaptWhileCommunicate
from dsgd.checkpoints.files import CheckpointFiles

ACTOR, DRIVER, LOCAL = "an actor", "the driver", "the driver of a local run"
TURNS = (ACTOR, LOCAL, DRIVER, ACTOR, LOCAL)
AIMED_AT_SAVES = 0.3
PATIENCE_SECONDS = 300
SETTINGS = (
    *("name=run", "workers=8", "steps=60", "batch_size=8", "data.train_size=96", "device=cpu"),
    *("model=benchmarks.soak:network", "optimizer.momentum=0.9", "topology=base_k"),
    *("stability.twins=2", "control.t_gamma=10", "eval.every=10", "checkpoints.every_seconds=0.1"),
    "algorithm.name=benchmarks.soak:Tallied",
)
TRAINS = re.compile(r"^(Going on from the checkpoint|step +0/)", re.MULTILINE)


def network() -> nn.Module:
    hidden = nn.Linear(64, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.2)
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(32, 10))


class Tallied(AdaptWhileCommunicate):
    """Each process adds a byte to a file of its own for each step, also the twins'."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def step(self, cohort: Cohort, gossip: Gossip) -> None:
        super().step(cohort, gossip)
        with Path(self.folder, f"{cohort.workers.start}.{os.getpid()}").open("ab") as tally:
            tally.write(b".")


def weights_in(folder: Path) -> dict[str, torch.Tensor]:
    """Every worker's weights, momentum and buffers in the last checkpoint, also the twins'."""
    checkpoint = CheckpointFiles(folder / "checkpoints").newest()
    assert checkpoint is not None
    return {
        f"run {part.run}, worker {worker}, {name}": row
        for part, read in checkpoint.parts
        for name, rows in safetensors.torch.load(read()).items()
        for worker, row in enumerate(rows, part.start)
    }


@dataclass(frozen=True)
class Ending:
    content: dict[str, bytes]
    steps: int
    """All that were taken, including those that were taken twice."""


@dataclass(frozen=True)
class Kill:
    victim: str
    in_save: bool
    identical: bool
    steps_lost: int
    recovery_seconds: float
    """From the kill until the run trains again."""


class Rig:
    """One run at a time, in a scratch folder."""

    def __init__(self, scratch: Path, address: str) -> None:
        self._results, self._tallies, self._log = (scratch / n for n in ("results", "steps", "log"))
        self._folder, self._address = self._results / "run", address
        # Imports are most of a short run. `dsgd resume` is not spared them, since it is timed.
        self._forks = multiprocessing.get_context("forkserver")
        self._forks.set_forkserver_preload(["orchestrator.runs", "mlflow", "ray", "torch._dynamo"])

    def undisturbed(self, local: bool) -> Ending:
        (driver := self._start(local)).join(PATIENCE_SECONDS)
        return self._ending(driver.exitcode)

    def kill(self, victim: str, expected: Ending, draw: random.Random) -> Kill | None:
        """None if the run had ended, or no longer needed the victim."""
        driver, draft = self._start(victim == LOCAL), self._folder / "checkpoints/.draft"
        moment, aims = draw.randint(1, expected.steps), draw.random() < AIMED_AT_SAVES
        self._until(lambda: self._steps() >= moment or not driver.is_alive(), 0.002)
        time.sleep(draw.uniform(0, 0.02))  # so that it lands anywhere in a step or an evaluation
        self._until(lambda: not aims or draft.exists() or not driver.is_alive(), 0.0002)
        actor = draw.choice(sorted(self._tallies.iterdir())).suffix[1:]
        if self._status() != "running":
            driver.join(PATIENCE_SECONDS)
            self._ending(driver.exitcode)
            return None
        os.kill(int(actor if victim == ACTOR else str(driver.pid)), signal.SIGKILL)
        killed, said, in_save = time.monotonic(), len(self._log.read_text()), draft.exists()

        def trains() -> bool:
            return bool(TRAINS.search(self._log.read_text(), said))

        if victim == ACTOR:
            self._until(lambda: trains() or not driver.is_alive())
            seconds = time.monotonic() - killed
            driver.join(PATIENCE_SECONDS)
            code = driver.exitcode
        else:
            driver.join()
            with self._log.open("a") as log:
                words = [DSGD, "resume", "run", "--results", str(self._results)]
                resumed = subprocess.Popen(words, stdout=log, stderr=log)
            self._until(lambda: trains() or resumed.poll() is not None)
            seconds, code = time.monotonic() - killed, resumed.wait(PATIENCE_SECONDS)
        ending = self._ending(code)
        if not trains():
            return None
        identical = ending.content == expected.content
        return Kill(victim, in_save, identical, ending.steps - expected.steps, seconds)

    def _start(self, local: bool) -> BaseProcess:
        for folder in (self._folder, self._tallies):
            shutil.rmtree(folder, ignore_errors=True)
        self._tallies.mkdir()
        self._log.write_text("")
        two = [f"cluster.address={self._address}", "cluster.actors=2", "cluster.cpus_per_actor=0.5"]
        words = ["run", *SETTINGS, f"algorithm.args.folder={self._tallies}"]
        words += ["--results", str(self._results), *(["--local"] if local else two)]
        (driver := self._forks.Process(target=_dsgd, args=(words, self._log), daemon=True)).start()
        return driver

    def _ending(self, code: int | None) -> Ending:
        if code != 0 or self._status() != "finished":
            sys.exit(f"{self._log.read_text()}\nThe run did not finish. Its exit code is {code}.")
        model = safetensors.torch.load_file(self._folder / "model.safetensors")
        tensors = weights_in(self._folder) | model
        return Ending({name: t.numpy().tobytes() for name, t in tensors.items()}, self._steps())

    def _status(self) -> str | None:
        summary = self._folder / "summary.json"
        return json.loads(summary.read_bytes())["status"] if summary.exists() else None

    def _steps(self) -> int:
        return sum(tally.stat().st_size for tally in self._tallies.glob("0.*"))

    def _until(self, condition: Callable[[], bool], pause: float = 0.02) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                sys.exit(f"{self._log.read_text()}\nThe run hangs.")
            time.sleep(pause)


def _dsgd(words: list[str], log: Path) -> None:
    from orchestrator.cli import main

    with log.open("a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    main(words)


def soak(rig: Rig, count: int, draw: random.Random) -> list[Kill]:
    expected = {local: rig.undisturbed(local) for local in (False, True)}
    kills: list[Kill] = []
    while len(kills) < count:
        victim = TURNS[len(kills) % len(TURNS)]
        kill = rig.kill(victim, expected[victim == LOCAL], draw)
        kills += [kill] if kill else []
        print(f"{len(kills)}/{count}: {kill or 'missed the run'}", file=sys.stderr)
    return kills


def main() -> None:
    import ray

    from actors.cluster import connected

    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ.pop("MLFLOW_TRACKING_URI", None)  # these runs belong in nobody's store
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", OMP_NUM_THREADS="1")
    with tempfile.TemporaryDirectory() as scratch, connected("local"):
        rig = Rig(Path(scratch), ray.get_runtime_context().gcs_address)
        kills = soak(rig, options.kills, random.Random(options.seed))
    print_header(["killed", "kills", "during a save", "identical", "steps lost", "recovery, s"])
    for victim in (ACTOR, DRIVER, LOCAL, "all"):
        some = [kill for kill in kills if victim in (kill.victim, "all")]
        counts = len(some), sum(k.in_save for k in some), sum(k.identical for k in some)
        costs = spread([k.steps_lost for k in some]), spread([k.recovery_seconds for k in some])
        print(f"| {' | '.join(map(str, (victim, *counts, *costs)))} |")
    if not all(kill.identical for kill in kills):
        sys.exit("A killed run ended with other weights than an undisturbed one.")


if __name__ == "__main__":
    main()
